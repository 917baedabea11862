"""The largest and the smallest magnitudes of values in a run, also inside subgraphs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info

from ..files.protos import copied
from ..graph import dtypes
from ..graph.region import Region
from ..runtimes.runtime import Feeds
from .executor import Executor
from .seeding import seeded

_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_ZERO = onnx.numpy_helper.from_array(np.zeros((), np.float32))

Probe = tuple[str, bool]
"""A value's name, and whether its reciprocal is measured."""
Readings = dict[Probe, str]
"""The name of the scalar that each probe gives."""


@dataclass(frozen=True)
class Peaks:
    """By name, as far as they are finite and not 0."""

    largest: dict[str, float]
    smallest: dict[str, float]


def measured(
    executor: Executor, region: Region, feeds: Sequence[Feeds], *, largest: Collection[str], smallest: Collection[str]
) -> list[Peaks | None]:
    """None for each of `feeds` on which the region does not run."""
    nodes, readings = _Probes(largest, smallest).added(region.nodes, region.inputs)
    model = seeded(dataclasses.replace(region, nodes=nodes, outputs=list(readings.values())).model())
    for runtime in executor.runtimes.evaluators if readings and feeds else ():
        if (runs := executor.run_model(runtime, model, feeds)).ran:
            outputs = map(runs.outputs, range(len(feeds)))
            return [None if numbers is None else _peaks(readings, numbers) for numbers in outputs]
    return [None if readings else Peaks({}, {}) for _ in feeds]


def _peaks(probes: Iterable[Probe], numbers: Sequence[float]) -> Peaks:
    found = [(*probe, float(number)) for probe, number in zip(probes, numbers) if 0 < number < math.inf]
    return Peaks(
        {name: number for name, is_reciprocal, number in found if not is_reciprocal},
        {name: 1 / number for name, is_reciprocal, number in found if is_reciprocal},
    )


class _Probes:
    def __init__(self, largest: Collection[str], smallest: Collection[str]) -> None:
        self._largest, self._smallest = largest, smallest

    def added(self, nodes: Iterable[onnx.NodeProto], inputs: Iterable[str]) -> tuple[list[onnx.NodeProto], Readings]:
        """Each probe follows its value at once, so that the runtime can free the value."""
        readings: Readings = {}
        written = [step for name in inputs for step in self._of_value(name, readings)]
        for node in nodes:
            names = list(node.output)
            written += self._with_bodies(node, readings) if node.op_type in _WITH_BODIES else [node]
            written += [step for name in names for step in self._of_value(name, readings)]
        return written, readings

    def _of_value(self, name: str, readings: Readings) -> Iterator[onnx.NodeProto]:
        if name in self._largest:
            readings[name, False] = f"{name}/largest"
            yield make_node("ReduceMax", [name], [f"{name}/highest"], keepdims=0)
            yield make_node("ReduceMin", [name], [f"{name}/lowest"], keepdims=0)
            yield make_node("Neg", [f"{name}/lowest"], [f"{name}/negated"])
            yield make_node("Max", [f"{name}/highest", f"{name}/negated"], [f"{name}/largest"])
        if name in self._smallest:
            readings[name, True] = f"{name}/largest reciprocal"
            yield make_node("Abs", [name], [f"{name}/magnitude"])
            yield make_node("Reciprocal", [f"{name}/magnitude"], [f"{name}/reciprocal"])
            yield make_node("ReduceMax", [f"{name}/reciprocal"], [f"{name}/largest reciprocal"], keepdims=0)

    def _with_bodies(self, owner: onnx.NodeProto, readings: Readings) -> list[onnx.NodeProto]:
        """Each reading becomes one more output: 0 from the branch that lacks it, and from a loop one for each turn."""
        owner, inner = copied(owner), list[tuple[onnx.GraphProto, Readings]]()
        for body in (attribute.g for attribute in owner.attribute if attribute.HasField("g")):
            nodes, own = self.added(list(body.node), [info.name for info in body.input])
            nodes = list(map(copied, nodes))
            del body.node[:]
            body.node.extend(nodes)
            inner.append((body, own))
        following = []
        for probe, reading in {probe: name for _, own in inner for probe, name in own.items()}.items():
            for body, own in inner:
                name = own.get(probe, f"{reading}/absent")
                if probe not in own:
                    body.node.append(make_node("Constant", [], [name], value=_ZERO))
                body.output.append(make_tensor_value_info(name, dtypes.FLOAT, []))
            for attribute in (each for each in owner.attribute if each.name.startswith("scan_output_")):
                attribute.ints.append(0)
            owner.output.append(f"{reading}/passed")
            passed = owner.output[-1]
            if owner.op_type == "SequenceMap":
                following.append(make_node("ConcatFromSequence", [passed], [f"{reading}/joined"], axis=0, new_axis=1))
                passed = f"{reading}/joined"
            following.append(make_node("ReduceMax", [passed], [f"{reading}/outside"], keepdims=0))
            readings[probe] = f"{reading}/outside"
        return [owner, *following]

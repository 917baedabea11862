"""Float16 arithmetic on a CPU: the baseline's runtime, with each float32 value rounded to float16."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from ..files.protos import copied
from ..graph import dtypes
from ..graph.region import Region
from ..runtimes.runtime import Feeds, Runs, Runtime, Target
from .candidate import Candidate

LARGEST = float(np.finfo(np.float16).max)
_SPLITTER, _LARGEST_TO_SPLIT = 2.0**13 + 1, 1e34
_CLIP_TAKES_INPUTS = 11
# They give only what they were given, which is rounded already.
_EXACT = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "Split", "Identity", "Relu")


class _SimulatedFloat16(Target):
    name = "simulated float16"
    computes_in_float16 = True
    only_reads = True

    def seconds_per_element(self, runtime: Runtime) -> float:
        return 1e-8


class Simulation(Runtime):
    """A value past the range stops at its end, as on an NPU. Bodies and the sums inside a node stay in float32."""

    def __init__(self, host: Runtime, region: Region, *, unbounded: Collection[str] = ()) -> None:
        """It runs the region and its parts. A value in `unbounded` only loses its digits."""
        super().__init__(_SimulatedFloat16(), worker=host.worker, deadline=host.deadline)
        self._host, self._unbounded = host, unbounded
        facts = region.facts.items()
        self._floats = {name for name, fact in facts if fact.kind == "tensor" and fact.dtype == dtypes.FLOAT}

    @classmethod
    def of(cls, candidate: Candidate) -> Simulation:
        """For the result. It is the same one each time, so that its runs are remembered."""
        found: Simulation = candidate.executor.memory(candidate.result).setdefault(
            cls, cls(candidate.runtimes.baseline, candidate.region)
        )
        return found

    @property
    def is_installed(self) -> bool:
        return self._host.is_installed

    def form_to_run(self, model: onnx.ModelProto, *, exact: bool) -> onnx.ModelProto:
        rounded = copied(self._host.form_to_run(model, exact=True) or model)
        graph = rounded.graph
        opset = next((entry.version for entry in rounded.opset_import if not entry.domain), 0)
        given = [*(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)]
        sources = dict.fromkeys(name for name in given if name in self._floats)
        nodes = [step for name in sources for step in self._steps(name)(name, f"{name}/rounded", opset)]
        for node in map(copied, graph.node):
            node.input[:] = [f"{name}/rounded" if name in sources else name for name in node.input]
            due = [name for name in node.output if name in self._floats and node.op_type not in _EXACT]
            node.output[:] = [f"{name}/exact" if name in due else name for name in node.output]
            nodes += [node, *(step for name in due for step in self._steps(name)(f"{name}/exact", name, opset))]
        del graph.node[:]
        for number in (LARGEST, -LARGEST, _LARGEST_TO_SPLIT, -_LARGEST_TO_SPLIT, _SPLITTER):
            tensor = onnx.numpy_helper.from_array(np.array(number, np.float32))
            graph.node.append(make_node("Constant", [], [_name(number)], value=tensor))
        graph.node.extend(nodes)
        return rounded

    def _steps(self, name: str) -> Callable[[str, str, int], Iterator[onnx.NodeProto]]:
        return _to_fewer_digits if name in self._unbounded else _to_float16

    def run(self, model: onnx.ModelProto, feeds: Sequence[Feeds] = (), **request: Any) -> Runs:
        # An optimizer would take the roundings out.
        return dataclasses.replace(self._host.run(model, feeds, **{**request, "optimize": False}), runtime=self)


def _clipped(source: str, end: float, opset: int) -> onnx.NodeProto:
    if opset >= _CLIP_TAKES_INPUTS:
        return make_node("Clip", [source, _name(-end), _name(end)], [f"{source}/clipped"])
    return make_node("Clip", [source], [f"{source}/clipped"], min=-end, max=end)


def _name(number: float) -> str:
    return f"simulated/{number}"


def _to_float16(source: str, result: str, opset: int) -> Iterator[onnx.NodeProto]:
    yield (clip := _clipped(source, LARGEST, opset))
    yield make_node("Cast", clip.output, [f"{source}/half"], to=dtypes.FLOAT16)
    yield make_node("Cast", [f"{source}/half"], [result], to=dtypes.FLOAT)


def _to_fewer_digits(source: str, result: str, opset: int) -> Iterator[onnx.NodeProto]:
    """Veltkamp's splitting, which keeps the 11 leading bits of 24."""
    yield (clip := _clipped(source, _LARGEST_TO_SPLIT, opset))
    yield make_node("Mul", [*clip.output, _name(_SPLITTER)], [f"{source}/split"])
    yield make_node("Sub", [f"{source}/split", *clip.output], [f"{source}/rest"])
    yield make_node("Sub", [f"{source}/split", f"{source}/rest"], [result])

"""Real float16 or bfloat16 arithmetic on a CPU: each node computes in float32, and its results are rounded.

A CPU's runtime keeps whole chains of such nodes in float32, and so hides what a GPU would do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx.helper import make_node

from ..files.protos import copied
from ..graph import dtypes
from ..graph.view import Model, Node
from ..retyping import places
from ..runtimes.runtime import Feeds, Runs, Runtime, Target

Roundings = Mapping[str, Collection[str]]
"""By a node's first output, those of its inputs and outputs that it has in the half type."""
# Runtimes have them for any type, and a table need not be widened to read a row of it.
_ONLY_COPY = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Gather", "Concat", "Slice")


class _InFloat16(Target):
    name = "simulated float16"
    computes_in_float16 = True
    only_reads = True


class _InBFloat16(_InFloat16):
    name = "simulated bfloat16"


class Rounded(Runtime):
    """A value past the range becomes infinite, as on a GPU. The sums inside a node stay in float32."""

    def __init__(self, host: Runtime, half: int, roundings: Roundings, *, is_converted: bool) -> None:
        """A model that is not converted yet has those values in float32, and is run as if it were."""
        target = _InFloat16() if half == dtypes.FLOAT16 else _InBFloat16()
        super().__init__(target, worker=host.worker, deadline=host.deadline)
        self._host, self._half, self._roundings, self._is_converted = host, half, roundings, is_converted

    @classmethod
    def of(cls, host: Runtime, model: Model, half: int) -> Rounded:
        nodes = (node for node in model.main.nested_nodes() if computes(node))
        roundings = {
            key_of(node): {value.name for value in (*node.inputs, *node.outputs) if places.is_of(value, half)}
            for node in nodes
            if any(places.is_of(value, half) for value in node.inputs) and not places.takes_any_type(node, 0)
            if not node.is_op(*_ONLY_COPY)
        }
        return cls(host, half, roundings, is_converted=True)

    @property
    def is_installed(self) -> bool:
        return self._host.is_installed

    def complaint(self, error: Any) -> Any:
        return self._host.complaint(error)

    def form_to_run(self, model: onnx.ModelProto, *, exact: bool) -> onnx.ModelProto:
        rounded = copied(model)
        self._round_in(rounded.graph)
        return self._host.form_to_run(rounded, exact=True) or rounded

    def run(self, model: onnx.ModelProto, feeds: Sequence[Feeds] = (), **request: Any) -> Runs:
        # An optimizer would take the roundings out.
        return dataclasses.replace(self._host.run(model, feeds, **{**request, "optimize": False}), runtime=self)

    def _round_in(self, graph: onnx.GraphProto, path: str = "") -> None:
        widened: set[str] = set()
        nodes: list[onnx.NodeProto] = []
        for place, node in enumerate(map(copied, graph.node)):
            for attribute in (each for each in node.attribute if each.HasField("g")):
                self._round_in(attribute.g, f"{path} {place} {attribute.name}")
            names = self._roundings.get(next(filter(None, node.output), ""), ())
            operands, results = ([name for name in side if name in names] for side in (node.input, node.output))
            for name in (name for name in dict.fromkeys(operands) if name not in widened):
                nodes += _casts(name, self._types(dtypes.FLOAT), f"{name}/widened{path}")
            widened.update(operands)
            node.input[:] = [f"{name}/widened{path}" if name in names else name for name in node.input]
            node.output[:] = [f"{name}/exact" if name in names else name for name in node.output]
            nodes += [
                node,
                *(cast for name in results for cast in _casts(f"{name}/exact", self._types(self._half), name)),
            ]
        del graph.node[:]
        graph.node.extend(nodes)

    def _types(self, if_converted: int) -> list[int]:
        return [if_converted] if self._is_converted else [self._half, dtypes.FLOAT]


def computes(node: Node) -> bool:
    """The others hand their values on as they are."""
    return not node.bodies and all(value.fact.kind == "tensor" for value in (*node.inputs, *node.outputs) if value)


def key_of(node: Node) -> str:
    return next(value.name for value in node.outputs if value)


def _casts(source: str, types: Iterable[int], result: str) -> Iterator[onnx.NodeProto]:
    *steps, last = types
    for dtype in steps:
        yield make_node("Cast", [source], [source := f"{result}/rounded"], to=dtype)
    yield make_node("Cast", [source], [result], to=last)

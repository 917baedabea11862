"""Cuts a model into a front and a rest, where little data crosses."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import onnx

from ..files.protos import copied
from ..graph import dtypes
from ..graph.facts import FED, RANDOM
from ..graph.region import nested_nodes
from ..graph.view import Model, Node, Value
from ..legalize.tail import following, is_heavy
from ..sizes import algebra
from .cutting import keep_only

_USUAL_SIZE = 256
_STEPS_BACK = 4


class Parts:
    """`view` holds the facts of `model`."""

    def __init__(self, model: onnx.ModelProto, view: Model) -> None:
        self._model, self._main = model, view.main
        inner = view.main.nested_nodes()
        self._holders = {node.label: holder for node in inner if (holder := view.main.holder(node))}
        self._values = {value.name: value for value in view.main.definitions()}

    def __contains__(self, label: str) -> bool:
        return label in self._holders

    def crossing(self, blockers: Collection[str]) -> tuple[str, ...]:
        """The outputs of the front, if the nodes with these labels and all that follow them are the rest."""
        if not blockers:
            return tuple(port.value.name for port in self._main.outputs)
        rest = following(self._holders[label] for label in blockers)
        while (larger := self._cheaper(rest)) is not None:
            rest = larger
        return tuple(value.name for value in self._crossing(rest))

    def _crossing(self, rest: set[Node]) -> list[Value]:
        """What follows from constants alone is computed again in the rest."""
        made = (value for node in self._main if node not in rest for value in node.outputs)
        fed = (value for value in made if value.fact.marks & (FED | RANDOM))
        return [value for value in fed if value.exports or any(self._main.holder(r) in rest for r in value.readers)]

    def _cheaper(self, rest: set[Node]) -> set[Node] | None:
        """A rest with a few more light nodes, behind which less crosses."""
        crossing = self._crossing(rest)
        cost = _bytes(crossing)
        for value in crossing:
            larger, sources = set(rest), list(value.inputs)
            for _ in range(_STEPS_BACK):
                larger |= (added := following(sources) - larger)
                if any(is_heavy(node.op) for node in added):
                    break
                if _bytes(self._crossing(larger)) < cost and self._crossing(larger):
                    return larger
                sources = [
                    each.producer for node in sources for each in node.inputs if each.producer and each.fact.marks & FED
                ]
        return None

    def rest(self, crossing: Sequence[str], front: onnx.ModelProto) -> onnx.ModelProto:
        """It takes the front's outputs under their names and in their types, and the model's inputs that it needs."""
        model = copied(self._model)
        graph, outputs = model.graph, tuple(info.name for info in model.graph.output)
        keep_only(graph, outputs, tuple(crossing))
        for info in front.graph.output:
            graph.input.append(info)
            dtype = self._values[info.name].fact.dtype
            if info.type.tensor_type.elem_type not in (0, dtype):
                _read_through_cast(graph, info, dtype)
        return model


def _bytes(values: Sequence[Value]) -> float:
    """A sequence, or a size that only a run tells, is the last thing to pass from a device."""
    total = 0.0
    for fact in (value.fact for value in values):
        sizes = [dim if isinstance(dim, int) else _USUAL_SIZE for dim in fact.shape or ()]
        is_plain = fact.kind == "tensor" and algebra.shape_on_inputs(fact.shape)
        total += math.prod(sizes) * dtypes.to_numpy(fact.dtype).itemsize if is_plain and fact.dtype else 2.0**50
    return total


def _read_through_cast(graph: onnx.GraphProto, info: onnx.ValueInfoProto, dtype: int) -> None:
    """For a value whose type a demand has changed in the front. An output keeps the new type."""
    inner = f"{info.name}/as {dtypes.name(dtype)}"
    for node in nested_nodes(graph.node):
        node.input[:] = [inner if name == info.name else name for name in node.input]
    graph.node.insert(0, onnx.helper.make_node("Cast", [info.name], [inner], to=dtype))
    for output in (output for output in graph.output if output.name == info.name):
        output.CopyFrom(info)

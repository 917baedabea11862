"""What a repair changed, kept for the diff and the report."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from ..graph.commit import commit_node
from ..graph.facts import Fact
from ..graph.view import Node, Value


@dataclass(frozen=True, slots=True)
class Wire:
    name: str
    value: Value
    neighbour: str
    """The operator at the wire's far end."""
    then: Fact | None

    @property
    def fact(self) -> Fact:
        """Before a repair, the fact of that time. After it, the final one."""
        return self.then or self.value.fact


@dataclass(frozen=True, slots=True)
class Snapshot:
    op: str
    serialized: bytes
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]

    @property
    def proto(self) -> onnx.NodeProto:
        return onnx.NodeProto.FromString(self.serialized)


@dataclass(frozen=True, slots=True)
class Change:
    before: tuple[Snapshot, ...]
    after: tuple[Snapshot, ...]
    declarations: tuple[tuple[str, onnx.TypeProto, onnx.TypeProto], ...]
    constants: tuple[tuple[str, onnx.TensorProto, onnx.TensorProto], ...]


def snapshot(node: Node, *, before: bool) -> Snapshot:
    def wire(value: Value, far: list[Node], otherwise: str) -> Wire:
        return Wire(value.name, value, far[0].op if far else otherwise, value.fact if before else None)

    return Snapshot(
        node.op,
        commit_node(node, with_bodies=False).SerializeToString(),
        tuple([wire(value, value.inputs, "input" if value.is_input else "weight") for value in node.inputs if value]),
        tuple([wire(value, value.outputs, "output") for value in node.outputs if value]),
    )

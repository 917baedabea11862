"""A node as it stood at one moment, with the facts and the constants around it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from ..sizes.conditions import Condition
from .commit import commit_node, resolve_references
from .facts import UNKNOWN, Fact
from .view import Node, Scope, Value


@dataclass(frozen=True, slots=True)
class Wire:
    name: str
    value: Value
    neighbour: str
    """The operator at the wire's far end."""
    then: Fact
    tensor: onnx.TensorProto | None

    @property
    def fact(self) -> Fact:
        """The fact of that moment, or the present one where nothing was inferred yet."""
        return self.value.fact if self.then is UNKNOWN else self.then


@dataclass(frozen=True, slots=True)
class Snapshot:
    node: Node
    scope: Scope
    op: str
    serialized: bytes
    """With its bodies, and with the attributes that its function's call gives it."""
    opsets: Mapping[str, int]
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]
    captured: tuple[Wire, ...]
    conditions: tuple[Condition, ...]

    @property
    def proto(self) -> onnx.NodeProto:
        return onnx.NodeProto.FromString(self.serialized)

    @property
    def reads(self) -> tuple[Wire, ...]:
        return self.inputs + self.captured


def wire_into(value: Value) -> Wire:
    tensor = value.stored_tensor or (value.weight if isinstance(value.weight, onnx.TensorProto) else None)
    far = value.inputs[0].op if value.inputs else "input" if value.is_input else "weight"
    return Wire(value.name, value, far, value.fact, tensor)


def snapshot(node: Node) -> Snapshot:
    root, proto = node.scope.root, commit_node(node)
    if root.is_function:
        resolve_references(proto, root.bindings)
        proto.input[:] = ["" if value.is_absent else value.name for value in node.inputs]
    return Snapshot(
        node,
        node.scope,
        node.op,
        proto.SerializeToString(),
        root.opsets | {node.domain: node.read_as} if node.read_as else root.opsets,
        tuple([wire_into(value) for value in node.inputs if value and not value.is_absent]),
        tuple([Wire(v.name, v, v.outputs[0].op if v.outputs else "output", v.fact, None) for v in node.outputs if v]),
        tuple(map(wire_into, node.captured)) if node.attrs and node.bodies else (),
        node.conditions,
    )

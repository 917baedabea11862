"""Asks ONNX's own inference about one node. Symbolic sizes pass through it as names."""

from __future__ import annotations

import re

import onnx

from ..graph import facts
from ..graph.commit import node_proto
from ..graph.facts import UNKNOWN, Fact
from ..graph.snapshots import wire_into
from ..graph.view import Node
from ..sizes.algebra import Dim
from ..text import one_line
from .call import Call

_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


def ask_onnx(call: Call, *, as_checker: bool = False) -> list[Fact]:
    """`as_checker` shows ONNX only the constants that the checker would see."""
    node = call.node
    if node.schema is None or node.bodies or any(fact and fact.type_name is None for fact in call.facts):
        return []
    data = {
        index: onnx.numpy_helper.from_array(fact.numbers)
        for index, fact in enumerate(call.facts)
        if fact and fact.numbers is not None and not (as_checker and node.inputs[index].stored_tensor is None)
    }
    tokens: dict[Dim, str] = {}
    try:
        found = _infer(node, call.facts, data, tokens)
    except _REFUSALS as error:
        message = one_line(re.sub(r"\[\w+Error\] ", "", str(error)), 300)
        call.fail("rank" if re.search(r"rank|dimensions|\dD", message) else "shape", message)
    dims = {token: dim for dim, token in tokens.items()}

    def dim_of(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        return call.or_fresh(dims.get(dim.dim_param))

    return [UNKNOWN if proto is None else facts.from_type(proto, dim_of) for proto in found]


def needs_contents(node: Node, index: int) -> bool:
    """Whether ONNX's inference fails for want of this input's elements, which lie in external data."""
    known = [value.fact if value else None for value in node.inputs]
    if node.schema is None or node.bodies or any(fact and fact.type_name is None for fact in known):
        return False
    data = {i: onnx.numpy_helper.from_array(f.numbers) for i, f in enumerate(known) if f and f.numbers is not None}
    stored = wire_into(node.inputs[index]).tensor
    try:
        _infer(node, known, data | {index: stored or onnx.TensorProto()}, {})
    except _REFUSALS as error:
        return "external" in str(error)
    return False


def _infer(
    node: Node, known: list[Fact | None], data: dict[int, onnx.TensorProto], tokens: dict[Dim, str]
) -> list[onnx.TypeProto | None]:
    assert node.schema is not None
    proto = node_proto(node, [str(index) if fact else "" for index, fact in enumerate(known)])
    types = {
        str(index): facts.to_type(fact, lambda dim: tokens.setdefault(dim, f"size{len(tokens)}"))
        for index, fact in enumerate(known)
        if fact
    }
    imports = [
        onnx.helper.make_opsetid(*entry) for entry in (node.scope.root.opsets | {node.domain: node.opset}).items()
    ]
    by_name = {str(index): tensor for index, tensor in data.items()}
    found = onnx.shape_inference.infer_node_outputs(node.schema.raw, proto, types, by_name, opset_imports=imports)
    return [found.get(name) for name in proto.output]

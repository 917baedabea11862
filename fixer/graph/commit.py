"""Turns the view back into protos. What a rule did not touch is copied from its source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from ..files.protos import copied
from . import attributes
from .view import Model, Node, Port, Scope


def commit(model: Model) -> onnx.ModelProto:
    proto = copied(model.proto)
    proto.graph.CopyFrom(commit_scope(model.main))
    del proto.functions[:]
    proto.functions.extend(map(commit_scope, model.function_scopes))
    return proto


def commit_scope(scope: Scope) -> Any:
    """A GraphProto or a FunctionProto, as the scope's source is."""
    body = copied(scope.source)
    for field in ("node", "input", "output", "value_info"):
        del getattr(body, field)[:]
    body.node.extend(map(commit_node, scope))
    body.value_info.extend(_infos(scope.annotations))
    if isinstance(body, onnx.FunctionProto):
        body.input.extend(port.value.name for port in scope.inputs)
        body.output.extend(port.value.name for port in scope.outputs)
        return body
    body.input.extend(_infos(scope.inputs))
    body.output.extend(_infos(scope.outputs))
    del body.initializer[:]
    del body.sparse_initializer[:]
    for value in scope.weights:
        if value.removed or value.weight is None:
            continue
        if isinstance(value.weight, onnx.TensorProto):
            body.initializer.append(value.weight)
            _set(body.initializer[-1], "name", value.name)
        else:
            body.sparse_initializer.append(value.weight)
            _set(body.sparse_initializer[-1].values, "name", value.name)
    return body


def _infos(ports: list[Port]) -> Iterator[onnx.ValueInfoProto]:
    for port in ports:
        if port.info is not None and not port.value.removed:
            _set(port.info, "name", port.value.name)
            yield port.info


def _set(message: Any, field: str, value: str) -> None:
    # Setting an absent field to its default would still add bytes.
    if getattr(message, field) != value:
        setattr(message, field, value)


def commit_node(node: Node, *, with_bodies: bool = True) -> onnx.NodeProto:
    proto = onnx.NodeProto(doc_string=f"onnx-fixer: {node.made_by}") if node.source is None else copied(node.source)
    _set(proto, "op_type", node.op)
    _set(proto, "name", node.name)
    _set(proto, "domain", node.domain)
    proto.input[:] = [value.name for value in node.inputs]
    proto.output[:] = [value.name for value in node.outputs]
    if node.attrs or proto.attribute:
        del proto.attribute[:]
        proto.attribute.extend(
            _attribute(node, name, value)
            for name, value in node.attrs.items()
            if with_bodies or not isinstance(value, Scope)
        )
    return proto


def _attribute(node: Node, name: str, value: Any) -> onnx.AttributeProto:
    original, stored = node.stored_attrs.get(name, (None, None))
    if stored is not None and value is original:
        if isinstance(value, Scope):
            stored = copied(stored)
            stored.g.CopyFrom(commit_scope(value))
        return stored
    if isinstance(value, Scope):
        value = commit_scope(value)
    schema = node.schema
    return attributes.encode(
        name, value, schema.attributes[name].kind if schema and name in schema.attributes else None
    )


def node_proto(node: Node, inputs: Sequence[str]) -> onnx.NodeProto:
    """The node by itself, with these inputs and with the attributes that its call gives it."""
    outputs = [f"output{index}" if value else "" for index, value in enumerate(node.outputs)]
    proto = onnx.helper.make_node(node.op, inputs, outputs, domain=node.domain)
    for name, spec in node.schema.attributes.items() if node.schema else ():
        if name in node.attrs and (value := node.attr(name)) is not None:
            proto.attribute.append(attributes.encode(name, value, spec.kind))
    return proto


def resolve_references(proto: onnx.NodeProto, bindings: Mapping[str, Any]) -> None:
    """Write in the attributes that the node and its bodies take from a function's call."""
    for attribute in list(proto.attribute):
        if attribute.ref_attr_name:
            if (value := bindings.get(attribute.ref_attr_name)) is None:
                proto.attribute.remove(attribute)
            else:
                value = commit_scope(value) if isinstance(value, Scope) else value
                attribute.CopyFrom(attributes.encode(attribute.name, value, attribute.type or None))
        for inner in attribute.g.node:
            resolve_references(inner, bindings)

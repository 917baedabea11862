"""Writes one node in an older opset, where that takes no other nodes than constants."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from onnx import AttributeProto

from ..errors import Inapplicable
from ..graph import convert, operands, schemas, versions
from ..graph.edit import Edit
from ..graph.schemas import Schema
from ..graph.versions import Form
from ..graph.view import Node, Value
from ..inference import contracts


def form_at(node: Node, opset: int) -> Form:
    """Raises Inapplicable where the opset cannot say the node."""
    new, old = node.schema, schemas.find(node.op, node.domain, opset)
    if new is None or old is None or old.deprecated:
        raise Inapplicable(f"opset {opset} has no {node.op}")
    attrs = {name: value for name in node.attrs if (value := node.attr(name)) is not None}
    form = Form(node, attrs, [node.input(index) for index in range(len(node.inputs))])
    for schema in reversed(schemas.history(node.op, node.domain)):
        if old.since < schema.since <= new.since and (step := versions.downward(node.op, schema.since)):
            step(form)
    _move_inputs(form, new, old, opset)
    for name, spec in new.attributes.items():
        if name not in old.attributes:
            if form.attrs.pop(name, spec.default) != spec.default:
                raise Inapplicable(f"{node.op} at opset {opset} has no {name}")
        elif name not in form.attrs and spec.default not in (None, old.attributes[name].default):
            form.attrs[name] = spec.default
    if any(node.outputs[old.output_counts[-1] :]) or not form.attrs.keys() >= set(old.required):
        raise Inapplicable(f"{node.op} at opset {opset} has another form")
    keys = tuple(contracts.type_key(item.fact) if isinstance(item, Value) else None for item in form.inputs)
    fault = contracts.bind_types(old, keys, 0)[0]
    wrong = (
        v for i, v in enumerate(node.outputs) if v and not contracts.allows(old.output(i), contracts.type_key(v.fact))
    )
    if fault is not None or (output := next(wrong, None)):
        reason = fault.message if fault else f"{node.op} cannot give {output and output.fact.type_name}"
        raise Inapplicable(f"at opset {opset}, {reason}")
    return form


def _move_inputs(form: Form, new: Schema, old: Schema, opset: int) -> None:
    for index in reversed(range(old.input_counts[-1], len(form.inputs))):
        item, role = form.inputs.pop(), new.input(index).name
        if item is None:
            continue
        name = operands.attribute_for(old, role)
        array = item.constant if isinstance(item, Value) else np.asarray(item)
        if name is None or array is None:
            raise Inapplicable(f"{new.op} at opset {opset} takes no {'computed ' * bool(name)}{role}")
        listed: Any = array.ravel().tolist()
        form.attrs[name] = tuple(listed) if old.attributes[name].kind >= AttributeProto.FLOATS else listed[0]
    while form.inputs and form.inputs[-1] is None:
        form.inputs.pop()


def restate(edit: Edit, node: Node) -> None:
    """Write a node in its model's opset. Raises Inapplicable, with the node unchanged, where that cannot be."""
    opset = node.scope.root.opsets[node.domain]
    if node.opset < opset:
        if reason := convert.node_obstacle(node, opset):
            raise Inapplicable(reason)
        convert.raise_node(edit, node)
        return
    form, new = form_at(node, opset), node.schema
    old = schemas.find(node.op, node.domain, opset)
    changed = [name for name in {*node.attrs, *form.attrs} if _differs(form.attrs.get(name), node, name)]
    if changed or (new and old and schemas.differ(new, old)):
        edit.touch(node)
    edit.before(node)
    for index in reversed(range(max(len(node.inputs), len(form.inputs)))):
        item = form.inputs[index] if index < len(form.inputs) else None
        if item is not node.input(index) or index >= len(form.inputs):
            edit.set_input(node, index, item if item is None or isinstance(item, Value) else edit.constant(item))
    for name in sorted(changed):
        edit.set_attr(node, name, form.attrs.get(name))
    while len(node.outputs) > 1 and not node.outputs[-1] and old and len(node.outputs) not in old.output_counts:
        node.outputs.pop()
    node.read_as = 0


def _differs(content: Any, node: Node, name: str) -> bool:
    return content is not (node.attr(name) if name in node.attrs else None) or (content is None and name in node.attrs)


def restate_if_possible(edit: Edit, node: Node) -> None:
    with contextlib.suppress(Inapplicable):
        restate(edit, node)

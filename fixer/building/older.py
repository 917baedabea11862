"""Writes one node in an older opset, where that takes no other nodes than constants."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from onnx import AttributeProto

from ..errors import Inapplicable
from ..graph import convert, operands, schemas, versions
from ..graph.attributes import Reference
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
    _fit_attributes(form, new, old, opset)
    if any(node.outputs[old.output_counts[-1] :]) or not form.attrs.keys() >= set(old.required):
        raise Inapplicable(f"{node.op} at opset {opset} has another form")
    _require_types(form, old, opset)
    return form


def _fit_attributes(form: Form, new: Schema, old: Schema, opset: int) -> None:
    """Drop those that the old version lacks, and state those whose default has changed."""
    for name, spec in new.attributes.items():
        if name not in old.attributes:
            if form.attrs.pop(name, spec.default) != spec.default:
                raise Inapplicable(f"{new.op} at opset {opset} has no {name}")
        elif name not in form.attrs and spec.default not in (None, old.attributes[name].default):
            form.attrs[name] = spec.default


def _require_types(form: Form, old: Schema, opset: int) -> None:
    keys = tuple(contracts.type_key(item.fact) if isinstance(item, Value) else None for item in form.inputs)
    if fault := contracts.bind_types(old, keys, 0)[0]:
        raise Inapplicable(f"at opset {opset}, {fault.message}")
    for index, value in enumerate(form.node.outputs):
        if value and not contracts.allows(old.output(index), contracts.type_key(value.fact)):
            raise Inapplicable(f"at opset {opset}, {old.op} cannot give {value.fact.type_name}")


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
    if node.opset >= opset:
        _write(edit, form_at(node, opset), opset)
        node.read_as = 0
    elif reason := convert.node_obstacle(node, opset):
        raise Inapplicable(reason)
    else:
        convert.raise_node(edit, node)


def restate_in_oldest(edit: Edit, node: Node) -> int:
    """Write a node that is too new for its model in the oldest opset that can say it, and return that."""
    for opset in range(node.scope.root.opsets[node.domain] + 1, node.opset):
        with contextlib.suppress(Inapplicable):
            _write(edit, form_at(node, opset), opset)
            return opset
    return node.opset


def _write(edit: Edit, form: Form, opset: int) -> None:
    node = form.node
    new, old = node.schema, schemas.find(node.op, node.domain, opset)
    assert new is not None and old is not None
    changed = [name for name in {*node.attrs, *form.attrs} if _differs(form.attrs.get(name), node, name)]
    # If and Loop only gained types. Their bodies may be halfway converted, and are checked node by node.
    if changed or (schemas.differ(new, old) and not node.is_op("If", "Loop")):
        edit.touch(node)
    edit.before(node)
    for index in reversed(range(max(len(node.inputs), len(form.inputs)))):
        item = form.inputs[index] if index < len(form.inputs) else None
        if item is not node.input(index) or index >= len(form.inputs):
            edit.set_input(node, index, item if item is None or isinstance(item, Value) else edit.constant(item))
    for name in sorted(changed):
        edit.set_attr(node, name, form.attrs.get(name))
    while len(node.outputs) > 1 and not node.outputs[-1] and len(node.outputs) not in old.output_counts:
        node.outputs.pop()


def _differs(content: Any, node: Node, name: str) -> bool:
    passed = node.attrs.get(name)
    if isinstance(passed, Reference) and node.scope.root.bindings.get(passed.name) is None:
        # The call leaves it out, and the older default may be another.
        return True
    return content is not (node.attr(name) if name in node.attrs else None) or (content is None and name in node.attrs)


def restate_if_possible(edit: Edit, node: Node) -> None:
    with contextlib.suppress(Inapplicable):
        restate(edit, node)

"""Operands that are an attribute in one opset and an input in another."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto

from . import dtypes
from .attributes import Reference
from .edit import Edit
from .schemas import Schema
from .view import Node, Value

_INPUT_NAMES = {("Pad", "value"): "constant_value", ("Pad", "paddings"): "pads", ("TopK", "k"): "K"}
_LITERALS = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
    AttributeProto.FLOATS: "value_floats",
}


def input_for(schema: Schema, attribute: str) -> int | None:
    """The input that stands for an attribute which the schema lacks."""
    if attribute in schema.attributes:
        return None
    return schema.input_index.get(_INPUT_NAMES.get((schema.op, attribute), attribute)) or None


def attribute_for(schema: Schema, input_name: str) -> str | None:
    """The attribute that stands for an input of a later opset."""
    aliases = [old for (op, old), new in _INPUT_NAMES.items() if (op, new) == (schema.op, input_name)]
    return next((name for name in (input_name, *aliases) if name in schema.attributes), None)


def agree(attribute: Any, constant: Any) -> bool:
    """Whether an attribute and a constant input say the same."""
    return constant is not None and np.ravel(attribute).tolist() == constant.ravel().tolist()


def move_to_input(edit: Edit, node: Node, attribute: str, index: int) -> None:
    """The node's schema must be the one that has the input."""
    schema, content = node.schema, node.attr(attribute)
    assert schema is not None
    stored, formal = node.attrs[attribute], schema.input(index)
    like_data = formal.variable is not None and formal.variable == schema.input(0).variable
    dtype = dtypes.INT64 if dtypes.INT64 in formal.dtypes and not like_data else dtypes.FLOAT
    edit.before(node)
    value: Value | None
    if content is None:
        value = None
    elif isinstance(stored, Reference) and node.opset >= 12:
        value = edit.add("Constant", **{_LITERALS[node.stored_attrs[attribute][1].type]: stored})
        value = edit.unsqueeze(value, [0]) if formal.name == "K" else value
        value = edit.add("CastLike", value, node.inputs[0]) if like_data and node.opset >= 15 else value
    else:
        dtype = (node.inputs[0].fact.dtype or dtype) if like_data else dtype
        vector = formal.name in ("K", "axes", "starts", "ends", "split", "shape")
        value = edit.constant(_within(np.atleast_1d(content) if vector else np.asarray(content), dtype), dtype)
    edit.set_attr(node, attribute, None)
    edit.set_input(node, index, value)


def _within(array: Any, dtype: int) -> Any:
    """Clip's bounds are floats, and often the largest there is."""
    if dtype in dtypes.INTEGERS and array.dtype.kind == "f" and not array.ndim:
        limits = np.iinfo(dtypes.to_numpy(dtype))
        return np.array(int(min(max(float(array), limits.min), limits.max)), dtypes.to_numpy(dtype))
    return array

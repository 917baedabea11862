from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from fixer.plugin import Array, Context, Edit, Node, Phase, Problem, Repair, Rule, attribute_values, dtypes


class AttributeType(Rule):
    """An attribute holds the right value in the wrong type.

    An integer stands for a float, a whole float for an integer, one number for a list or a tensor, and the reverse.

        before: y = Gemm<alpha: int = 2>(a, b)
        after:  y = Gemm<alpha: float = 2.0>(a, b)

    Safety: safe. A value that the right type cannot hold is refused.
    """

    name = "attribute-type"
    order = Phase.VERSIONS
    faults = ("form",)
    cures = (
        "Mismatched attribute type in",
        "Attribute expected to have a one-dim tensor",
    )

    def match(self, node: Node, context: Context) -> Problem | None:
        if node.schema is None or node.fault is None:
            return None
        for name, (value, stored) in node.stored_attrs.items():
            spec = node.schema.attributes.get(name)
            if spec is None or stored.ref_attr_name:
                continue
            is_fill = node.op == "ConstantOfShape" and isinstance(value, onnx.TensorProto) and list(value.dims) != [1]
            if (stored.type != spec.kind or is_fill) and (
                content := _converted(node, name, value, spec.kind)
            ) is not None:
                kind = "a vector" if is_fill else AttributeProto.AttributeType.Name(spec.kind).lower()
                repair = Repair(
                    f"store {name!r} as {kind}", partial(Edit.set_attr, node=node, name=name, value=content)
                )
                return Problem(node.fault.message, repair)
        return None


def _converted(node: Node, name: str, value: Any, kind: int) -> Any:
    """The value as an attribute of this kind, or None where it has no one meaning as such."""
    if isinstance(value, str) or (isinstance(value, tuple) and value and isinstance(value[0], str)):
        return _from_text(name, value, kind)
    array = node.scope.model.read_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array is None or array.dtype.kind not in "biuf":
        return None
    if kind != AttributeProto.TENSOR:
        return _as_numbers(node, name, array, kind)
    if array.dtype.kind == "f" and not isinstance(value, onnx.TensorProto):
        array = array.astype(np.float32)
    if node.op == "ConstantOfShape":
        return onnx.numpy_helper.from_array(array.reshape(1)) if array.size == 1 else None
    return onnx.numpy_helper.from_array(array)


def _from_text(name: str, value: str | tuple[str, ...], kind: int) -> Any:
    if isinstance(value, str) and kind == AttributeProto.INT and name in ("to", "dtype"):
        return dtypes.BY_NAME.get(value.lower())
    texts = (value,) if isinstance(value, str) else value
    if kind == AttributeProto.STRINGS:
        return texts
    return texts[0] if kind == AttributeProto.STRING and len(texts) == 1 else None


def _as_numbers(node: Node, name: str, array: Array, kind: int) -> Any:
    whole = kind in (AttributeProto.INT, AttributeProto.INTS)
    if whole and not dtypes.fits(array, dtypes.INT64):
        return None
    items = dtypes.converted(array, dtypes.INT64 if whole else dtypes.FLOAT).ravel().tolist()
    if kind in (AttributeProto.INT, AttributeProto.FLOAT):
        return items[0] if len(items) == 1 else None
    has_windows = node.schema is not None and "kernel_shape" in node.schema.attributes
    if has_windows and name in attribute_values.PER_AXIS and not array.ndim:
        rank = node.inputs[0].fact.rank if node.inputs else None
        return None if rank is None else tuple(items * (rank - 2) * attribute_values.PER_AXIS[name])
    return tuple(items) if kind in (AttributeProto.INTS, AttributeProto.FLOATS) else None

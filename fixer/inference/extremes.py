"""Tells where a number only stands for "the largest" or "the smallest above 0", so that another type's will do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.view import Node, Value

ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
MOVING = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice", "Expand"),
    *("Tile", "Pad", "Trilu", "Where", "Gather", "GatherElements", "GatherND", "Compress"),
)
_EXTREMES = ("Min", "Max", "Clip", "ReduceMin", "ReduceMax", "TopK", "MaxPool", "GlobalMaxPool")
# Nothing of the number's size is left in their results.
_FORGETTING = (*ORDERINGS, "Equal", "ArgMax", "ArgMin", "Hardmax", "Softmax", "Shape", "Size", "NonZero", "Sign")
_SUMS = ("Add", "Sub", "Sum")
# Two such numbers may not have a sum in float32.
_HUGE = 1e38


def is_at_an_end(array: Array) -> Array:
    """Which integers are the largest of their type, the lowest, or the negative of the largest."""
    limits = np.iinfo(array.dtype)
    return np.asarray((array == limits.max) | ((array <= -limits.max) if limits.min else False))


def is_a_bound(node: Node, index: int) -> bool:
    """Whether a number past the end of a type does there what that end does."""
    is_a_limit = (node.is_op("Slice", "Clip") and index > 0) or (node.is_op("Loop") and index == 0)
    return is_a_limit or node.is_op("Min", "Max", "NonMaxSuppression", *ORDERINGS)


def is_only_compared(start: Value) -> bool:
    """Whether its elements are moved and compared, and nothing computes with them before a minimum or a maximum."""
    pending, seen = [start], {start}
    for value in pending:
        if value.exports and value.scope is not value.scope.model.main:
            return False
        for node in value.readers:
            is_a_mask = node.is_op("Add") and value.fact.dtype in dtypes.FLOATS
            if adds_two_masks(node):
                return False
            if node.is_op(*MOVING, "ScatterElements", "ScatterND") or is_a_mask:
                if node.attr("reduction", "none") in ("add", "mul"):
                    return False
                fresh = [each for each in node.outputs if each not in seen and each.fact.dtype == value.fact.dtype]
                pending += fresh
                seen.update(fresh)
            elif not node.is_op(*_EXTREMES, *_FORGETTING):
                return False
    return True


def numbers_of(value: Value) -> Array | None:
    """Of a constant or a fill."""
    node = value.producer
    if node is not None and node.is_op("ConstantOfShape") and "value" in node.attrs:
        return np.asarray(onnx.numpy_helper.to_array(node.attr("value")))
    return value.constant


def constants_behind(start: Value, *also_through: str) -> Iterator[Array]:
    """The constants and fills of its type whose elements may be moved into it."""
    pending, seen = [start], {start}
    for value in pending:
        node, array = value.producer, numbers_of(value)
        if array is not None:
            if (value.fact.dtype in dtypes.FLOATS) == (start.fact.dtype in dtypes.FLOATS) and array.dtype.kind != "b":
                yield array
        elif node is not None and node.is_op(*MOVING, *also_through):
            data = node.inputs if node.is_op("Concat", "Where", "Pad", *also_through) else node.inputs[:1]
            pending += [each for each in data if each not in seen]
            seen.update(data)


def huge_numbers(array: Array) -> set[float]:
    """Those that are near the end of float32, or past it."""
    wide = array.astype(np.float64)
    return set(np.unique(wide[np.isfinite(wide) & (np.abs(wide) > _HUGE)]).tolist())


def adds_two_masks(node: Node) -> bool:
    """Whether it sums two values that may each be near the end of float32."""
    if not node.is_op(*_SUMS) or node.inputs[0].fact.dtype not in dtypes.FLOATS:
        return False
    behind = (constants_behind(value, *_SUMS, "Mul", "Neg", "Cast") for value in node.inputs)
    return sum(any(map(huge_numbers, arrays)) for arrays in behind) > 1


def is_a_floor(value: Value) -> bool:
    """Whether a tiny number only keeps others from 0. A logarithm would show how tiny it is."""
    results = [result for node in value.readers for result in node.outputs]
    for result in results:
        passing = (node for node in result.readers if node.is_op(*MOVING, "Sqrt", "Abs", "Min", "Max", "Clip"))
        results += [each for node in passing for each in node.outputs if each not in results]
    is_shown = any(reader.is_op("Log") for result in results for reader in result.readers)
    return not is_shown and all(node.is_op("Max", "Clip", "Add", "Where", *ORDERINGS) for node in value.readers)

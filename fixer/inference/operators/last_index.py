"""The last of the indices that count along dynamic axes, as those with which a decoder reads its attention mask."""

from __future__ import annotations

from ...graph import dtypes
from ...graph.view import Value
from ...sizes import algebra
from ...sizes.algebra import Dim

_KEEPING_THE_LAST = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile")
_ARITHMETIC = {"Add": algebra.add, "Sub": algebra.sub, "Mul": algebra.mul}
_DEEPEST = 12


def last_element(value: Value, depth: int = _DEEPEST) -> Dim | None:
    """Broadcasting and reshaping keep the last element last, so it follows from those of the operands."""
    fact, node = value.fact, value.producer
    is_filled = algebra.shape_on_inputs(fact.shape) and all(algebra.at_least(dim, 1) for dim in fact.shape or ())
    if fact.dtype != dtypes.INT64 or not is_filled:
        return None
    if fact.value is not None:
        return fact.value.item(-1)
    if node is None or not depth or not node.is_op("Range", "Cast", *_KEEPING_THE_LAST, *_ARITHMETIC):
        return None
    first = last_element(node.inputs[0], depth - 1)
    if first is None or node.is_op("Cast", *_KEEPING_THE_LAST):
        return first
    other = last_element(node.inputs[-1], depth - 1)
    if other is None:
        return None
    if node.op == "Range":
        return algebra.add(first, algebra.mul(algebra.sub((fact.shape or (1,))[0], 1), other))
    return _ARITHMETIC[node.op](first, other)


def last_tuple(indices: Value) -> list[Dim | None]:
    """For indices that are joined from one column for each axis."""
    node, shape = indices.producer, indices.fact.shape
    if node is None or not shape or not node.is_op("Concat") or node.attr("axis") % len(shape) != len(shape) - 1:
        return []
    are_columns = all((column.fact.shape or ())[-1:] == (1,) for column in node.inputs)
    return [last_element(column) for column in node.inputs] if are_columns else []

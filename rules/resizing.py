"""Whether an operand of a Resize holds the sizes of its result, or the factors that lead to them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fixer.plugin import Context, Dim, Edit, Meaning, Node, Problem, Repair, Value, algebra, dtypes

_ROLES = ("roi", "scales", "sizes")
_FIRST_WITH_OPTIONAL_INPUTS = 13


class Reading(enum.Enum):
    SIZES = "sizes"
    FACTORS = "scales"


@dataclass(frozen=True)
class Signs:
    """What speaks for one reading. None where nothing does."""

    readers: Reading | None
    """The nodes and the declarations downstream fit it better."""
    numbers: Reading | None
    """The elements look like it."""


def only_operand(node: Node, role: str) -> Value | None:
    """The input in this role, if it has one number for each axis and the other roles are absent or empty."""
    given = {name: value for name in _ROLES if (value := node.input(name)) and value.fact.size != 0}
    if role != "roi":
        given.pop("roi", None)
    if list(given) != [role] or given[role].fact.dtype not in dtypes.NUMBERS:
        return None
    axes = node.attr("axes", ())
    if not isinstance(axes, Sequence):
        return None
    count = len(axes) or node.inputs[0].fact.rank
    return given[role] if count and given[role].fact.size == count else None


def signs(node: Node, operand: Value, context: Context) -> Signs:
    if node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        # Only sizes have such a policy.
        return Signs(Reading.SIZES, None)
    shape, items = node.inputs[0].fact.shape, operand.fact.value
    if shape is None or items is None:
        return Signs(None, None)
    axes = node.attr("axes", ()) or range(len(shape))
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        return Signs(None, None)
    listed = items.ravel().tolist()
    numbers = {axis % len(shape): _whole(item) for axis, item in zip(axes, listed)}
    return Signs(_by_readers(node, shape, numbers, context), _by_numbers(shape, numbers, context))


def _whole(item: Any) -> Dim | None:
    """A fraction tells nothing, as sizes that were computed in floats have them too."""
    if isinstance(item, float):
        return int(item) if item.is_integer() else None
    return item if item is not None and algebra.denominator(item) == 1 else None


def _by_readers(node: Node, shape: tuple[Dim, ...], numbers: dict[int, Any], context: Context) -> Reading | None:
    as_sizes, as_factors = list(shape), list(shape)
    for axis, number in numbers.items():
        if number is None:
            as_sizes[axis] = as_factors[axis] = context.symbols.inner((node, Reading, axis))
        else:
            as_sizes[axis], as_factors[axis] = number, algebra.mul(shape[axis], number)
    against_sizes, against_factors = (
        context.trial({node.outputs[0]: node.inputs[0].fact.with_shape(dims)}) for dims in (as_sizes, as_factors)
    )
    if against_sizes == against_factors:
        return None
    return Reading.SIZES if against_sizes < against_factors else Reading.FACTORS


def _by_numbers(shape: tuple[Dim, ...], numbers: dict[int, Any], context: Context) -> Reading | None:
    """A dynamic size of a tensor is no factor, and a Resize leaves the batch and the channels as they are."""
    for axis, number in numbers.items():
        if number is None or isinstance(number, int):
            continue
        is_own_multiple = shape[axis] != 0 and isinstance(algebra.floordiv(number, shape[axis]), int)
        if is_own_multiple or number in context.symbols.inputs:
            return Reading.SIZES
    leading = [axis for axis in (0, 1) if len(shape) > 2 and axis in numbers and shape[axis] != 1]
    keeps_as_sizes = any(numbers[axis] == shape[axis] for axis in leading)
    # A 1 for a dynamic batch may be the size that it was traced at.
    keeps_as_factors = any(numbers[axis] == 1 for axis in leading if axis == 1 or isinstance(shape[axis], int))
    if keeps_as_sizes == keeps_as_factors:
        return None
    return Reading.SIZES if keeps_as_sizes else Reading.FACTORS


def two_meanings(operand: Value, role: str) -> Problem:
    message = f"{operand.name!r} is {operand.fact} in the place of {role}, and may mean the new sizes or factors"
    return Problem(message, advice="pass it as int64 sizes or as float scales, or declare the shape of the result")


def passing_as(summary: str, node: Node, operand: Value, reading: Reading) -> Repair:
    """Moves the operand to the place of this reading."""
    return Repair(summary, lambda edit: _move(edit, node, operand, reading), meaning=Meaning.WHOLE_MODEL)


def _move(edit: Edit, node: Node, operand: Value, reading: Reading) -> None:
    place, dtype = _ROLES.index(reading.value) + 1, dtypes.INT64 if reading is Reading.SIZES else dtypes.FLOAT
    vacant = [3 if place == 2 else 2]
    if node.input("roi") is None or node.input("roi") is operand:
        vacant.append(1)
    edit.set_input(node, place, operand)
    for other in vacant:
        if other < place and node.opset < _FIRST_WITH_OPTIONAL_INPUTS:
            edit.set_input(node, other, edit.before(node).constant([], dtypes.FLOAT))
        else:
            edit.set_input(node, other, None)
    # Whether floats may become integers is for `parameter-type` to say.
    if operand.fact.dtype in dtypes.INTEGERS:
        edit.cast_input(node, place, dtype)

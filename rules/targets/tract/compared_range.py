from __future__ import annotations

import math

from fixer.plugin import Builder, Context, Node, Phase, Problem, Repair, Rule, Value, dtypes, ranges, replacing

_KEEPS_VALUES = ("Unsqueeze", "Reshape", "Expand", "Cast", "Identity")
_HALF_OF_INT64 = 1 << 62


class ComparedRange(Rule):
    """A Range is compared with a size or with another Range, as in a causal mask or the mask of a shifted window.

    tract solves such a comparison in its symbols, and gives the wrong shape to what the mask selects, or takes
    minutes to load it. It leaves the sign of a difference alone, and does not look through an Abs.
    tract 0.23 needs this.

        before: mask = LessOrEqual(columns, rows)
        after:  mask = LessOrEqual(Sub(Abs(columns), Abs(rows)), 0)

    Safety: safe. It applies only where the ranges show that the difference fits its type.
    """

    name = "compared-range"
    target = "tract"
    is_workaround = True
    order = Phase.SPECIFIC
    operators = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        left, right = node.inputs
        is_mask = any(map(_is_a_range, node.inputs)) and all(_is_a_range(v) or _is_a_size(v) for v in node.inputs)
        is_dynamic = node.outputs[0].fact.static_shape is None
        if not (is_mask and is_dynamic and all(map(_is_far_from_overflow, node.inputs))):
            return None

        def by_sign(op: Builder) -> Value:
            return op.copy(node, [op.Sub(_hidden(op, left), _hidden(op, right)), op.like(left, 0)])[0]

        repair = Repair("compare the difference with 0", replacing(node, by_sign))
        return Problem("it compares a Range, and tract gives such a mask the wrong shape", repair)


def _hidden(op: Builder, value: Value) -> Value:
    return op.Abs(value) if _is_a_range(value) and ranges.of(value).low >= 0 else value


def _is_a_range(value: Value) -> bool:
    node = value.producer
    if node is None:
        return False
    offset = node.inputs[1].constant if node.is_op("Add", "Sub") else None
    adds_nothing = offset is not None and not offset.any()
    return node.is_op("Range") or ((node.is_op(*_KEEPS_VALUES) or adds_nothing) and _is_a_range(node.inputs[0]))


def _is_a_size(value: Value) -> bool:
    return value.fact.value is not None and value.fact.numbers is None


def _is_far_from_overflow(value: Value) -> bool:
    """What grows with a size has no highest value, and no size comes near the limit."""
    low, high = ranges.of(value)
    return value.fact.dtype == dtypes.INT64 and low > -_HALF_OF_INT64 and (high < _HALF_OF_INT64 or math.isinf(high))

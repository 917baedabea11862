from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, Value, dtypes


class MaskedRow(Rule):
    """A ReduceMax is compared with minus infinity, to find a row that is masked throughout.

    tract's ReduceMax gives the lowest finite number there, so the row is missed and its Softmax is NaN. The elements
    are compared first. The function body of Attention has this. All versions of tract need it.

        before: y = Equal(ReduceMax(x), -inf)
        after:  y = Less(ReduceMax(Cast(Not(Equal(x, -inf)))), 1)

    Safety: safe.
    """

    name = "masked-row"
    target = "tract"
    order = Phase.OPERANDS
    operators = ("Equal",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        for largest, bound in (node.inputs, node.inputs[::-1]):
            reduction = largest.producer
            if reduction is None or not reduction.is_op("ReduceMax") or reduction.fault:
                continue
            if reduction.inputs[0].fact.dtype in dtypes.FLOATS and _is_minus_infinity(bound):
                return _problem(node, reduction) if (bound.fact.rank or 0) <= (largest.fact.rank or 0) else None
        return None


def _is_minus_infinity(value: Value) -> bool:
    if value.producer is not None and value.producer.is_op("CastLike", "Cast", "Identity"):
        return value.fact.dtype in dtypes.FLOATS and _is_minus_infinity(value.producer.inputs[0])
    array = value.constant
    return array is not None and array.size == 1 and array.dtype.kind == "f" and bool(np.isneginf(array).all())


def _problem(node: Node, reduction: Node) -> Problem:
    x = reduction.inputs[0]

    def compare_first(edit: Edit) -> None:
        is_kept = edit.add("Not", edit.add("Equal", x, edit.constant(-np.inf, x.fact.dtype)))
        kept = edit.add("ReduceMax", edit.cast(is_kept, dtypes.FLOAT), *reduction.inputs[1:], **reduction.attrs)
        edit.replace(node, edit.add("Less", kept, edit.constant(1, dtypes.FLOAT)))

    return Problem(
        f"in tract, {reduction.label!r} never gives minus infinity", Repair("compare its elements", compare_first)
    )

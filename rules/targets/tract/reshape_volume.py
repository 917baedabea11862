from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from fixer.plugin import Builder, Context, Dim, Node, Phase, Problem, Repair, Rule, Value, replacing

from ...size_writer import SizeWriter, restated


class ReshapeVolume(Rule):
    """A Reshape merges or splits dynamic axes, and tract cannot tell that both sides hold as many elements.

    tract multiplies sizes from left to right and does not multiply out, so `(n + 1) * (2*n - 1)` is not
    `2*n*n + n - 1` to it. The axes are moved to the front, and the single one is written as the product of the others.
    Relative attention in VITS and piper has this. All versions of tract need it.

        before: y = Reshape(x[b, n, 2*n - 1], {b, n*n + n*(n - 1)})
        after:  y = Transpose(Reshape(Transpose(x), {n * (2*n - 1), b}))

    Safety: safe.
    """

    name = "reshape-volume"
    target = "tract"
    is_workaround = True
    order = Phase.SEARCH
    operators = ("Reshape",)
    faults = (None,)
    cures = ("Reshape volume mismatch",)

    def match(self, node: Node, context: Context) -> Problem | None:
        before, after = node.inputs[0].fact.shape, node.outputs[0].fact.shape
        if before is None or after is None or node.opset < 10 or len(before) == len(after):
            return None
        first = next((axis for axis, (a, b) in enumerate(zip(before, after)) if a != b), None)
        if first is None:
            return None
        short, long = sorted((before, after), key=len)
        factors = long[first : first + len(long) - len(short) + 1]
        if short[first + 1 :] != long[first + len(factors) :] or not _is_product_of_sums(factors):
            return None
        if (first == 0 and _is_written_as_product(node)) or not all(map(SizeWriter.around(node).has, factors)):
            return None
        repair = Repair(
            "write it as a product, on the leading axes", replacing(node, partial(_regrouped, node, first, factors))
        )
        return Problem(f"tract does not see that {short[first]} is the product of {len(factors)} sizes", repair)


def _is_product_of_sums(dims: Sequence[Dim]) -> bool:
    symbolic = [dim for dim in dims if not isinstance(dim, int)]
    return len(symbolic) > 1 and any(dim.is_Add for dim in symbolic)


def _is_written_as_product(node: Node) -> bool:
    data, target = (value.producer for value in node.inputs)
    sizes = [
        maker.inputs[place]
        for maker, op, place in ((data, "Slice", 2), (target, "Concat", 0))
        if maker and maker.is_op(op)
    ]
    return target is None or target.is_op("Constant") or any(s.producer and s.producer.is_op("Mul") for s in sizes)


def _regrouped(node: Node, first: int, factors: Sequence[Dim], op: Builder) -> Value:
    before, after, sizes = op.shape(node.inputs[0]), op.shape(node.outputs[0]), SizeWriter.around(node)
    merges = len(after) < len(before)
    old, new = (len(factors), 1) if merges else (1, len(factors))
    value, whole = op.transpose(node.inputs[0], _to_front(len(before), first, old)), sizes.product(op, factors)
    if not merges:
        value = restated(op, value, [0], whole)
    others = [*before[:first], *before[first + old :]]
    parts = [whole if merges else sizes.vector(op, factors), *([sizes.vector(op, others)] if others else [])]
    return op.transpose(op.reshape_to(value, op.Concat(*parts, axis=0)), np.argsort(_to_front(len(after), first, new)))


def _to_front(rank: int, first: int, count: int) -> list[int]:
    return [*range(first, first + count), *range(first), *range(first + count, rank)]

"""Follows the counts of elements that were chosen from all rows, as by a NonZero."""

from __future__ import annotations

from ..graph.facts import Shape
from ..graph.view import Value
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .factors import quotient


class Selections:
    def __init__(self) -> None:
        self.counts: set[Expr] = set()
        self._by_mask: dict[Expr, Dim] = {}
        """Each count as a multiple of what one mask holds. Inference gives every NonZero a count of its own."""
        self._in_row_order: set[Dim] = set()

    def axes_in(self, shape: Shape) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if not self.counts.isdisjoint(algebra.symbols_in(dim))]

    def note_mask(self, data: Value, count: Dim, *, is_in_row_order: bool) -> None:
        """`count` elements are chosen by `data`."""
        mask = _before_repeats(data)
        repeats = quotient(*(algebra.product(value.fact.shape or ()) for value in (data, mask)))
        if not isinstance(count, int) and repeats is not None:
            self._by_mask[count] = algebra.mul(algebra.inner_symbol(f"chosen by {mask.name}"), repeats)
        if is_in_row_order:
            self._in_row_order.add(count)

    def are_in_row_order(self, dim: Dim) -> bool:
        """Whether all of one row come before those of the next."""
        counts = self.counts & algebra.symbols_in(dim)
        return len(counts) == 1 and counts <= self._in_row_order

    def are_equal(self, first: Dim, second: Dim) -> bool:
        """In each row."""
        return algebra.substitute(first, self._by_mask) == algebra.substitute(second, self._by_mask)


def _before_repeats(mask: Value) -> Value:
    """Through the nodes that repeat it along its last axes alone, so that its order stays."""
    while (node := mask.producer) is not None and node.is_op("Identity", "Unsqueeze", "Expand"):
        before, after = list(node.inputs[0].fact.shape or ()), list(mask.fact.shape or ())
        while before and before[-1] == 1:
            before.pop()
        if not before or after[: len(before)] != before:
            break
        mask = node.inputs[0]
    return mask

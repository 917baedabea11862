"""Follows the counts of elements that were chosen from all rows, as by a NonZero."""

from __future__ import annotations

from ..graph.facts import Shape
from ..graph.view import Node, Value
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .factors import quotient


class Selections:
    def __init__(self) -> None:
        self.counts: set[Expr] = set()
        self._by_mask: dict[Expr, Dim] = {}
        """Each count as a multiple of what one mask holds. Inference gives every NonZero a count of its own."""

    def axes_in(self, shape: Shape) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if not self.counts.isdisjoint(algebra.symbols_in(dim))]

    def note_mask(self, non_zero: Node) -> None:
        data, count = non_zero.inputs[0], (non_zero.outputs[0].fact.shape or (0,))[-1]
        mask = _before_repeats(data)
        repeats = quotient(*(algebra.product(value.fact.shape or ()) for value in (data, mask)))
        if not isinstance(count, int) and repeats is not None:
            self._by_mask[count] = algebra.mul(algebra.inner_symbol(f"chosen by {mask.name}"), repeats)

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

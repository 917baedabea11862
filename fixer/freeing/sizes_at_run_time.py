"""Writes nodes that compute a size from the shapes of other values."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ..building.size_nodes import SizeNodes
from ..graph.edit import Edit
from ..graph.view import Value
from ..sizes import algebra
from ..sizes.algebra import Dim
from .factors import quotient

_MOST_SOURCES = 10


@dataclass(frozen=True)
class Formula:
    """`times` the product of some axes, divided by `over`."""

    times: int
    axes: tuple[tuple[Value, int], ...] = ()
    over: int = 1


def formula_for(size: Dim, sources: Sequence[Value]) -> Formula | None:
    if isinstance(size, int):
        return Formula(size)
    axes: dict[Dim, tuple[Value, int]] = {}
    for value in sources:
        for axis, dim in enumerate(value.fact.shape or ()):
            if not isinstance(dim, int) and algebra.symbols_in(dim) <= algebra.symbols_in(size):
                axes.setdefault(dim, (value, axis))
    for count in (1, 2, 3):
        for dims in itertools.combinations_with_replacement(list(axes)[:_MOST_SOURCES], count):
            product, places = algebra.product(dims), tuple(axes[dim] for dim in dims)
            if isinstance(times := quotient(size, product), int):
                return Formula(times, places)
            if isinstance(over := quotient(product, size), int):
                return Formula(1, places, over)
    return None


class FormulaWriter:
    """Nodes must be patched in their order, as later ones share what was written for earlier ones."""

    def __init__(self, edit: Edit) -> None:
        self.edit = edit
        self._nodes = SizeNodes(edit.add, edit.constant)
        self._written: dict[Formula, Value] = {}

    def size(self, formula: Formula) -> Value:
        """A vector of one element."""
        if not formula.axes:
            return self.edit.constant([formula.times])
        if formula not in self._written:
            self._written[formula] = self._computed(formula)
        return self._written[formula]

    def _computed(self, formula: Formula) -> Value:
        if len(formula.axes) == formula.times == formula.over == 1:
            return self._nodes.of_axis(*formula.axes[0])
        factors = [self.size(Formula(1, (place,))) for place in formula.axes]
        if formula.times != 1:
            factors.append(self.edit.constant([formula.times]))
        product = self._nodes.vector([self._nodes.product(factors)])
        return product if formula.over == 1 else self.edit.add("Div", product, self.edit.constant([formula.over]))

    def vector(self, formulas: Sequence[Formula]) -> Value:
        """Numbers that stand side by side share a constant."""
        parts: list[Value] = []
        for is_computed, group in itertools.groupby(formulas, key=lambda formula: bool(formula.axes)):
            run = list(group)
            parts += map(self.size, run) if is_computed else [self._nodes.vector(each.times for each in run)]
        return self._nodes.vector(parts)

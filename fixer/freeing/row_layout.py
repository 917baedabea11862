"""Where a value holds the rows of the batch, or the elements that were chosen from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..graph.view import Value
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .factors import quotient
from .selections import Selections


class Rows(NamedTuple):
    """An axis that holds the batch, the size of that factor, and how many copies of it the axis has, if known."""

    axis: int
    size: Dim
    copies: Dim | None


RowsOf = Callable[[Value], list[Rows] | None]
"""None for a value that is not followed."""


class RowLayout:
    def __init__(self, batch: Expr, rows_of: RowsOf) -> None:
        self._batch, self._followed = batch, rows_of
        self.selections = Selections()

    def rows(self, value: Value) -> list[Rows]:
        if value.fact.element is None and (followed := self._followed(value)) is not None:
            return followed
        dims = [(a, dim) for a, dim in enumerate(shape_of(value)) if self._batch in algebra.symbols_in(dim)]
        return [Rows(a, self._batch if self._is_once_in(d) else d, 1 if d == self._batch else None) for a, d in dims]

    def selected_axes(self, value: Value) -> list[int]:
        return self.selections.axes_in(shape_of(value))

    def lengths_with_rows(self, value: Value) -> dict[int, Dim]:
        axes = [*(rows.axis for rows in self.rows(value)), *self.selected_axes(value)]
        return {axis: shape_of(value)[axis] for axis in axes}

    def block(self, value: Value) -> Dim | None:
        """The length of one copy of the batch on its axis."""
        rows = next(iter(self.rows(value)), None)
        return rows and rows.copies and quotient(shape_of(value)[rows.axis], rows.copies)

    def step_along(self, value: Value, axis: int) -> Dim | None:
        """By how much a place on this axis grows from row to row. Where that varies, a size stands for the layout."""
        if axis in self.selected_axes(value):
            return shape_of(value)[axis]
        length, copies = shape_of(value)[axis], next((r.copies for r in self.rows(value) if r.axis == axis), None)
        return copies and (quotient(length, self._batch) if copies == 1 else algebra.mul(length, copies))

    def is_in_row_order(self, value: Value) -> bool:
        lengths = self.lengths_with_rows(value)
        is_leading = all(algebra.product(shape_of(value)[:axis]) == 1 for axis in lengths)
        is_ordered = all(self.selections.are_in_row_order(lengths[axis]) for axis in self.selected_axes(value))
        return is_leading and is_ordered and all(rows.copies == 1 for rows in self.rows(value))

    def note_mask(self, mask: Value, chosen: Value) -> None:
        for axis in self.selected_axes(chosen):
            self.selections.note_mask(mask, shape_of(chosen)[axis], is_in_row_order=self.is_in_row_order(mask))

    def _is_once_in(self, dim: Dim) -> bool:
        copies = quotient(dim, self._batch)
        return copies is not None and self._batch not in algebra.symbols_in(copies)


def shape_of(value: Value) -> tuple[Dim, ...]:
    return (value.fact.element or value.fact).shape or ()

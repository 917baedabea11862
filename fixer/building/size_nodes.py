"""Writes the nodes that read sizes off tensors, multiply them, and join them into a shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable

from ..graph import dtypes
from ..graph.view import Value

Size = int | Value
"""A number, or a vector of one int64 that holds it."""


class SizeNodes:
    """`add` and `constant` are those of an edit or a builder.

    `shapes` holds each tensor's Shape so far. Several writers may share it, if they write in the order of the graph.
    """

    def __init__(
        self, add: Callable[..., Value], constant: Callable[..., Value], shapes: dict[Value, Value] | None = None
    ) -> None:
        self._add, self._constant = add, constant
        self._shapes = {} if shapes is None else shapes

    def of_axis(self, value: Value, axis: int) -> Value:
        """It is read in each run, even where it is known."""
        if value not in self._shapes or self._shapes[value].removed:
            self._shapes[value] = self._add("Shape", value)
        return self._add("Gather", self._shapes[value], [axis])

    def product(self, sizes: Iterable[Size]) -> Size:
        sizes = list(sizes)
        number = math.prod(size for size in sizes if isinstance(size, int))
        factors = [size for size in sizes if isinstance(size, Value)]
        if not factors:
            return number
        product = functools.reduce(functools.partial(self._add, "Mul"), factors)
        return product if number == 1 else self._add("Mul", product, number)

    def vector(self, sizes: Iterable[Size]) -> Value:
        sizes = list(sizes)
        if all(isinstance(size, int) for size in sizes):
            return self._constant(sizes, dtypes.INT64)
        parts = [self._constant([size]) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self._add("Concat", *parts, axis=0)

"""Builds sizes from the few operators whose symbolic results tract follows."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard

from fixer.plugin import FED, Dim, Edit, Node, Value, algebra, counting, dtypes

END = (1 << 63) - 1
FAR = 10**9
"""Exporters write "to the end" as this or any larger number."""
_LISTED_PLACES = 1 << 16
_EXTREMES = {algebra.Min: "Min", algebra.Max: "Max"}


def size_makers(values: Iterable[Value]) -> Iterator[Node]:
    """The nodes that compute these values in each run, back to the Shape nodes that they start from."""
    pending, seen = list(values), set[Node]()
    while pending:
        value = pending.pop()
        node = value.producer
        if node is not None and node not in seen and value.fact.marks & FED:
            seen.add(node)
            yield node
            if not node.is_op("Shape", "Size"):
                pending += [operand for operand in node.inputs if operand.fact.size is not None]


class SizeBuilder:
    """Reads each size off a tensor that has it, nearest first, so that tract's own expression for it is used."""

    def __init__(self, node: Node) -> None:
        small = [value for value in node.inputs if value.fact.value is not None]
        measured = [maker.inputs[0] for maker in size_makers(small) if maker.is_op("Shape")]
        self._places: dict[Dim, tuple[Value, int]] = {}
        for value in (*node.inputs, *measured, *(port.value for port in node.scope.root.inputs)):
            for axis, dim in enumerate(value.fact.shape or ()):
                self._places.setdefault(dim, (value, axis))
        self._solved: dict[Dim, tuple[Dim, int, int]] = {}
        for dim in self._places:
            symbolic = [(factor, part) for factor, part in algebra.terms(dim) if part != 1]
            if len(symbolic) == 1:
                factor, part = symbolic[0]
                self._solved.setdefault(part, (dim, factor, algebra.sub(dim, factor * part)))
        self._shapes: dict[Value, Value] = {}

    def has(self, dim: Dim | None) -> bool:
        if dim is None or isinstance(dim, int) or dim in self._places or dim in self._solved:
            return dim is not None
        parts = [algebra.plain(part) for part in dim.args]
        if isinstance(dim, algebra.FloorDiv):
            # Div rounds towards zero.
            known = isinstance(parts[1], int) and algebra.at_least(parts[0], 0)
        else:
            known = dim.is_Add or dim.is_Mul or dim.is_Pow or type(dim) in _EXTREMES
        return bool(known) and all(map(self.has, parts))

    def tensor(self, edit: Edit, dims: Sequence[Dim], shape: tuple[int, ...] | None = None) -> Value:
        """A vector of sizes that `has` allows, or a scalar where `shape` is empty."""
        if all(isinstance(dim, int) for dim in dims):
            return edit.constant(dims[0] if shape == () else list(dims))
        parts = [self._single(edit, dim) for dim in dims]
        if shape == ():
            return edit.squeeze(parts[0], [0])
        return parts[0] if len(parts) == 1 else edit.add("Concat", *parts, axis=0)

    def product(self, edit: Edit, dims: Sequence[Dim]) -> Value:
        """Factor by factor: tract does not see that a multiplied-out sum is the same."""
        factors = [self._single(edit, dim) for dim in dims or [1]]
        return functools.reduce(lambda left, right: edit.add("Mul", left, right), factors)

    def restated(self, edit: Edit, value: Value, axes: list[int], sizes: Value) -> Value:
        """The whole value. tract takes the end of a Slice for the size of its result."""
        return edit.add("Slice", value, edit.constant([0] * len(axes)), sizes, axes=axes)

    def _single(self, edit: Edit, dim: Dim) -> Value:
        if isinstance(dim, int):
            return edit.constant([dim])
        if dim in self._places:
            value, axis = self._places[dim]
            if value not in self._shapes:
                self._shapes[value] = edit.add("Shape", value)
            return edit.add("Gather", self._shapes[value], edit.constant([axis]))
        if dim in self._solved:
            whole, factor, offset = self._solved[dim]
            size = self._single(edit, whole)
            size = edit.add("Sub", size, edit.constant([offset])) if offset else size
            return size if factor == 1 else edit.add("Div", size, edit.constant([factor]))
        parts = [dim.base] * int(dim.exp) if dim.is_Pow else dim.args
        op = "Div" if isinstance(dim, algebra.FloorDiv) else _EXTREMES.get(type(dim), "Add" if dim.is_Add else "Mul")
        built = [self._single(edit, algebra.plain(part)) for part in parts]
        return functools.reduce(lambda left, right: edit.add(op, left, right), built)


def size_of(edit: Edit, value: Value, axis: int) -> Value:
    return edit.add("Gather", edit.add("Shape", value), edit.constant(axis))


def spaced(edit: Edit, value: Value, axis: int, count: Value, start: int, step: int) -> Value:
    """`count` elements at even distances. tract keeps the length of a Range symbolic only for a step of 1."""
    places = edit.add("Mul", edit.add("Range", edit.constant(0), count, edit.constant(1)), edit.constant(step))
    return edit.add("Gather", value, edit.add("Add", places, edit.constant(start)) if start else places, axis=axis)


def can_reverse(node: Node, size: Dim) -> bool:
    """CumSum came with opset 11."""
    return _is_short(size) or node.opset >= 11


def _is_short(size: Dim) -> TypeGuard[int]:
    return isinstance(size, int) and size <= _LISTED_PLACES


def reversed_along(edit: Edit, value: Value, axis: int, size: Dim) -> Value:
    """tract takes no negative step over a symbolic length, in Slice or in Range."""
    if _is_short(size):
        return edit.add("Gather", value, edit.constant(counting(size)[::-1]), axis=axis)
    # tract 0.22 has no Range of a symbolic length either, so -1, -2, ... are summed up.
    steps = edit.add("Expand", edit.constant([-1], dtypes.INT32), edit.unsqueeze(size_of(edit, value, axis), [0]))
    return edit.add("Gather", value, edit.add("CumSum", steps, edit.constant(0)), axis=axis)

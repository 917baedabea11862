"""The sizes that an input of `--set` shares with the inputs that remain."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..files.protos import copied
from ..graph import dtypes
from ..graph.build import build
from ..graph.dtypes import Array
from ..options import Options
from ..rewriter.mend import Rewriter
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition
from ..sizes.deferred import operations
from . import interface

_T = TypeVar("_T")


@dataclass(frozen=True)
class SharedSize:
    """It follows from the other inputs' sizes, as a mask is as long as a cache and the new tokens."""

    size: Dim
    places: Mapping[Expr, tuple[str, int]]
    """The input and the axis of each symbol."""


Shared = Mapping[str, Mapping[int, SharedSize]]
"""By the bound input and its axis."""


def shared_sizes(rewriter: Rewriter, options: Options) -> Shared:
    """By their names, or by what the graph needs of them. The rewriter's model is left as it is."""
    infos = (port.info for port in interface.fed_ports(rewriter.model) if port.value.name in options.bindings)
    if all(dim.dim_value > 0 for info in infos if info for dim in info.type.tensor_type.shape.dim):
        return {}
    model = build(copied(rewriter.model.proto), rewriter.model.fill)
    conditions = Rewriter(model, Options(("spec",), verify="static"), rewriter.runtimes).mend([]).conditions
    shapes = {port.value.name: port.value.fact.shape or () for port in interface.fed_ports(model)}
    remaining = reversed([(name, shape) for name, shape in shapes.items() if name not in options.bindings])
    places = {dim: (name, axis) for name, shape in remaining for axis, dim in enumerate(shape)}
    return {
        name: {axis: size for axis, dim in enumerate(shapes[name]) if (size := _shared(dim, conditions, places))}
        for name in shapes.keys() & options.bindings.keys()
    }


def _shared(dim: Dim, conditions: Sequence[Condition], places: Mapping[Expr, tuple[str, int]]) -> SharedSize | None:
    if isinstance(dim, int):
        return None
    ties = [algebra.sub(each.left, each.right) for each in conditions if each.relation in ("==", "~")]
    # A tie in which it stands alone gives it, whichever side it is on.
    solved = (combine(dim, tie) for tie in ties for combine in (algebra.sub, algebra.add))
    for size in (dim, *solved):
        if (symbols := algebra.symbols_in(size)) and symbols <= places.keys():
            return SharedSize(size, places)
    return None


def spread(
    array: Array,
    sizes: Mapping[int, SharedSize],
    inputs: Callable[[str], _T],
    add: Callable[..., _T],
    constant: Callable[[Array], _T],
) -> _T:
    """The nodes that repeat the array along each shared axis on which it has one element."""

    def number(value: int) -> _T:
        return constant(np.array([value], np.int64))

    def written(size: Dim, places: Mapping[Expr, tuple[str, int]]) -> _T:
        if isinstance(size, int):
            return number(size)
        if size in places:
            name, axis = places[size]
            return add("Gather", add("Shape", inputs(name)), number(axis))
        parts = [size.base] * int(size.exp) if size.is_Pow else size.args
        return functools.reduce(functools.partial(joined, size), [written(algebra.plain(p), places) for p in parts])

    def joined(size: Expr, left: _T, right: _T) -> _T:
        if isinstance(size, operations.Min | operations.Max):
            # Old opsets have them for floats only.
            return add(
                "Where", add("Less" if isinstance(size, operations.Min) else "Greater", left, right), left, right
            )
        if isinstance(size, operations.FloorDiv):
            # Div rounds towards zero.
            is_rounded_up = add("Greater", add("Mul", quotient := add("Div", left, right), right), left)
            return add("Sub", quotient, add("Cast", is_rounded_up, to=dtypes.INT64))
        return add("Add" if size.is_Add else "Mul", left, right)

    shared = [sizes.get(axis) if own == 1 else None for axis, own in enumerate(array.shape)]
    counts = [written(each.size, each.places) if each else number(1) for each in shared]
    return add("Expand", constant(array), add("Concat", *counts, axis=0))

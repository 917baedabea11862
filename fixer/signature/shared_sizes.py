"""The sizes that an input of `--set` shares with the inputs that remain."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..files.protos import copied
from ..graph.build import build
from ..graph.dtypes import Array
from ..options import Options
from ..rewriter.mend import Rewriter
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition
from . import interface

_T = TypeVar("_T")


@dataclass(frozen=True)
class SharedSize:
    """A sum of multiples of the other inputs' sizes, as a mask is as long as a cache and the new tokens."""

    terms: Sequence[tuple[int, str, int]]
    """Each with its factor, its input and its axis."""
    offset: int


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
    ties = (each for each in conditions if each.relation in ("==", "~") and dim in (each.left, each.right))
    for size in (dim, *(each.left if each.right == dim else each.right for each in ties)):
        terms = [(factor, term) for factor, term in algebra.terms(size) if term != 1]
        if terms and not isinstance(dim, int) and all(term in places for _, term in terms):
            offset = sum(factor for factor, term in algebra.terms(size) if term == 1)
            return SharedSize([(factor, *places[term]) for factor, term in terms], offset)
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

    def written(size: SharedSize) -> _T:
        read = [(factor, add("Gather", add("Shape", inputs(name)), number(axis))) for factor, name, axis in size.terms]
        parts = [each if factor == 1 else add("Mul", each, number(factor)) for factor, each in read]
        return functools.reduce(
            functools.partial(add, "Add"), [*parts, *([number(size.offset)] if size.offset else [])]
        )

    counts = [written(sizes[axis]) if axis in sizes and own == 1 else number(1) for axis, own in enumerate(array.shape)]
    return add("Expand", constant(array), add("Concat", *counts, axis=0))

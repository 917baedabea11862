"""Arithmetic on small tensors whose elements are numbers, sizes, or None for unknown."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import limits
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import Fact, Shape
from ...sizes import algebra
from ...sizes.deferred import Dim, sympy

FOLLOWED_TYPES = dtypes.INTEGERS | {dtypes.BOOL, dtypes.FLOAT, dtypes.DOUBLE}
SYMBOLIC_ELEMENTS = 128


def is_small(shape: Shape | None, limit: int = limits.CONSTANT_ELEMENTS) -> bool:
    return (
        shape is not None
        and all(isinstance(dim, int) and 0 <= dim <= limit for dim in shape)
        and math.prod(shape) <= limit
    )


def array_of(items: Sequence[Any], shape: Shape, dtype: int) -> Array | None:
    """Plain numbers where all are known."""
    if all(item is None for item in items) and items:
        return None
    if all(isinstance(item, int | float) or (item is not None and item.is_Rational) for item in items):
        numbers = [item if isinstance(item, int | float) else float(item) for item in items]
        return np.array(numbers, dtypes.to_numpy(dtype)).reshape(shape)
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


def moved(fact: Fact, shape: Shape, move: Callable[[Array], Any]) -> Fact:
    """The fact of a tensor whose elements are those of `fact`, rearranged by `move`."""
    if fact.value is None or not is_small(shape):
        return Fact(fact.dtype, shape)
    value = np.asarray(move(fact.value), fact.value.dtype).reshape(shape)
    return Fact(
        fact.dtype, shape, array_of(value.ravel().tolist(), shape, fact.dtype) if value.dtype == object else value
    )


def padded(fact: Fact) -> Array | None:
    """The elements as objects, with None for each that is unknown."""
    if not is_small(fact.shape, SYMBOLIC_ELEMENTS):
        return None
    return np.full(fact.shape or (), None, object) if fact.value is None else fact.value.astype(object)


def mapped(compute: Callable[..., Any], operands: Sequence[Fact], shape: Shape, dtype: int) -> Array | None:
    """Apply `compute` to each set of known elements."""
    arrays = [padded(fact) for fact in operands]
    if not is_small(shape, SYMBOLIC_ELEMENTS) or any(array is None for array in arrays):
        return None
    rows = zip(*(np.broadcast_to(array, shape).ravel().tolist() for array in arrays if array is not None))
    exact = ([_exact(item) for item in row] for row in rows)
    results = [None if any(item is None for item in row) else compute(*row) for row in exact]
    simple = [r if r is not None and algebra.complexity(r) <= limits.EXPRESSION_TERMS else None for r in results]
    return array_of(simple, shape, dtype)


def _exact(item: Any) -> Dim | None:
    if isinstance(item, float):
        if item.is_integer():
            return int(item)
        return algebra.plain(sympy.Rational(item)) if math.isfinite(item) else None
    return int(item) if isinstance(item, bool) else item


def is_exact_in_float(dim: Dim) -> bool:
    """Halves and quarters of a size are; thirds and tenths are rounded."""
    return 1024 % algebra.denominator(dim) == 0


def truncated(dim: Dim) -> Dim | None:
    if algebra.denominator(dim) == 1:
        return dim
    return algebra.floor(dim) if algebra.at_least(algebra.mul(dim, algebra.denominator(dim)), 0) else None


def is_less(a: Dim, b: Dim) -> Dim:
    gap = algebra.sub(b, a)
    return algebra.select(algebra.mul(gap, algebra.denominator(gap)), 1, 0)


def folded(combine: Callable[[Dim, Dim], Dim]) -> Callable[..., Dim | None]:
    return lambda *dims: functools.reduce(combine, dims) if all(algebra.denominator(d) == 1 for d in dims) else None

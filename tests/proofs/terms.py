"""Arrays of Z3 terms. An integer is a bit vector of its type, so it wraps around. A float is a real number."""

import functools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import z3

from fixer.graph import dtypes

LARGEST = z3.RealVal(10) ** 300
_INFINITY = Fraction(10) ** 400


class NotModelled(Exception):
    pass


@dataclass(frozen=True)
class Tensor:
    array: np.ndarray
    """Of numbers, or of terms."""
    dtype: int

    @property
    def is_known(self):
        return self.array.dtype != object

    @property
    def terms(self):
        return self.array if not self.is_known else each(functools.partial(number, dtype=self.dtype), self.array)


def known(array):
    array = np.asarray(array)
    if array.dtype == object:
        raise NotModelled("strings")
    return Tensor(array, dtypes.of_array(array))


def each(function, *arrays):
    """Element by element, with broadcasting."""
    arrays = np.broadcast_arrays(*arrays)
    result = np.empty(arrays[0].shape, object)
    for index in np.ndindex(result.shape):
        result[index] = function(*(array[index] for array in arrays))
    return result


def bits(dtype):
    return 8 * dtypes.to_numpy(dtype).itemsize


def is_signed(dtype):
    return dtypes.to_numpy(dtype).kind != "u"


def sort_of(dtype):
    if dtype == dtypes.BOOL:
        return z3.BoolSort()
    return z3.BitVecSort(bits(dtype)) if dtype in dtypes.INTEGERS else z3.RealSort()


def number(value, dtype):
    if dtype == dtypes.BOOL:
        return z3.BoolVal(bool(value))
    if dtype in dtypes.INTEGERS:
        return z3.BitVecVal(int(value), bits(dtype))
    if np.isnan(value):
        raise NotModelled("NaN")
    return z3.RealVal(str(Fraction(float(value)) if np.isfinite(value) else _INFINITY * int(np.sign(value))))


def value_of(term, dtype):
    """Of a term that is a number."""
    if dtype == dtypes.BOOL:
        return z3.is_true(term)
    if dtype in dtypes.INTEGERS:
        return term.as_signed_long() if is_signed(dtype) else term.as_long()
    fraction = term.as_fraction()
    return float(fraction) if abs(fraction) < _INFINITY else np.inf * (1 if fraction > 0 else -1)


def unknown(name, shape, dtype):
    array = np.empty(shape, object)
    for index in np.ndindex(*shape):
        array[index] = z3.Const(f"{name}{list(index)}", sort_of(dtype))
    return Tensor(array, dtype)


def less(a, b, dtype):
    if dtype == dtypes.BOOL:
        return z3.And(z3.Not(a), b)
    return a < b if is_signed(dtype) else z3.ULT(a, b)


def cast(term, old, new):
    if old == new or {old, new} <= dtypes.FLOATS:
        return term
    if new == dtypes.BOOL:
        return term != 0
    if old == dtypes.BOOL:
        return z3.If(term, number(1, new), number(0, new))
    if old in dtypes.FLOATS:
        return z3.Int2BV(z3.If(term < 0, -z3.ToInt(-term), z3.ToInt(term)), bits(new))
    if new in dtypes.FLOATS:
        return z3.ToReal(z3.BV2Int(term, is_signed(old)))
    more = bits(new) - bits(old)
    return (
        z3.Extract(bits(new) - 1, 0, term) if more <= 0 else (z3.SignExt if is_signed(old) else z3.ZeroExt)(more, term)
    )


def same(left, right):
    """That two arrays of one shape are equal. Pure data movement gives identical terms, and needs no solver."""
    return [a == b for a, b in zip(left.flat, right.flat) if not a.eq(b)]

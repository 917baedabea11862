"""Decides whether two runs agree. Every comparison of values goes through `outputs`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..graph import dtypes
from ..graph.dtypes import Array

_ROUNDING = {dtypes.BFLOAT16: 5e-2, dtypes.FLOAT16: 1e-2, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-9}
_CHUNK = 1 << 20
_SCALE_SAMPLE = 1 << 16
_HUGE, _GAP = 1e4, 100
_NOISE_FACTOR = 4
# Operands of about 1 that cancel leave this much to measure an error by.
_FLOOR = 1e-2
_SMALLEST, _DIGITS_KEPT = 1e-30, 1e-2

ANY = ...
"""Stands for an output of which nothing is expected."""


@dataclass(frozen=True)
class Partly:
    """An expected output that says nothing of some elements."""

    values: Array
    undefined: Array


@dataclass(frozen=True)
class Mismatch:
    """How an output differs. `index` is None where more differs than single elements."""

    aspect: Literal["keys", "items", "presence", "shape", "type", "element", "average", "metric"]
    got: object = None
    wanted: object = None
    index: tuple[int, ...] | None = None
    largest: float | None = None

    @property
    def is_about_values(self) -> bool:
        return self.aspect in ("element", "average")


Difference = float | Mismatch | None
"""The largest absolute difference of an output that agrees, or None for one that was not compared."""


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `relative` times the sum of its own magnitude and the output's usual one."""

    relative: float
    overall: float = math.inf
    """For quantized models, whose single elements stray far: the most that the errors may be on average."""
    may_cancel: bool = False
    """The operands were about 1, so an output that is much smaller is only as exact as they are."""
    a_step_away: float = 0.0
    """The share of an integer output that may be off by 1, as a quantizer may round a half either way."""
    exact_type: bool = True
    absolute: float = 0.0
    """What an approximation may be off by besides."""

    @classmethod
    def of(cls, types: Collection[int], *, same_runtime: bool) -> Tolerance:
        """The coarsest float type decides."""
        coarsest = max(_ROUNDING.get(dtype, 0.0) for dtype in (*types, dtypes.DOUBLE))
        return cls(coarsest if same_runtime else min(max(10 * coarsest, 1e-5), 5e-2))

    @property
    def in_any_type(self) -> Tolerance:
        return dataclasses.replace(self, exact_type=False)


def outputs(
    got: Sequence[Any],
    wanted: Sequence[Any],
    tolerance: Tolerance,
    *,
    noise: Callable[[], Sequence[Any]] | None = None,
    second_opinion: Callable[[], Sequence[Any] | None] | None = None,
) -> list[Difference]:
    """How each output differs. Two things excuse an element, and each is asked for only where one is off.

    `noise` gives how far each element moves by rounding alone. `second_opinion` gives the outputs of another
    evaluator, which settles what the first gets wrong.
    """
    slack: list[Any] = [np.where(each.undefined, np.inf, 0.0) if isinstance(each, Partly) else 0.0 for each in wanted]
    expected = [each.values if isinstance(each, Partly) else each for each in wanted]
    found = [_difference(*row, tolerance) for row in zip(got, expected, slack)]
    if noise is not None and _elements_differ(found):
        for place, moved in enumerate(noise()[: len(found)]):
            if moved is not None and moved.shape == getattr(expected[place], "shape", None):
                slack[place] = slack[place] + moved
                found[place] = _difference(got[place], expected[place], slack[place], tolerance)
    if second_opinion is not None and _elements_differ(found):
        for place, other in enumerate(second_opinion() or ()):
            if _elements_differ([found[place]]) and np.shape(other) == np.shape(got[place]):
                again = _difference(got[place], _nearer(got[place], expected[place], other), slack[place], tolerance)
                found[place] = found[place] if isinstance(again, Mismatch) else again
    return found


def small_results(
    got: Sequence[Any], wanted: Sequence[Any], second_opinion: Sequence[Any], *, signed: bool
) -> list[Difference]:
    """Each float32 element by its own magnitude alone, where two opinions agree on it. Negative ones if `signed`."""
    found: list[Difference] = []
    for mine, expected, other in zip(got, wanted, second_opinion):
        values = expected.values if isinstance(expected, Partly) else expected
        if getattr(mine, "dtype", None) != np.float32 or not np.shape(mine) == np.shape(values) == np.shape(other):
            found.append(None)
            continue
        with np.errstate(all="ignore"):
            size = np.abs(_widened(np.asarray(values)))
            is_settled = (size > _SMALLEST) & (np.abs(other - values) <= _ROUNDING[dtypes.FLOAT] / 10 * size)
            is_off = (
                is_settled
                & np.isfinite(size)
                & (signed | (values > 0))
                & ~(np.abs(mine - values) <= _DIGITS_KEPT * size)
            )
        found.append(_at(mine, np.asarray(values), int(np.argmax(is_off)), None) if is_off.any() else 0.0)
    return found


def first_mismatch(found: Sequence[Difference]) -> tuple[int, Mismatch] | None:
    return next(((place, each) for place, each in enumerate(found) if isinstance(each, Mismatch)), None)


def largest(found: Sequence[Difference]) -> float | None:
    sizes = (each.largest if isinstance(each, Mismatch) else each for each in found)
    return max((size for size in sizes if size is not None), default=None)


def _elements_differ(found: Sequence[Difference]) -> bool:
    return any(isinstance(each, Mismatch) and each.index is not None for each in found)


def _nearer(got: Array, one: Array, other: Array) -> Array:
    """Of two opinions on each element, the one that is nearer to what was got."""
    if got.dtype.kind in "OUS":
        return one
    with np.errstate(all="ignore"):
        other, real = np.asarray(other).astype(got.dtype), _widened(got)
        is_nearer = (other == got) | (np.abs(_widened(other) - real) < np.abs(_widened(one) - real))
        return np.where(is_nearer | ~np.isfinite(_widened(one)), other, one)


def usual_magnitude(array: Array) -> float:
    """The mean magnitude, without zeros, without a far-off group such as a mask, and with the top tenth capped."""
    flat = array.reshape(-1)
    sizes = np.abs(_widened(flat[:: (flat.size // _SCALE_SAMPLE) | 1]))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    gaps = np.flatnonzero((sizes[1:] >= _HUGE) & (sizes[1:] / _GAP > sizes[:-1]) & (sizes[:-1] > 1 / _HUGE**2))
    sizes = sizes[: gaps[0] + 1] if gaps.size else sizes
    if not sizes.size:
        return 0.0
    capped = np.minimum(sizes, sizes[int(0.9 * (sizes.size - 1))])
    # Probabilities are nearly all tiny, and are still only as exact as the largest.
    return float(max((capped / capped.size).sum(), sizes[-1] / _GAP))


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _difference(got: Any, wanted: Any, slack: Any, tolerance: Tolerance) -> Difference:
    """`slack` is how far each element may be off besides; one with an infinite slack is not compared."""
    if wanted is ANY:
        return None
    if isinstance(got, Mapping) and isinstance(wanted, Mapping):
        if got.keys() != wanted.keys():
            return Mismatch("keys")
        got, wanted = np.array(list(got.values())), np.array([wanted[key] for key in got])
    if isinstance(got, list) or isinstance(wanted, list):
        return _sequence_difference(got, wanted, tolerance)
    if got is None or wanted is None:
        return 0.0 if got is wanted else Mismatch("presence")
    return _tensor_difference(np.asarray(got), np.asarray(wanted), slack, tolerance)


def _sequence_difference(got: Any, wanted: Any, tolerance: Tolerance) -> Difference:
    if not (np.iterable(got) and np.iterable(wanted)) or len(list(got)) != len(list(wanted)):
        return Mismatch("items")
    found = [_difference(a, b, 0.0, tolerance) for a, b in zip(got, wanted)]
    wrong = first_mismatch(found)
    return wrong[1] if wrong else largest(found) or 0.0


def _tensor_difference(got: Array, wanted: Array, slack: Any, tolerance: Tolerance) -> Difference:
    if got.shape != wanted.shape:
        return Mismatch("shape", list(got.shape), list(wanted.shape))
    if got.dtype == wanted.dtype and got.dtype != object and np.array_equal(got, wanted):
        return 0.0
    slack = np.broadcast_to(slack, got.shape)
    if got.dtype.kind in "OUS" or wanted.dtype.kind in "OUS":
        return _exact(got.astype(str), wanted.astype(str), tolerance, slack)
    if tolerance.exact_type and got.dtype != wanted.dtype:
        return Mismatch("type", str(got.dtype), str(wanted.dtype))
    with np.errstate(all="ignore"):
        is_whole = got.dtype.kind in "biu" and wanted.dtype.kind in "biu"
        return (_exact if is_whole else _close)(got, wanted, tolerance, slack)


def _exact(got: Array, wanted: Array, tolerance: Tolerance, slack: Array) -> Difference:
    unequal = (got != wanted) & (slack == 0)
    count = int(np.count_nonzero(unequal))
    if not count:
        return 0.0
    gap = None if got.dtype.kind == "U" else float(np.abs(_widened(got) - _widened(wanted))[unequal].max())
    # Quantizing moves a few labels.
    moved_labels = math.ceil(tolerance.overall * got.size) if got.size > 1 and tolerance.overall < 1 else 0
    rounded = tolerance.a_step_away * got.size if gap == 1 else 0
    if count <= max(moved_labels, rounded):
        return gap or 0.0
    return _at(got, wanted, int(np.argmax(unequal)), gap)


def _close(got: Array, wanted: Array, tolerance: Tolerance, slack: Array) -> Difference:
    usual = usual_magnitude(wanted)
    usual = max(usual, _FLOOR) if tolerance.may_cancel or not usual else usual
    tiny = float(np.finfo(got.dtype).tiny) if got.dtype.kind == "f" and got.dtype.itemsize > 2 else 0.0
    gap = squares = 0.0
    for start in range(0, got.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b, moved = _widened(got.flat[part]), _widened(wanted.flat[part]), slack.flat[part]
        same = (a == b) | (np.isnan(a) & np.isnan(b)) | np.isinf(moved)
        error = np.where(same, 0, np.abs(a - b))
        size = np.where(np.isfinite(b), np.abs(b), 0) + usual
        beyond = ~(error <= tolerance.relative * size + _NOISE_FACTOR * moved + tiny + tolerance.absolute)
        gap = max(gap, float(error[np.isfinite(error)].max(initial=0)))
        if beyond.any():
            worst = start + int(np.argmax(np.where(beyond, np.nan_to_num(error / size, nan=np.inf), -1)))
            return _at(got, wanted, worst, gap or None)
        squares += float(np.square(error / size).sum())
    average = math.sqrt(squares / max(got.size, 1))
    return Mismatch("average", average, tolerance.overall, largest=gap) if average > tolerance.overall else gap


def _at(got: Array, wanted: Array, flat_index: int, gap: float | None) -> Mismatch:
    index = tuple(map(int, np.unravel_index(flat_index, got.shape)))
    return Mismatch("element", got.flat[flat_index], wanted.flat[flat_index], index, gap)


def is_informative(output: Any) -> bool:
    """An output that is empty, or all NaN or infinite, compares nothing."""
    if isinstance(output, list):
        return any(map(is_informative, output))
    if not isinstance(output, np.ndarray):
        return output is not None
    return bool(output.size) and (output.dtype.kind != "f" or bool(np.isfinite(output).any()))


def shows_something(found: Sequence[Any] | None) -> bool:
    """Whether a run ended, and gave anything to compare. A model may have no outputs."""
    return found is not None and (not found or any(map(is_informative, found)))


def has_same_form(got: Any, wanted: Any, shape_is_known: bool) -> bool:
    """For outputs that random operators make. Their sizes may be random too."""
    if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
        return type(got) is type(wanted)
    return got.dtype == wanted.dtype and got.ndim == wanted.ndim and (got.shape == wanted.shape or not shape_is_known)

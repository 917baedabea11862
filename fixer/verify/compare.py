"""Compares two outputs, element by element."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.dtypes import Array

_ROUNDING = {dtypes.BFLOAT16: 5e-2, dtypes.FLOAT16: 1e-2, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-9}
_CHUNK = 1 << 20
_SCALE_SAMPLE = 1 << 16
_HUGE, _GAP = 1e4, 100
_NOISE_FACTOR = 4


class Mismatch(Exception):
    def __init__(self, message: str, difference: float | None = None, index: tuple[int, ...] | None = None) -> None:
        super().__init__(message)
        self.difference = difference
        self.index = index


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `relative` times the sum of its own magnitude and the output's usual one."""

    relative: float
    overall: float = math.inf
    """For quantized models, whose single elements stray far: the most that the errors may be on average."""

    @classmethod
    def of(cls, types: Collection[int], *, same_runtime: bool) -> Tolerance:
        """The coarsest float type decides."""
        coarsest = max(_ROUNDING.get(dtype, 0.0) for dtype in (*types, dtypes.DOUBLE))
        return cls(coarsest if same_runtime else min(max(10 * coarsest, 1e-5), 5e-2))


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


def difference(
    got: Any, wanted: Any, tolerance: Tolerance, *, exact_type: bool = True, noise: Any = None, floor: float = 0.0
) -> float:
    """The largest absolute difference. Raises Mismatch where it is too large, or the forms differ.

    `noise` is how far each element of `wanted` moves by rounding alone; an infinite one is not compared. `floor` is
    the least that counts as the usual magnitude.
    """
    if isinstance(got, Mapping) and isinstance(wanted, Mapping):
        if got.keys() != wanted.keys():
            raise Mismatch("has other keys")
        got, wanted = np.array(list(got.values())), np.array([wanted[key] for key in got])
    if isinstance(got, list) or isinstance(wanted, list):
        if not (np.iterable(got) and np.iterable(wanted)) or len(list(got)) != len(list(wanted)):
            raise Mismatch("has another number of items")
        return max((difference(a, b, tolerance, exact_type=exact_type) for a, b in zip(got, wanted)), default=0.0)
    if got is None or wanted is None:
        if got is not wanted:
            raise Mismatch("is absent in one run only")
        return 0.0
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.shape != wanted.shape:
        raise Mismatch(f"has shape {list(got.shape)}, not {list(wanted.shape)}")
    textual = got.dtype.kind in "OUS" or wanted.dtype.kind in "OUS"
    if exact_type and not textual and got.dtype != wanted.dtype:
        raise Mismatch(f"has type {got.dtype}, not {wanted.dtype}")
    noise = np.broadcast_to(0.0 if noise is None else noise, got.shape)
    with np.errstate(all="ignore"):
        if textual or (got.dtype.kind in "biu" and wanted.dtype.kind in "biu"):
            return _exact(
                got.astype(str) if textual else got, wanted.astype(str) if textual else wanted, tolerance, noise
            )
        return _close(got, wanted, tolerance, noise, floor)


def _exact(got: Array, wanted: Array, tolerance: Tolerance, noise: Array) -> float:
    unequal = (got != wanted) & (noise == 0)
    count = int(np.count_nonzero(unequal))
    largest = (
        float(np.abs(_widened(got) - _widened(wanted))[unequal].max()) if count and got.dtype.kind != "U" else None
    )
    # Quantizing moves a few labels.
    if count > (math.ceil(tolerance.overall * got.size) if got.size > 1 and tolerance.overall < 1 else 0):
        place = int(np.argmax(unequal))
        raise Mismatch(
            f"differs in {count} of {got.size} elements: {_at(got, wanted, place)}", largest, _index(got, place)
        )
    return largest or 0.0


def _close(got: Array, wanted: Array, tolerance: Tolerance, noise: Array, floor: float) -> float:
    usual = max(usual_magnitude(wanted), floor) or 1e-2
    tiny = float(np.finfo(got.dtype).tiny) if got.dtype.kind == "f" and got.dtype.itemsize > 2 else 0.0
    largest = squares = 0.0
    for start in range(0, got.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b, slack = _widened(got.flat[part]), _widened(wanted.flat[part]), noise.flat[part]
        same = (a == b) | (np.isnan(a) & np.isnan(b)) | np.isinf(slack)
        error = np.where(same, 0, np.abs(a - b))
        size = np.where(np.isfinite(b), np.abs(b), 0) + usual
        beyond = ~(error <= tolerance.relative * size + _NOISE_FACTOR * slack + tiny)
        largest = max(largest, float(error[np.isfinite(error)].max(initial=0)))
        if beyond.any():
            place = start + int(np.argmax(np.where(beyond, np.nan_to_num(error / size, nan=np.inf), -1)))
            raise Mismatch(f"differs: {_at(got, wanted, place)}", largest or None, _index(got, place))
        squares += float(np.square(error / size).sum())
    if (average := math.sqrt(squares / max(got.size, 1))) > tolerance.overall:
        raise Mismatch(f"is off by {average:.0%} on average, where {tolerance.overall:.0%} is allowed", largest)
    return largest


def _index(array: Array, place: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(place, array.shape)))


def _at(got: Array, wanted: Array, place: int) -> str:
    where = f"at {list(_index(got, place))} " if got.ndim else ""
    return f"{where}it is {got.flat[place]!s}, not {wanted.flat[place]!s}"


def is_informative(output: Any) -> bool:
    """An output that is empty, or all NaN or infinite, compares nothing."""
    if isinstance(output, list):
        return any(map(is_informative, output))
    if not isinstance(output, np.ndarray):
        return output is not None
    return bool(output.size) and (output.dtype.kind != "f" or bool(np.isfinite(output).any()))


def has_same_form(got: Any, wanted: Any, shape_is_known: bool) -> bool:
    """For outputs that random operators make. Their sizes may be random too."""
    if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
        return type(got) is type(wanted)
    return got.dtype == wanted.dtype and got.ndim == wanted.ndim and (got.shape == wanted.shape or not shape_is_known)

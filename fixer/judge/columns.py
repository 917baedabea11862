"""Finds the parts of an output that have scales of their own, such as scores beside boxes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.dtypes import Array
from .tolerance import Tolerance

_SCALE_SAMPLE = 1 << 16
_HUGE, _GAP = 1e4, 100
_UNLIKE = 16
# Columns are told apart only where chance would make them that small once in so many times.
_ODDS = 1e8
# Below this share of the whole, a column is what rounding has left of zeros.
_RESIDUE = 1e-5
_LEAST_SHARE = 1e-3
_MOST_COARSE_COLUMNS = 128


@dataclass(frozen=True)
class Piece:
    """Some columns along one axis, or all of an output."""

    tolerance: Tolerance
    axis: int = 0
    columns: Array | None = None
    least_magnitude: float = 0.0

    def of(self, array: Any) -> Any:
        return array if self.columns is None or array is None else array.take(self.columns, self.axis)

    def index_in_whole(self, index: tuple[int, ...]) -> tuple[int, ...]:
        if self.columns is None:
            return index
        return (*index[: self.axis], int(self.columns[index[self.axis]]), *index[self.axis + 1 :])


def usual_magnitude(array: Array) -> float:
    """The mean magnitude, without zeros, without a far-off group such as a mask, and with the top tenth capped."""
    flat = array.reshape(-1)
    sizes = np.abs(widened(flat[:: (flat.size // _SCALE_SAMPLE) | 1]))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    gaps = np.flatnonzero((sizes[1:] >= _HUGE) & (sizes[1:] / _GAP > sizes[:-1]) & (sizes[:-1] > 1 / _HUGE**2))
    sizes = sizes[: gaps[0] + 1] if gaps.size else sizes
    if not sizes.size:
        return 0.0
    capped = np.minimum(sizes, sizes[int(0.9 * (sizes.size - 1))])
    # Probabilities are nearly all tiny, and are still only as exact as the largest.
    return float(max((capped / capped.size).sum(), sizes[-1] / _GAP))


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def pieces(wanted: Array, tolerance: Tolerance) -> list[Piece]:
    """Empty where the output is all of one kind. A piece may have pieces in turn."""
    if not tolerance.by_columns or not wanted.size or wanted.dtype.kind not in "fV":
        return []
    whole = usual_magnitude(wanted)
    found = list(_joined(wanted, tolerance, whole))
    if len(found) > 1:
        return found
    plain = dataclasses.replace(tolerance, parts=(), by_columns=False)
    choices = (
        [] if tolerance.is_probability else _bands(wanted, axis, tolerance, whole) for axis in range(wanted.ndim)
    )
    axis, bands = max(enumerate(choices), key=lambda choice: len(choice[1]), default=(0, []))
    return [Piece(plain, axis, columns, whole * _LEAST_SHARE) for columns in bands] if len(bands) > 1 else []


def _joined(wanted: Array, tolerance: Tolerance, whole: float) -> Iterator[Piece]:
    """The operands of a Concat. Those that are alike in kind and scale stay together."""
    axis, sizes = tolerance.parts_axis, [size for size, _ in tolerance.parts]
    if not sizes or axis >= wanted.ndim or sum(sizes) != wanted.shape[axis]:
        return
    groups: dict[tuple[Tolerance, int], list[Array]] = {}
    for columns, (_, own) in zip(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), tolerance.parts):
        magnitude = usual_magnitude(wanted.take(columns, axis))
        is_smaller = whole * _RESIDUE < magnitude < whole / _UNLIKE and not own.is_probability
        band = int(math.log(whole / magnitude, _UNLIKE)) if is_smaller else 0
        groups.setdefault((dataclasses.replace(own, parts=(), parts_axis=0), band), []).append(columns)
    for (own, _), members in groups.items():
        least = 0.0 if own.is_probability else whole * _LEAST_SHARE
        yield Piece(own, axis, np.concatenate(members), least)


def _bands(wanted: Array, axis: int, tolerance: Tolerance, whole: float) -> list[Array]:
    """The columns in groups of like magnitude, the largest first."""
    count, is_noisy = wanted.shape[axis], math.isfinite(tolerance.overall) or tolerance.is_coarse
    if count < 2 or not whole or (is_noisy and count > _MOST_COARSE_COLUMNS):
        return []
    sizes = np.moveaxis(np.abs(wanted if wanted.dtype.kind == "f" else widened(wanted)), axis, 0)
    others = tuple(range(1, sizes.ndim))
    is_counted = np.isfinite(sizes) & (sizes > 0)
    peaks, counts = sizes.max(others, initial=0, where=is_counted).astype(float), is_counted.sum(others)
    order = [column for column in np.argsort(-peaks) if peaks[column] > whole * _RESIDUE]
    if not order or peaks[order[-1]] * _UNLIKE > peaks[order[0]]:
        return []
    bands, top, previous = np.zeros(count, int), peaks[order[0]], peaks[order[0]]
    band, remaining = 0, int(counts[order].sum())
    for column in order:
        # With much noise, the small end of a steady spread may be lost rightly, so it takes a gap.
        ratio = (previous if is_noisy else top) / peaks[column]
        evidence = remaining if previous >= _UNLIKE * peaks[column] else int(counts[column])
        if ratio >= _UNLIKE and evidence * math.log(ratio) >= math.log(_ODDS):
            band, top = band + 1, peaks[column]
        bands[column], previous, remaining = band, peaks[column], remaining - int(counts[column])
    return [np.flatnonzero(bands == number) for number in range(band + 1)]

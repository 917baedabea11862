"""Finds a column of an output that no longer follows the inputs. A mean over the whole output hides that."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from ..graph.dtypes import Array
from .columns import Piece, pieces, usual_magnitude, widened
from .elements import Mismatch
from .tolerance import Tolerance

_FEWEST_ROWS = 4
_MOST_ELEMENTS = 1 << 23
_NOTICEABLE_PROBABILITY = 0.1
_NOTICEABLE_SHARE = 0.25
_MOSTLY = 0.5


def dead_column(runs: Sequence[tuple[Array, Array]], tolerance: Tolerance) -> Mismatch | None:
    """`runs` are what was got and what is wanted, with NaN where nothing is. They count together if they can."""
    by_shape: dict[tuple[int, ...], list[tuple[Array, Array]]] = {}
    for got, wanted in (*runs, *_joined(runs)):
        like = by_shape.setdefault(wanted.shape, [])
        if wanted.size and (len(like) * wanted.size < _MOST_ELEMENTS):
            like.append((got, wanted))
    for like in filter(None, by_shape.values()):
        got, wanted = (np.stack([widened(run[side]) for run in like]) for side in (0, 1))
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            if found := next(_lost(got, np.where(np.isfinite(wanted), wanted, np.nan), tolerance), None):
                return found
    return None


def _joined(runs: Sequence[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """As one run, if their shapes differ in one stretch of axes, such as the batch and the length."""
    shapes = [wanted.shape for _, wanted in runs]
    if len(set(shapes)) < 2 or len(set(map(len, shapes))) > 1 or sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
        return
    first, *others = (axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1)
    last = max([first, *others])

    def merged(array: Array) -> Array:
        ones, length = [1] * (last - first), math.prod(array.shape[first : last + 1])
        return widened(array).reshape(*array.shape[:first], *ones, length, *array.shape[last + 1 :])

    got, wanted = (np.concatenate([merged(run[side]) for run in runs], last) for side in (0, 1))
    yield got, wanted


def _lost(got: Array, wanted: Array, tolerance: Tolerance) -> Iterator[Mismatch]:
    """The first axis is that of the runs."""
    found = pieces(wanted[0], tolerance)
    for piece in found or [Piece(tolerance)]:
        a, b = (each if piece.columns is None else each.take(piece.columns, piece.axis + 1) for each in (got, wanted))
        a = np.where(np.isnan(b), np.nan, a)
        usual = usual_magnitude(b)
        noticeable = _NOTICEABLE_PROBABILITY if piece.tolerance.is_probability else _NOTICEABLE_SHARE * usual
        error, size = np.sqrt(np.nansum(np.square(a - b))), np.sqrt(np.nansum(np.square(b)))
        if piece.columns is not None and error > _MOSTLY * size and np.nanmax(np.abs(a - b)) > noticeable:
            yield Mismatch("column", int(piece.columns[0]), piece.axis)
        for axis in range(min(2, b.ndim - 1), b.ndim) if b.ndim > 1 else ():
            for column in _constant_columns(a, b, axis, noticeable):
                is_along = piece.columns is not None and axis == piece.axis + 1
                yield Mismatch("column", int(piece.columns[column]) if is_along else column, axis - 1)  # type: ignore[index]


def _constant_columns(got: Array, wanted: Array, axis: int, noticeable: float) -> Iterator[int]:
    if got.size < _FEWEST_ROWS * got.shape[axis]:
        return
    a, b = (np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in (got, wanted))
    is_constant = np.nanmax(a, 1) == np.nanmin(a, 1)
    spread = np.nanmax(b, 1) - np.nanmin(b, 1)
    # A column is lost if that takes away much of one element, or a good part of most.
    is_far = np.abs(a - b) > noticeable
    is_lost = (np.nanmax(np.abs(a - b), 1) > 4 * noticeable) | (is_far.sum(1) >= _NOTICEABLE_SHARE * b.shape[1])
    yield from map(int, np.flatnonzero(is_constant & (spread > noticeable) & is_lost))

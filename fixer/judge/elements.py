"""How one output differs from what is wanted, element by element. `compare.py` is its only judge."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..graph.dtypes import Array
from ..inference import extremes
from .columns import Piece, pieces, usual_magnitude, widened
from .tolerance import Tolerance

_CHUNK = 1 << 20
# Operands of about 1 that cancel leave this much to measure an error by.
_FLOOR = 1e-2
_FEW_ELEMENTS = 16
_NORM_OVER_AVERAGE = 1.5
_MOST_GAIN = 0.1
_SMALLEST, _SETTLED, _DIGITS_KEPT = 1e-30, 1e-5, 1e-2

ANY = ...
"""Stands for an output of which nothing is expected."""

Aspect = Literal[
    "keys", "items", "presence", "shape", "type", "finite", "element", "average", "gain", "column", "metric"
]


@dataclass(frozen=True)
class Mismatch:
    """How an output differs. `index` is None where more differs than single elements."""

    aspect: Aspect
    got: object = None
    wanted: object = None
    index: tuple[int, ...] | None = None
    largest: float | None = None
    share: float = 1.0
    """Of the elements that are off."""

    @property
    def is_about_values(self) -> bool:
        return self.aspect in ("finite", "element", "average", "gain")


@dataclass(frozen=True)
class Difference:
    largest: float = 0.0
    mismatch: Mismatch | None = None
    small_probabilities: int = 0
    """How many elements agree only as probabilities."""


@dataclass(frozen=True)
class Leeway:
    """What one output gets besides its tolerance."""

    slack: Array | None = None
    """How far each element may be off. One with an infinite slack is not compared."""
    peers: Sequence[Any] = ()
    """The output on other inputs, which tells its range where these elements cannot."""
    share_of_peers: float = 0.0
    """Of their magnitude, what counts as its own however many elements it has."""
    least_magnitude: float = 0.0

    def within(self, piece: Piece, shape: tuple[int, ...]) -> Leeway:
        arrays = (peer for peer in self.peers if isinstance(peer, np.ndarray) and peer.ndim == len(shape))
        peers = [piece.of(peer) for peer in arrays if peer.shape[piece.axis] == shape[piece.axis]]
        slack = None if self.slack is None else piece.of(np.broadcast_to(self.slack, shape))
        return Leeway(slack, peers, self.share_of_peers, piece.least_magnitude)


_NO_LEEWAY = Leeway()


def difference(got: Any, wanted: Any, tolerance: Tolerance, leeway: Leeway = _NO_LEEWAY) -> Difference:
    if isinstance(got, Mapping) and isinstance(wanted, Mapping):
        if got.keys() != wanted.keys():
            return Difference(mismatch=Mismatch("keys"))
        got, wanted = np.array(list(got.values())), np.array([wanted[key] for key in got])
    if isinstance(got, list) or isinstance(wanted, list):
        if not (np.iterable(got) and np.iterable(wanted)) or len(list(got)) != len(list(wanted)):
            return Difference(mismatch=Mismatch("items"))
        return _worst([difference(a, b, tolerance) for a, b in zip(got, wanted)])
    if got is None or wanted is None:
        return Difference(mismatch=None if got is wanted else Mismatch("presence"))
    with np.errstate(all="ignore"):
        return _of_tensors(np.asarray(got), np.asarray(wanted), tolerance, leeway)


def _worst(found: Sequence[Difference]) -> Difference:
    mismatches = [each.mismatch for each in found if each.mismatch]
    return Difference(
        max((each.largest for each in found), default=0.0),
        min(mismatches, key=lambda mismatch: (mismatch.is_about_values, mismatch.aspect != "finite"), default=None),
        sum(each.small_probabilities for each in found),
    )


def _of_tensors(got: Array, wanted: Array, tolerance: Tolerance, leeway: Leeway) -> Difference:
    if got.shape != wanted.shape:
        return Difference(mismatch=Mismatch("shape", list(got.shape), list(wanted.shape)))
    if got.dtype == wanted.dtype and got.dtype != object and np.array_equal(got, wanted):
        return Difference()
    if got.dtype.kind in "OUS" or wanted.dtype.kind in "OUS":
        return _exact(got.astype(str), wanted.astype(str), tolerance, leeway)
    if tolerance.exact_type and got.dtype != wanted.dtype:
        return Difference(mismatch=Mismatch("type", str(got.dtype), str(wanted.dtype)))
    if got.dtype.kind == wanted.dtype.kind == "i" and got.itemsize < wanted.itemsize:
        # The largest of one type stands for the largest of the other.
        is_same_end = extremes.is_at_an_end(got) & extremes.is_at_an_end(wanted) & ((got < 0) == (wanted < 0))
        wanted = np.asarray(np.where(is_same_end, got, wanted))
    if got.dtype.kind in "biu" and wanted.dtype.kind in "biu":
        return (_of_levels if tolerance.is_level else _exact)(got, wanted, tolerance, leeway)
    if wanted.dtype.kind in "biu" and not tolerance.is_level and not tolerance.may_cancel:
        return _exact(got, wanted, tolerance, leeway)
    return _in_pieces(got, wanted, tolerance, leeway)


def _in_pieces(got: Array, wanted: Array, tolerance: Tolerance, leeway: Leeway) -> Difference:
    found = []
    for piece in pieces(wanted, tolerance):
        part = _in_pieces(piece.of(got), piece.of(wanted), piece.tolerance, leeway.within(piece, wanted.shape))
        if part.mismatch is not None and part.mismatch.index is not None:
            mismatch = dataclasses.replace(part.mismatch, index=piece.index_in_whole(part.mismatch.index))
            part = dataclasses.replace(part, mismatch=mismatch)
        found.append(part)
    return _worst(found) if found else _close(got, wanted, tolerance, leeway)


def _exact(got: Array, wanted: Array, tolerance: Tolerance, leeway: Leeway) -> Difference:
    unequal = np.asarray(got != wanted) & (True if leeway.slack is None else leeway.slack == 0)
    count = int(np.count_nonzero(unequal))
    if not count:
        return Difference()
    gap = 0.0 if got.dtype.kind == "U" else float(np.nan_to_num(np.abs(widened(got) - widened(wanted))[unequal]).max())
    if gap == 1 and count <= tolerance.a_step_away * got.size:
        return Difference(gap)
    return Difference(gap, _at("element", got, wanted, int(np.argmax(unequal)), gap, count))


def _of_levels(got: Array, wanted: Array, tolerance: Tolerance, leeway: Leeway) -> Difference:
    """They stand for numbers around a zero point, and may be a step away."""
    middle = float(np.median(wanted))
    in_steps = dataclasses.replace(tolerance, absolute=1, is_probability=False)
    found = _close(widened(got) - middle, widened(wanted) - middle, in_steps, Leeway(leeway.slack))
    if found.mismatch is None or (index := found.mismatch.index) is None:
        return found
    return Difference(found.largest, dataclasses.replace(found.mismatch, got=got[index], wanted=wanted[index]))


def _magnitude(wanted: Array, tolerance: Tolerance, leeway: Leeway) -> tuple[float, float]:
    """The usual magnitude that errors are measured by, and the least that the output counts as having."""
    counted = wanted if leeway.slack is None else np.where(np.isinf(leeway.slack), 0, wanted)
    share = leeway.share_of_peers
    if np.count_nonzero(counted) < _FEW_ELEMENTS:
        share = max(share, 1.0 if tolerance.is_coarse else _FLOOR)
    peers = [usual_magnitude(peer) for peer in leeway.peers if share and isinstance(peer, np.ndarray)]
    least = max(share * float(np.mean(peers or [0])), leeway.least_magnitude, _FLOOR if tolerance.may_cancel else 0)
    return max(usual_magnitude(counted), least) or _FLOOR, least


@dataclass
class _Sums:
    """Over the elements that are compared."""

    count: int = 0
    shares: float = 0.0
    """The squares of the errors, each as a share of its element's size."""
    errors: float = 0.0
    products: float = 0.0
    wanted: float = 0.0


def _close(got: Array, wanted: Array, tolerance: Tolerance, leeway: Leeway) -> Difference:
    usual, least = _magnitude(wanted, tolerance, leeway)
    tiny = float(np.finfo(got.dtype).tiny) if got.dtype.kind == "f" and got.dtype.itemsize > 2 else 0.0
    slack = np.broadcast_to(0.0 if leeway.slack is None else leeway.slack, got.shape)
    sums, gap, off, small, worst, worst_share = _Sums(), 0.0, 0, 0, 0, -1.0
    for start in range(0, got.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b, moved = widened(got.flat[part]), widened(wanted.flat[part]), slack.flat[part]
        is_skipped = np.isinf(moved)
        error = np.where((a == b) | (np.isnan(a) & np.isnan(b)) | is_skipped, 0, np.abs(a - b))
        size = np.where(np.isfinite(b), np.abs(b), 0) + usual
        excess = np.where(error == 0, 0, np.maximum(error - moved - tiny - tolerance.absolute, 0))
        share = np.where(np.isfinite(error), excess / size, np.inf)
        is_off = (share > tolerance.relative) | np.isinf(share)
        gap, off = max(gap, float(error[np.isfinite(error)].max(initial=0))), off + int(np.count_nonzero(is_off))
        if tolerance.is_probability:
            small += int(np.count_nonzero((error > tolerance.relative * size + moved) & ~is_off))
        if is_off.any() and share.max() > worst_share:
            worst, worst_share = start + int(np.argmax(share)), float(share.max())
        if math.isfinite(tolerance.overall) and not off:
            _add(sums, np.sign((a - b).real) * excess, b, size, ~is_skipped & (np.abs(b) < usual * 1e4))
    if off:
        is_lost = math.isinf(worst_share) and bool(np.isfinite(widened(np.asarray(wanted.flat[worst]))))
        return Difference(gap, _at("finite" if is_lost else "element", got, wanted, worst, gap, off))
    return Difference(gap, _overall(sums, tolerance, least, gap), small)


def _add(sums: _Sums, error: Array, wanted: Array, size: Array, is_counted: Array) -> None:
    error, wanted = error[is_counted], wanted[is_counted].real
    sums.count += error.size
    sums.shares += float(np.square(error / size[is_counted]).sum())
    sums.errors += float(error @ error)
    sums.products += float(error @ wanted)
    sums.wanted += float(wanted @ wanted)


def _overall(sums: _Sums, tolerance: Tolerance, least: float, gap: float) -> Mismatch | None:
    """Rounding errors are small on the whole, and do not follow the values as a wrong factor does."""
    if not sums.errors:
        return None
    average = math.sqrt(sums.shares / sums.count)
    if average > tolerance.overall:
        return Mismatch("average", average, tolerance.overall, largest=gap)
    energy = max(sums.wanted, sums.count * least**2)
    if not energy:
        return None
    if (norm := math.sqrt(sums.errors / energy)) > _NORM_OVER_AVERAGE * tolerance.overall:
        return Mismatch("average", norm, _NORM_OVER_AVERAGE * tolerance.overall, largest=gap)
    gain = sums.products / energy
    noise = math.sqrt(max(norm**2 - gain**2, 0))
    if abs(gain) > min(2 * tolerance.overall, _MOST_GAIN) + noise**2 + 2 * noise / math.sqrt(sums.count):
        return Mismatch("gain", 1 + gain, largest=gap)
    return None


def _at(aspect: Aspect, got: Array, wanted: Array, flat_index: int, gap: float, count: int) -> Mismatch:
    index = tuple(map(int, np.unravel_index(flat_index, got.shape)))
    return Mismatch(aspect, got.flat[flat_index], wanted.flat[flat_index], index, gap or None, count / got.size)


def lost_digits(got: Any, wanted: Any, second_opinion: Any, *, signed: bool) -> Mismatch | None:
    """Each float32 element by its own magnitude alone, where two opinions agree on it. Negative ones if `signed`."""
    if getattr(got, "dtype", None) != np.float32 or not np.shape(got) == np.shape(wanted) == np.shape(second_opinion):
        return None
    with np.errstate(all="ignore"):
        size = np.abs(widened(np.asarray(wanted)))
        is_settled = (size > _SMALLEST) & np.isfinite(size) & (np.abs(second_opinion - wanted) <= _SETTLED * size)
        is_off = is_settled & (signed | (wanted > 0)) & ~(np.abs(got - wanted) <= _DIGITS_KEPT * size)
    return (
        _at("element", got, np.asarray(wanted), int(np.argmax(is_off)), 0, int(is_off.sum())) if is_off.any() else None
    )


def count_of(output: Any) -> int:
    """Of its values."""
    if isinstance(output, list | Mapping):
        return sum(map(count_of, output))
    return int(getattr(output, "size", 1))


def is_numeric(got: Any, wanted: Any) -> bool:
    are_numbers = all(isinstance(array, np.ndarray) and array.dtype.kind in "biufV" for array in (got, wanted))
    return are_numbers and got.shape == wanted.shape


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
    if got.dtype.kind == wanted.dtype.kind == "f" and np.isfinite(wanted).all() and not np.isfinite(got).all():
        return False
    return got.dtype == wanted.dtype and got.ndim == wanted.ndim and (got.shape == wanted.shape or not shape_is_known)

"""Draws the numbers of one input, for a whole model and for a region alike."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import Fact, Range
from ...running.samples import Values
from ...sizes.samples import Sizes
from . import parameters
from .landmarks import Landmarks
from .roles import Role

MILD = (Values.ORDINARY, Values.POSITIVE, Values.TIES)
SCALES = {
    Values.ZEROS: Range(0, 0),
    Values.UNIT: Range(0, 1),
    Values.ORDINARY: Range(-2, 2),
    Values.TIES: Range(-2.5, 2.5),
    Values.DOZENS: Range(-32, 32),
    Values.PIXELS: Range(0, 255),
    Values.AUDIO: Range(-32768, 32767),
}
"""What a range must hold for such numbers to be tried in it."""
_OF_A_RANGE = (Values.SPREAD, Values.HIGH, Values.LOW)
_SHARE_AT_THE_ENDS = 0.02
_TOP_SHARE = 0.1
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Domain:
    """What is known of the numbers that an input takes."""

    role: Role | None = None
    span: Range | None = None
    """The numbers stay in it."""
    landmarks: Landmarks = field(default_factory=Landmarks)
    is_summed: bool = False
    is_multiplied: bool = False


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def feed(self, fact: Fact, shape: Shape, kind: Values, domain: Domain, sizes: Sizes) -> Any:
        if fact.element is None:
            return self._array(fact.dtype, shape, kind, domain, sizes)
        items = [self._array(fact.element.dtype or dtypes.FLOAT, shape, kind, domain, sizes) for _ in range(2)]
        return items if fact.kind == "sequence" else items[0]

    def _array(self, dtype: int, shape: Shape, kind: Values, domain: Domain, sizes: Sizes) -> Array:
        random, role, span = self.random, domain.role, domain.span
        if dtype == dtypes.STRING:
            return np.asarray(random.choice([*domain.landmarks.texts, "a", "other", "c d"], shape)).astype(object)
        if dtype == dtypes.BOOL and span is None:
            return np.asarray(random.random(shape) < (0.9 if kind in (Values.HIGHEST, Values.POSITIVE) else 0.5))
        if kind is Values.PARAMETERS and role and (drawn := parameters.drawn(role, random, shape, sizes)) is not None:
            array = dtypes.converted(np.asarray(drawn), dtype)
            return array if span is None else _within(array, span).astype(array.dtype)
        is_signed = kind in (Values.TIES, Values.EXTREME) and (span is None or span.low < 0)
        if role is not None and (drawn := role.draw(random, shape, sizes, negative=is_signed)) is not None:
            return dtypes.converted(np.asarray(drawn), dtype)
        if role is not None and role.kind == "cast" and kind not in (*MILD, Values.SMALL, Values.PARAMETERS):
            # What a number past an integer's range is cast to is not defined.
            kind = Values.POSITIVE
        array = self._numbers(dtype, shape, kind, domain)
        if kind in (Values.TIES, Values.LANDMARKS) and domain.landmarks.numbers:
            marked = domain.landmarks.drawn(random, shape, dtype, neighbours=kind is Values.LANDMARKS)
            array = np.where(random.random(shape) < (0.4 if kind is Values.TIES else 0.9), marked, array)
        if span is not None:
            array = _within(array, span)
        if role is not None and role.kind == "divisor" and dtype in dtypes.INTEGERS:
            # Dividing by 0, or the lowest integer by -1, stops the process.
            array = np.where((array == 0) | (array == -1), np.asarray(3, array.dtype), array)
        return np.asarray(array, dtypes.to_numpy(dtype))

    def _numbers(self, dtype: int, shape: Shape, kind: Values, domain: Domain) -> Array:
        if kind is Values.ZEROS:
            return dtypes.converted(np.zeros(shape, bool), dtype)
        if domain.span is not None and (kind in _OF_A_RANGE or dtype == dtypes.BOOL):
            return dtypes.converted(self._of_range(dtype, shape, kind, domain.span), dtype)
        if dtype in dtypes.INTEGERS:
            return self._integers(dtype, shape, kind, domain)
        return dtypes.converted(np.asarray(self._floats(dtype, shape, kind, domain)), dtype)

    def _of_range(self, dtype: int, shape: Shape, kind: Values, span: Range) -> Array:
        """Evenly over the range or over a tenth of it, and at its ends."""
        random, (low, high) = self.random, span
        tenth = high * _TOP_SHARE - low * _TOP_SHARE
        if dtype not in dtypes.FLOATS:
            low, high, tenth = math.ceil(low), math.floor(high), int(tenth)
        low, high = {Values.HIGH: (high - tenth, high), Values.LOW: (low, low + tenth)}.get(kind, (low, high))
        if dtype in dtypes.FLOATS:
            share = np.asarray(random.random(shape))
            array = np.asarray(low * (1 - share) + high * share)
        else:
            array = np.asarray(random.integers(int(low), int(high), shape, _widest(high), endpoint=True))
        ends = random.choice(array.size, min(max(int(array.size * _SHARE_AT_THE_ENDS), 2), array.size), replace=False)
        if array.size > 2:
            array.flat[ends] = np.resize(np.array([high, low], array.dtype), ends.size)
        elif kind is not Values.SPREAD:
            array.flat[ends[:1]] = high if kind is Values.HIGH else low
        return array

    def _integers(self, dtype: int, shape: Shape, kind: Values, domain: Domain) -> Array:
        limits = np.iinfo(dtypes.to_numpy(dtype))
        low, high = int(limits.min), int(limits.max)
        if kind is Values.OVERFLOWING and limits.bits == 32 and not domain.is_multiplied:
            return np.asarray(self.random.choice(np.array([high, high - 1, low + 2, low // 2, 1], limits.dtype), shape))
        if domain.is_summed and limits.bits > 16:
            # Runtimes differ on a sum that overflows, and some add integers as doubles.
            reach = 1 << limits.bits // 3 - 1 if domain.is_multiplied else 1 << min(limits.bits - 10, 36)
            low, high = max(low, -reach), reach + 1
        if kind in (Values.EXTREME, Values.HIGHEST):
            edges = [
                n for n in (low, low + 1, -1, 0, 1, 2**24 + 1, 2**31, 2**32 + 3, 2**53 + 1, high - 1) if low <= n < high
            ]
            chosen = np.array([high, *edges] if kind is Values.EXTREME else [high], limits.dtype)
            return np.asarray(self.random.choice(chosen, shape))
        reach = {Values.LARGE: 100_000, Values.TIES: 2}.get(kind, 9)
        low = 1 if kind is Values.POSITIVE else max(low, -reach)
        return np.asarray(self.random.integers(low, min(high, reach), shape, limits.dtype, endpoint=True))

    def _floats(self, dtype: int, shape: Shape, kind: Values, domain: Domain) -> Any:
        random, is_half = self.random, dtype not in (dtypes.FLOAT, dtypes.DOUBLE)
        normal: Any = np.asarray(random.standard_normal(shape, np.float64 if dtype == dtypes.DOUBLE else np.float32))
        match kind:
            case Values.UNIT | Values.DOZENS | Values.PIXELS | Values.AUDIO:
                return self._of_range(dtype, shape, Values.SPREAD, SCALES[kind])
            case Values.POSITIVE:
                return random.uniform(0.1, 3, shape)
            case Values.TIES:
                return random.integers(-5, 6, shape) / 2
            case Values.TINY:
                return np.sign(normal) * 10 ** random.uniform(-3 if is_half else -9, -2, shape)
            case Values.TAILS:
                # In even steps, so that a few numbers leave no stretch out.
                steps = (random.permutation(normal.size) + random.random()).reshape(shape) / max(normal.size, 1)
                return np.where(steps < 0.5, -1, 1) * 2 ** (1 + (2 if is_half else 5.8) * (2 * steps % 1))
            case Values.MASKED:
                # The first of each row stays, as a row that is all masked has no defined result.
                is_first = np.indices(shape)[-1] == 0 if shape else True
                return np.where(is_first | (random.random(shape) < 0.6), normal, -np.inf)
            case Values.SMALL:
                return normal * 1e-2
            case Values.LARGE:
                return normal * (8 if is_half and domain.is_summed else 200)
        special = _special_numbers(dtype, kind, domain)
        return np.where(random.random(shape) < 0.4, random.choice(special, shape), normal) if special else normal


def _special_numbers(dtype: int, kind: Values, domain: Domain) -> list[float]:
    if kind is Values.EXTREME and not domain.is_summed:
        is_standard = dtype in (dtypes.FLOAT16, dtypes.FLOAT, dtypes.DOUBLE)
        top = float(np.finfo(dtypes.to_numpy(dtype)).max) if is_standard else 448
        return [top, -top, 1 / top * 8, 1e4, -1e4, 0]
    return {Values.INFINITE: [np.inf, -np.inf], Values.MISSING: [np.nan]}.get(kind, [])


def _widest(high: float) -> Any:
    return np.uint64 if high >= 1 << 63 else np.int64


def _within(array: Array, span: Range) -> Array:
    if array.dtype.kind not in "iu":
        return array if array.dtype == bool else np.asarray(np.clip(array, *span))
    limits = np.iinfo(array.dtype)
    return np.asarray(np.clip(array, max(math.ceil(span.low), limits.min), min(math.floor(span.high), limits.max)))

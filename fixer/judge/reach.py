"""States how large an input may be, from the runs that held and those that did not."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ..graph.facts import Range
from ..running.samples import Sample
from .evidence import InputBound

_DIGITS = 2
# Two ends within this factor are stated as one magnitude.
_ALIKE = 1.5


def magnitude(sample: Sample, name: str) -> float:
    return max(map(largest, _arrays(sample, name)), default=0)


def largest(array: Any) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _arrays(sample: Sample, name: str) -> list[Any]:
    feed = sample.feeds[name]
    return [np.asarray(array, np.float64) for array in (feed if isinstance(feed, list) else [feed])]


def is_whole(sample: Sample, name: str) -> bool:
    feed = sample.feeds[name]
    return np.asarray(feed[0] if isinstance(feed, list) else feed).dtype.kind in "iu"


def span(sample: Sample, name: str) -> Range:
    """With 0 in it."""
    finite = [array[np.isfinite(array)] for array in _arrays(sample, name)]
    return Range(
        min((float(array.min(initial=0)) for array in finite), default=0),
        max((float(array.max(initial=0)) for array in finite), default=0),
    )


def bounds(held: Sequence[Sample], failed: Sequence[Sample], also: Collection[str] = ()) -> Iterator[InputBound]:
    """For each input that was too large in a failed run, and those in `also`: the most that was seen to hold.

    Each sign has its own bound, as pixels say nothing of negative numbers.
    """
    for name in dict.fromkeys([*also, *(name for sample in failed for name in sample.large_inputs)]) if held else ():
        too_large = [span(sample, name) for sample in failed if name in sample.large_inputs]
        spans = (span(sample, name) for sample in held)
        kept = [own for own in spans if not any(own.low <= bad.low and bad.high <= own.high for bad in too_large)]
        low, high = min((own.low for own in kept), default=0), max((own.high for own in kept), default=0)
        if is_whole(held[0], name):
            most = min(high, -low) if any(bad.low < 0 for bad in too_large) else high
            yield InputBound(name, 2 ** max(int(most + 1).bit_length() - 1, 1), is_whole=True)
        elif _ALIKE * high >= -low >= high / _ALIKE:
            yield InputBound(name, most := _rounded(min(high, -low)), is_whole=False, lowest=-most)
        else:
            yield InputBound(name, _rounded(high), is_whole=False, lowest=0.0 - _rounded(-low))


def _rounded(number: float) -> float:
    """Down. A large one is the end of a scale, such as that of pixels."""
    if number >= 10**_DIGITS or not number:
        return math.floor(number)
    step = 10.0 ** (math.floor(math.log10(number)) + 1 - _DIGITS)
    return round(math.floor(number / step) * step, 12)

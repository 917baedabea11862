"""States how large an input may be, from the runs that held and those that did not."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.facts import Range
from ..rewriter.rule import Magnitudes
from ..running.candidate import Candidate, fed_values
from ..running.samples import Sample, Values
from ..running.sides import Side
from .evidence import InputBound

_DIGITS = 2
# Two ends within this factor are stated as one magnitude.
_ALIKE = 1.5


def magnitude(sample: Sample, name: str) -> float:
    return span(sample, name).magnitude


def largest(array: Any) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def is_whole(sample: Sample, name: str) -> bool:
    feed = sample.feeds[name]
    return np.asarray(feed[0] if isinstance(feed, list) else feed).dtype.kind in "iu"


def span(sample: Sample, name: str) -> Range:
    """With 0 in it."""
    feed = sample.feeds[name]
    arrays = (np.asarray(array, np.float64) for array in (feed if isinstance(feed, list) else [feed]))
    finite = [array[np.isfinite(array)] for array in arrays]
    return Range(
        min((float(array.min(initial=0)) for array in finite), default=0),
        max((float(array.max(initial=0)) for array in finite), default=0),
    )


def rounded_hull(samples: Sequence[Sample], name: str) -> Range:
    """What the input spans on all of these, out to whole numbers."""
    spans = [span(sample, name) for sample in samples]
    return Range(math.floor(min(each.low for each in spans)), math.ceil(max(each.high for each in spans)))


def lies_in(sample: Sample, name: str, limits: Range) -> bool:
    own = span(sample, name)
    return limits.low <= own.low and own.high <= limits.high


def outgrows_an_input(candidate: Candidate, sample: Sample) -> bool:
    """Whether it holds integers that an input cannot be given, now that it has a narrower type."""
    inputs = (value for value in fed_values(candidate.outcome) if value.fact.dtype in dtypes.INTEGERS)
    fed = ((value.fact.dtype, sample.feeds.get(value.name)) for value in inputs)
    return any(
        isinstance(array, np.ndarray) and array.dtype != dtypes.to_numpy(dtype) and not dtypes.fits(array, dtype)
        for dtype, array in fed
    )


def share_of_a_limit(candidate: Candidate, sample: Sample) -> float:
    """How far large inputs take a value towards the magnitude that a rewrite holds for. Past 1 it may be wrong."""
    outcomes = (candidate.outcome, *(part.outcome for part in candidate.parts or ()))
    limits = {name: most for outcome in outcomes for name, most in outcome.holds_up_to.items()}
    if not limits or not sample.large_inputs:
        return 0.0
    known, key = candidate.executor.memory(candidate.result), (share_of_a_limit, sample)
    if key not in known:
        side = Side.of(candidate, candidate.runtimes.evaluators[0], candidate.result)
        (computed,) = side.values([name for name in limits if name in side.names], [sample.feeds])
        found = {**sample.feeds, **(computed or {})}
        known[key] = max(largest(found[name]) / most if name in found else math.inf for name, most in limits.items())
    return float(known[key])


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


def fitted_to(candidate: Candidate) -> Magnitudes:
    return (candidate.parts[0] if candidate.parts else candidate).outcome.fitted_to


def without_the_headroom(held: Sequence[Sample]) -> list[Sample]:
    """Rescaling has spent it. Noise that passes then says nothing of a tone that is as loud."""
    tone = next((sample for sample in held if sample.values is Values.TONE), None)
    signals = tone.signals if tone else ()
    return [
        sample
        for sample in held
        if all(is_whole(sample, name) for name in sample.large_inputs)
        and all(magnitude(sample, name) <= math.ceil(magnitude(tone, name)) for name in signals if tone)
    ]


def of_a_rescaled_model(candidate: Candidate, held: Sequence[Sample], fitted: Magnitudes) -> Iterator[InputBound]:
    """The magnitudes that held, also where the user gave inputs: the factors suit those alone."""
    floats = [value.name for value in fed_values(candidate.outcome) if value.fact.dtype in dtypes.FLOATS]
    for bound in bounds(held, (), floats):
        if bound.name in candidate.options.ranges:
            bound = InputBound(bound.name, math.inf, is_whole=False, lowest=-math.inf)
        if Magnitudes.NOT_SMALLER in fitted:
            faintest = min(filter(None, (magnitude(sample, bound.name) for sample in held)), default=0.0)
            bound = dataclasses.replace(bound, faintest=float(f"{faintest:.{_DIGITS}g}"))
        yield bound


def _rounded(number: float) -> float:
    """Down. A large one is the end of a scale, such as that of pixels."""
    if number >= 10**_DIGITS or not number:
        return math.floor(number)
    step = 10.0 ** (math.floor(math.log10(number)) + 1 - _DIGITS)
    return round(math.floor(number / step) * step, 12)

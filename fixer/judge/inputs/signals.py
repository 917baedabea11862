"""Inputs that noise does not stand for, where a runtime has few bits: what lines up, fades, or cancels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.facts import Range
from ...running.samples import Sample, Values
from .ports import InputPort

_SHORTEST_SIGNAL = 128
_RADIANS_A_STEP = 0.31
_NOISE = 0.1
_QUIET = 1e-4
_GAP = 30
_FULL_SCALE = Range(-1, 1)


def for_float16(base: Sample, ports: Sequence[InputPort]) -> Iterator[Sample]:
    """A tone puts all of its power in one bin of a spectrum, and the square of a quiet signal vanishes."""
    random = np.random.default_rng(0)
    tones, quiet = {}, {}
    for port in (port for port in _floats(base, ports) if not port.is_only_spanned and not port.may_be_a_parameter):
        shape, (low, high) = base.feeds[port.name].shape, port.stated or _FULL_SCALE
        # Keras has a signal's one channel last.
        length = shape[-2:] if len(shape) == 3 and shape[-1] == 1 else shape[-1:]
        if 0 < len(shape) <= 3 and length[0] >= _SHORTEST_SIGNAL and low < 0 < high:
            # A recording has noise in every bin. Without it, the empty ones would hold only rounding.
            tone, noise = np.sin(np.arange(length[0]).reshape(length) * _RADIANS_A_STEP), random.uniform(-1, 1, shape)
            tones[port] = ((1 - _NOISE) * tone + _NOISE * noise) * min(-low, high)
        if port.stated and low <= 0 <= high:
            quiet[port] = random.uniform(low, high, shape) * _QUIET
    yield from _samples(base, {Values.TONE: tones, Values.QUIET: quiet})


def for_doubles(base: Sample, ports: Sequence[InputPort]) -> Iterator[Sample]:
    """Two timestamps are close to each other, which float32 cannot tell."""
    doubles = [port for port in _floats(base, ports) if port.tensor.dtype == dtypes.DOUBLE and port.stated]
    random, close = np.random.default_rng(0), {}
    for port in doubles:
        assert port.stated is not None
        low, high = port.stated
        if min(abs(low), abs(high)) > _GAP / _QUIET and high - low > 2 * _GAP:
            close[port] = low / 2 + high / 2 + random.uniform(-_GAP, _GAP, base.feeds[port.name].shape)
    yield from _samples(base, {Values.ALIKE: close})


def _floats(base: Sample, ports: Sequence[InputPort]) -> Iterator[InputPort]:
    free = (port for port in ports if port.is_float and port.is_free and not port.uses.tables)
    return (port for port in free if isinstance(base.feeds[port.name], np.ndarray))


def _samples(base: Sample, changes: dict[Values, dict[InputPort, Any]]) -> Iterator[Sample]:
    for kind, change in changes.items():
        arrays = {port.name: dtypes.converted(np.array(array), port.tensor.dtype) for port, array in change.items()}
        if arrays:
            yield Sample(base.feeds | arrays, base.sizes, kind, signals=tuple(arrays) if kind is Values.TONE else ())

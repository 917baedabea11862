"""Measures how far a model's outputs move by rounding alone, as at a tie or after a cancellation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..runtimes.runtime import Feeds, Runs
from .compare import usual_magnitude

_TRIES = 6
_NUDGES = {2: 1e-3, 4: 2e-6, 8: 2e-6}
# An output that moves by more than this share is chaotic, and excuses nothing.
_MOST = 0.05


def measured(run: Callable[[Sequence[Feeds]], Runs], feeds: Feeds, *, in_float16: bool = False) -> list[Any]:
    """For each output, how far each element moves when the float inputs change in their last bits."""
    random = np.random.default_rng(0)

    def nudged(array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or array.itemsize not in _NUDGES:
            return array
        factors = 1 + _NUDGES[2 if in_float16 else array.itemsize] * random.standard_normal(array.shape)
        return np.asarray(array * factors, array.dtype)

    with np.errstate(all="ignore"):
        runs = run([feeds, *({name: nudged(array) for name, array in feeds.items()} for _ in range(_TRIES))])
        others = [found for index in range(_TRIES) if (found := runs.outputs(index + 1))]
        return [_spread(output, [each[place] for each in others]) for place, output in enumerate(runs.outputs(0) or ())]


def _spread(output: Any, others: Sequence[Any]) -> Any:
    if not isinstance(output, np.ndarray) or not output.size:
        return None
    others = [other for other in others if other.shape == output.shape]
    if not others:
        return None
    if output.dtype.kind != "f":
        return np.any([other != output for other in others], axis=0).astype(float)
    moved = np.max([np.where(other == output, 0, np.abs(other.astype(float) - output)) for other in others], axis=0)
    moved = np.nan_to_num(moved, nan=np.inf, posinf=np.inf)
    typical = float(np.median(moved))
    is_chaotic = output.size > 64 and typical > _MOST * usual_magnitude(output) > 1e-5 * _MOST
    return None if is_chaotic else np.maximum(moved, typical if np.isfinite(typical) else 0)

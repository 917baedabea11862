"""Holds what a rewrite draws at random against the distribution of the nodes before it."""

from __future__ import annotations

import math

import numpy as np

from ..graph.dtypes import Array
from ..graph.region import Region
from ..running.executor import Executor
from ..runtimes.runtime import Feeds

_DRAWS, _MOST_RUNS = 20_000, 400
# Two samples of one distribution are further apart than this, over the root of their size, once in 10^10 times.
_KOLMOGOROV_SMIRNOV = 4.9


def difference(executor: Executor, before: Region, after: Region, feeds: Feeds) -> str | None:
    """None where the first outputs are distributed alike, or cannot be drawn."""
    wanted, got = (_drawn(executor, region, feeds) for region in (before, after))
    if wanted is None or got is None:
        return None
    # Rounding must not tell apart the few values that a mask or a class takes.
    levels = np.concatenate([wanted, got])
    levels += np.abs(levels) * 1e-3 + 1e-6
    shares = [np.searchsorted(drawn, levels, "right") / drawn.size for drawn in (wanted, got)]
    if np.abs(shares[0] - shares[1]).max() <= _KOLMOGOROV_SMIRNOV / math.sqrt(min(wanted.size, got.size)):
        return None
    said = [f"a mean of {drawn.mean():.3g} and a deviation of {drawn.std():.3g}" for drawn in (got, wanted)]
    return f"it draws from another distribution, with {said[0]}, not {said[1]}"


def _drawn(executor: Executor, region: Region, feeds: Feeds) -> Array | None:
    """Sorted. One session draws anew in each run."""
    (first,) = executor.evaluate(region, [feeds])
    if not first or not isinstance(first[0], np.ndarray) or not first[0].size or first[0].dtype == object:
        return None
    runs = executor.run_region(
        executor.runtimes.evaluators[0], region, [feeds] * min(_DRAWS // first[0].size + 1, _MOST_RUNS)
    )
    arrays = [outputs[0].ravel() for outputs in runs.results if isinstance(outputs, list)]
    return np.sort(np.concatenate(arrays).astype(np.float64)) if arrays else None

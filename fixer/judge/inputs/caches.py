"""Fills the cache of a decoder with what the model itself writes there.

Noise in a cache takes a model far from anything that it computes in use, where it amplifies every rounding.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...graph.dtypes import Array
from ...running.samples import Sample


def written_by_the_model(empty: Sample, outputs: Sequence[Any]) -> dict[str, Array]:
    """For each input that is empty in this sample, the output that has grown from it. Those are the last ones."""
    caches = {name: each for name, each in empty.feeds.items() if _is_float(each) and each.shape.count(0) == 1}
    grown = [each for each in outputs if any(_has_grown(each, cache) for cache in caches.values())][-len(caches) :]
    are_paired = len(grown) == len(caches) and all(map(_has_grown, grown, caches.values()))
    return dict(zip(caches, grown)) if are_paired else {}


def with_caches(samples: Sequence[Sample], caches: Mapping[str, Array]) -> Iterator[Sample]:
    """A sample that differed from an earlier one only in its caches is left out."""
    seen: set[tuple[int, ...]] = set()
    for sample in samples:
        others = tuple(id(array) for name, array in sample.feeds.items() if name not in caches)
        if sample.given or sample.is_empty:
            yield sample
        elif others not in seen or not others:
            filled = {name: _repeated(cache, sample.feeds[name].shape) for name, cache in caches.items()}
            large = tuple(name for name in sample.large_inputs if name not in caches)
            yield dataclasses.replace(sample, feeds=sample.feeds | filled, large_inputs=large)
        seen.add(others)


def _is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f"


def _has_grown(output: Any, cache: Array) -> bool:
    if not _is_float(output) or output.ndim != cache.ndim or not output.size or not np.isfinite(output).all():
        return False
    return all(size in (0, grown) for size, grown in zip(cache.shape, output.shape))


def _repeated(array: Array, shape: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(array[np.ix_(*(np.arange(size) % own for size, own in zip(shape, array.shape)))])

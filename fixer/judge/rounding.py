"""What rounding does to a baseline: how far it is from the same nodes in double, and whether it is chaotic."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import Fact
from ..graph.region import Region, integer_attribute
from ..inference import extremes
from ..running.samples import Sample, Values
from ..running.sides import Arrays, Side
from ..running.simulation import Simulation
from ..running.widened import in_double, wide_name
from ..runtimes.runtime import Feeds
from ..sizes import algebra
from .columns import widened
from .elements import is_numeric

_TRIES = 3
_LAST_BITS = {2: 2.0**-10, 4: 2.0**-21, 8: 2.0**-50}
_ASIDE = 1e-3
# What another runtime may make of a number that does not fit.
_OTHER_CASTS = (0, 1, -(1 << 30), 1 << 30)
# onnx.reference computes in numpy, and some operators in plain Python.
_REFERENCE_NODES, _REFERENCE_BYTES, _REFERENCE_SECONDS = 1500, 1 << 26, 5.0
_REFERENCE_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Exact:
    """One output in higher precision."""

    values: Array
    error: Array
    """How far each element is from it in the baseline's own precision, at the worst of a few roundings."""


class Rounding:
    """Each run is made when it is first needed."""

    def __init__(self, side: Side, sample: Sample) -> None:
        self._side, self._sample = side, sample
        self._names = [name for name in side.outputs if name]

    @classmethod
    def of(cls, side: Side, sample: Sample) -> Rounding:
        found: Rounding = side.memory.setdefault((cls, sample), cls(side, sample))
        return found

    @cached_property
    def nudged(self) -> list[Arrays]:
        """The outputs on one input, and on others that differ from it in their last bits. Empty if none does."""
        feeds: Feeds = self._sample.feeds
        if self._sample.values in (Values.TIES, Values.LANDMARKS):
            # These sit on the model's own thresholds, where a jump is no chaos.
            feeds = _nudged(feeds, 0, _ASIDE)
        others = [_nudged(feeds, seed) for seed in range(1, _TRIES + 1)]
        if all(
            np.array_equal(array, others[0][name]) for name, array in feeds.items() if isinstance(array, np.ndarray)
        ):
            return []
        first, *found = self._side.values(self._names, [feeds, *others])
        return [first, *filter(None, found)] if first else []

    @cached_property
    def with_fewer_digits(self) -> Arrays:
        """The outputs where each value keeps as many digits as in float16, at any magnitude."""
        side = self._side
        simulation = Simulation(side.runtime, side.region, unbounded=side.region.facts)
        return dataclasses.replace(side, runtime=simulation).values(self._names, [self._sample.feeds])[0] or {}

    @cached_property
    def exact(self) -> dict[str, Exact]:
        """One evaluator computes in both precisions, so that its own reading of an operator excuses nothing."""
        side = self._side
        region = side.region.part(self._names)
        wide = None if side.rest else in_double(region)
        if wide is None:
            return {}
        feeds = [self._sample.feeds, *(_nudged(self._sample.feeds, seed) for seed in range(1, _TRIES))]
        for evaluator, request in self._evaluators():
            exact = evaluator.with_region(wide).values(wide.outputs, feeds, **request)
            own = evaluator.values(self._names, feeds, **request) if exact[0] else [None]
            if own[0]:
                pairs = [(a, b) for a, b in zip(own, exact) if a and b]
                found = {n: _exact([(a[n], b[wide_name(region, n)]) for a, b in pairs]) for n in self._names}
                return {name: each for name, each in found.items() if each is not None}
        return {}

    def _evaluators(self) -> list[tuple[Side, dict[str, Any]]]:
        side, executor = self._side, self._side.executor
        found: list[tuple[Side, dict[str, Any]]] = [(side, {})]
        is_small = len(side.region.nodes) <= _REFERENCE_NODES and executor.stored.size <= _REFERENCE_BYTES
        is_small &= _elements(side.region, self._sample) <= _REFERENCE_ELEMENTS
        if is_small and side.runtime is not executor.runtimes.reference:
            budget = dataclasses.replace(executor.budget, run_seconds=_REFERENCE_SECONDS)
            found.append((dataclasses.replace(side, runtime=executor.runtimes.reference), {"budget": budget}))
        return found

    def undefined(self, output: str, wanted: Any) -> Array:
        """Where the output follows a Cast of a number that its integer type cannot hold. A Where may discard one."""
        side, feeds = self._side, self._sample.feeds
        casts = [
            node
            for node in side.region.part([output]).nodes
            if node.op_type == "Cast" and side.region.fact(node.input[0]).dtype in (*dtypes.FLOATS, dtypes.INT64)
            if integer_attribute(node, "to", 0) in dtypes.INTEGERS
        ]
        (found,) = side.values([name for node in casts for name in (node.input[0], node.output[0])], [feeds])
        misfits = {
            node.output[0]: (found[node.output[0]], where)
            for node in casts
            if found and (where := _misfits(found[node.input[0]], found[node.output[0]].dtype)).any()
        }
        if not misfits:
            return np.zeros((), bool)
        region = dataclasses.replace(
            side.region,
            nodes=[node for node in side.region.nodes if misfits.keys().isdisjoint(node.output)],
            facts={**side.region.facts, **{name: _fact(array) for name, (array, _) in misfits.items()}},
        )
        others = [{name: _filled(*each, number) for name, each in misfits.items()} for number in _OTHER_CASTS]
        follows = np.zeros(np.shape(wanted), bool)
        for run in side.with_region(region).values([output], [{**feeds, **other} for other in others]):
            if run is None or not is_numeric(run[output], wanted):
                return np.ones((), bool)
            follows |= ~np.isclose(widened(run[output]), widened(wanted), 1e-6, 0, equal_nan=True)
        return follows


def _elements(region: Region, sample: Sample) -> int:
    shapes = (region.fact(name).shape or () for node in region.nodes for name in node.output)
    return sum(math.prod(algebra.evaluate(dim, sample.sizes) or 1 for dim in shape) for shape in shapes)


def _misfits(numbers: Array, dtype: Any) -> Array:
    """An integer wraps around, but the end of int64 only stands for "the largest" or "the lowest"."""
    if numbers.dtype.kind == "i":
        return np.asarray(extremes.is_at_an_end(numbers) & (numbers.dtype != dtype))
    limits, wide = np.iinfo(dtype), widened(numbers)
    return np.asarray(~((wide > limits.min - 1.0) & (wide < limits.max + 1.0)))


def _filled(array: Array, where: Array, number: int) -> Array:
    limits = np.iinfo(array.dtype)
    return np.where(where, np.asarray(min(max(number, limits.min), limits.max), array.dtype), array)


def _fact(array: Array) -> Fact:
    return Fact(np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _nudged(feeds: Feeds, seed: int, share: float | None = None) -> Feeds:
    random = np.random.default_rng(seed)

    def nudged(array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or array.itemsize not in _LAST_BITS:
            return array
        with np.errstate(all="ignore"):
            factors = 1 + (share or _LAST_BITS[array.itemsize]) * random.standard_normal(array.shape)
            return np.asarray(array * factors, array.dtype)

    return {name: nudged(array) for name, array in feeds.items()}


def _exact(runs: Sequence[tuple[Any, Any]]) -> Exact | None:
    """Each run is a pair: in the baseline's own precision, and in double."""
    first = runs[0][1]
    if not is_numeric(*runs[0]) or not first.size:
        return None
    pairs = [
        (widened(own), widened(exact)) for own, exact in runs if is_numeric(own, first) and is_numeric(exact, first)
    ]
    with np.errstate(all="ignore"):
        gaps = [np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b)) for a, b in pairs]
        error = np.nan_to_num(np.max(gaps, axis=0), nan=np.inf, posinf=np.inf)
    typical = float(np.median(error)) if first.dtype.kind == "f" else 0.0
    return Exact(first, np.asarray(np.maximum(error, typical if np.isfinite(typical) else 0)))

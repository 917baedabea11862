"""Judges a result by its task: the metrics of `--metric`, on the positions that count."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import UsageError
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import RANDOM
from ..graph.view import Value
from ..metrics import Bound
from ..results import Measurement
from ..running.candidate import Candidate, fed_values
from ..running.samples import Sample
from ..running.sides import Side
from ..runtimes.runtime import Feeds
from ..runtimes.worker import RunError
from ..text import unknown_name
from . import lineage, masks
from .elements import is_numeric
from .scores import Scores

_IMAGE_RANK = 4


@dataclass(frozen=True, eq=False)
class Pair:
    """What the result gave on one sample, and what it should give, in the order of its outputs."""

    sample: Sample
    got: Sequence[Any]
    wanted: Sequence[Any]
    rows: Sequence[int] | None = None
    """Those that count, if not all."""
    title: str = ""
    """Of what gave `wanted`."""
    baseline: Side | None = None
    error: RunError | None = None
    """Why the result gave nothing."""


def bounds_by_output(candidate: Candidate) -> dict[Value, list[Bound]]:
    """A bound that names an output replaces the same metric for all."""
    named = {value.name: value for value in candidate.outputs}
    found: dict[Value, dict[str, Bound]] = {}
    for bound in sorted(candidate.options.metrics, key=lambda bound: bool(bound.output)):
        if bound.output and bound.output not in named:
            raise UsageError(f"{unknown_name('output', bound.output, named)} (the model has {', '.join(named)})")
        suited = [v for v in ([named[bound.output]] if bound.output else named.values()) if _suits(candidate, bound, v)]
        if bound.name == "top1":
            # Beside scores, a tensor of four axes is a cache or a feature map, and keeps its tolerance.
            found_scores = lineage.of_result(candidate)
            suited = [v for v in suited if v.fact.rank != _IMAGE_RANK or found_scores[v.name].is_probability] or suited
        if not suited:
            raise UsageError(f"{bound.name} does not suit {repr(bound.output) if bound.output else 'any output'}")
        for value in suited:
            found.setdefault(value, {})[bound.name] = bound
    return {value: list(bounds.values()) for value, bounds in found.items()}


def require_suited_metrics(candidate: Candidate) -> None:
    """Raises UsageError before any long work is done."""
    bounds_by_output(candidate)


def _suits(candidate: Candidate, bound: Bound, output: Value) -> bool:
    fact = output.fact
    if fact.kind != "tensor" or fact.dtype == dtypes.STRING:
        return False
    if fact.dtype not in dtypes.FLOATS:
        return bound.name == "top1" or bool(bound.output)
    return (
        bound.name != "top1"
        or fact.shape is None
        or fact.shape[_class_axis(candidate, output, len(fact.shape)) :][:1] not in ((), (1,))
    )


def _class_axis(candidate: Candidate, output: Value, rank: int) -> int:
    """Where the graph does not tell, the channels of an image, or else the last."""
    axis = lineage.of_result(candidate)[output.name].class_axis
    if axis is not None and axis < rank:
        return axis
    return 1 if rank == _IMAGE_RANK else max(rank - 1, 0)


def row_count(candidate: Candidate, feeds: Feeds) -> int:
    """The size of the first axis, where the inputs and an output share it. Otherwise all is one row."""
    arrays = (feeds.get(value.name) for value in fed_values(candidate.outcome))
    sizes = {array.shape[0] for array in arrays if isinstance(array, np.ndarray) and array.ndim > 1}
    return sizes.pop() if len(sizes) == 1 else 1


def scored(candidate: Candidate, pairs: Sequence[Pair]) -> dict[Value, Scores]:
    """For the outputs that have a bound, and those that may be scores."""
    bounded, found = bounds_by_output(candidate), dict[Value, Scores]()
    for pair in pairs:
        for output, got, wanted in zip(candidate.outputs, pair.got, pair.wanted):
            if not is_numeric(got, wanted) or (output.fact.marks & RANDOM):
                continue
            may_be_scores = wanted.ndim == 2 and wanted.dtype.kind == "f" and wanted.shape[1] > 1
            has_classes = may_be_scores or any(bound.name == "top1" for bound in bounded.get(output, ()))
            for row in _rows(candidate, pair, output, got, wanted) if may_be_scores or output in bounded else ():
                found.setdefault(output, Scores()).add_row(*row, has_classes=has_classes and row[1].shape[1] > 1)
    return {output: scores for output, scores in found.items() if scores.cosines}


def _rows(candidate: Candidate, pair: Pair, output: Value, got: Array, wanted: Array) -> Iterator[tuple[Array, Array]]:
    """Each as `[positions, classes]`."""
    padding = masks.left_out(candidate, pair.sample.feeds, output, wanted)
    arrays = [got, wanted, np.broadcast_to(False if padding is None else padding, wanted.shape)]
    if wanted.ndim > 1 and wanted.dtype.kind not in "biu":
        arrays = [np.moveaxis(array, _class_axis(candidate, output, wanted.ndim), -1) for array in arrays]
    count = row_count(candidate, pair.sample.feeds)
    has_rows = arrays[1].shape[:1] == (count,)
    for row in (range(count) if pair.rows is None else pair.rows) if has_rows else [slice(None)]:
        a, b, is_padding = (np.atleast_2d(array[row] if wanted.ndim else array) for array in arrays)
        a, b, is_padding = (array.reshape(math.prod(b.shape[:-1]), b.shape[-1]) for array in (a, b, is_padding))
        # Where the positions are the last axis, as in the scores for the start of an answer, they are the classes.
        kept = np.ix_(~is_padding.all(1), ~is_padding.all(0)) if is_padding.any() else ...
        yield a[kept], b[kept]


def to_measure(pairs: Sequence[Pair]) -> list[Pair]:
    """Those of the user's inputs, or else of the usual ones."""
    return [pair for pair in pairs if pair.sample.given] or [pair for pair in pairs if pair.sample.is_usual]


def measured(candidate: Candidate, subject: str, baseline: str, pairs: Sequence[Pair]) -> list[Measurement]:
    bounded, found = bounds_by_output(candidate), []
    for output, scores in scored(candidate, pairs).items():
        bounds: dict[str, Bound | None] = {bound.name: bound for bound in bounded.get(output, ())}
        if scores.margins and output.fact.rank in (2, None):
            bounds.setdefault("top1", None)
        for metric, bound in bounds.items():
            value, worst = scores.value(metric), scores.worst(metric)
            found.append(
                Measurement(
                    subject,
                    baseline,
                    output.name,
                    metric,
                    _finite(value),
                    _finite(worst),
                    samples=scores.positions if metric == "top1" else len(scores.cosines),
                    given=pairs[0].sample.given,
                    bound=bound.bound if bound else None,
                    holds=bound is None or bound.holds_at(value),
                )
            )
    return found


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None

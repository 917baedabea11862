"""Runs mixes on the samples that the search may see, and says how far each is from the bounds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ...files.protos import byte_size, tensors
from ...judge import tasks
from ...judge.scores import Scores
from ...judge.tasks import Pair
from ...metrics import Bound
from ...running.candidate import Candidate
from ...runtimes.runtime import Feeds
from . import traces
from .traces import Step

_STANDARD_ERRORS = 2
_SPARE = 1.05
_NEAR_TIES = 0.25
_BROKEN = 1e12


@dataclass(frozen=True)
class Trial:
    scores: list[tuple[Bound, Scores]]
    """Empty where it did not run."""
    bytes: int = 0
    seconds: float = 0.0
    steps: Sequence[Step] = ()
    """What the runtime did in the run that was traced."""
    optimism: float = 1.0
    """By how much larger its error will be on other samples, as it was fitted to these."""

    @property
    def holds(self) -> bool:
        return bool(self.scores) and all(bound.holds_at(scores.value(bound.name)) for bound, scores in self.scores)

    @property
    def excess(self) -> float:
        """The error that other samples may show, as a multiple of what the bounds allow."""
        return max((self.optimism * _excess(bound, scores) for bound, scores in self.scores), default=_BROKEN)

    def meets(self, aim: float) -> bool:
        return self.holds and self.excess <= aim

    @property
    def urgencies(self) -> list[float]:
        """For each bound, 1 if it is missed, and less the more room it has."""
        return [min(_excess(bound, scores), 1.0) for bound, scores in self.scores]

    @property
    def furthest(self) -> tuple[Bound, float]:
        """The bound that decides, with its metric's value."""
        bound, scores = max(self.scores, key=lambda pair: _excess(*pair))
        return bound, scores.value(bound.name)

    @property
    def losses(self) -> list[float]:
        """For each bound, a smooth measure of its metric to which the sites add about independently."""
        return [min(_loss(bound, scores), _BROKEN) for bound, scores in self.scores]


def _loss(bound: Bound, scores: Scores) -> float:
    if bound.name == "top1" and scores.margins:
        return float(np.concatenate(scores.margin_noise).mean())
    if bound.name == "relative":
        return float(np.square(scores.relative_errors).mean())
    return max(1 - scores.value(bound.name), 0)


def _excess(bound: Bound, scores: Scores) -> float:
    allowed = bound.bound if bound.is_error else 1 - bound.bound
    if bound.name == "top1":
        # Half a changed class is as near to none as this many samples can show.
        error, allowed = _likely_changes(scores), max(allowed, 0.5 / max(scores.positions, 1))
    else:
        errors = np.array(scores.relative_errors) if bound.is_error else 1 - np.array(scores.cosines)
        if not np.isfinite(errors).all():
            return _BROKEN
        # The means of both parts of the samples stray.
        error = _SPARE * errors.mean() + _STANDARD_ERRORS * errors.std() * math.sqrt(2 / len(errors))
    return min(float(error) / max(allowed, 1e-12), _BROKEN)


def _likely_changes(scores: Scores) -> float:
    """A few samples may keep their classes by luck, so the noise is also held against the closest decisions."""
    share = 1 - scores.value("top1")
    if scores.margins:
        margins, noise = np.concatenate(scores.margins), np.concatenate(scores.margin_noise)
        close = float(np.quantile(np.nan_to_num(margins), _NEAR_TIES))
        spread = math.sqrt(noise[~(margins > close)].mean())
        share = max(share, min(_NEAR_TIES * spread / (math.sqrt(2 * math.pi) * max(close, 1e-12)), 1.0))
    return share + math.sqrt(2 * share / max(scores.positions, 1))


def run(
    candidate: Candidate, model: onnx.ModelProto, pairs: Sequence[Pair], *, optimize: bool, traced: Feeds | None = None
) -> Trial:
    """Of `pairs`, only the samples, the rows and what is wanted are read. One more run is `traced`, and all timed."""
    runtime, executor = candidate.own_runs.runtime, candidate.executor
    feeds = [pair.sample.feeds for pair in pairs]
    steps, runs = list[Step](), None
    if traced is not None:
        steps, runs = traces.traced(executor, runtime, model, traced, feeds, optimize=optimize)
    if runs is None:
        runs = executor.run_model(runtime, model, feeds, optimize=optimize, in_exact_form=True, timed=bool(traced))
    if runs.ran < len(pairs):
        return Trial([])
    ran = [Pair(pair.sample, runs.outputs(index) or (), pair.wanted, pair.rows) for index, pair in enumerate(pairs)]
    found, bounds = tasks.scored(candidate, ran), tasks.bounds_by_output(candidate)
    scores = [(bound, each) for output, each in found.items() for bound in bounds.get(output, ())]
    return Trial(scores, sum(_sizes(candidate, model)), sum(runs.seconds.values()) / len(pairs), steps)


def _sizes(candidate: Candidate, model: onnx.ModelProto) -> Iterator[int]:
    yield model.ByteSize()
    yield from (byte_size(tensor) or 0 for tensor in tensors(model) if candidate.executor.stored.is_elsewhere(tensor))

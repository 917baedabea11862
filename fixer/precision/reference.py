"""The model of `--against`, and what it gives on the inputs of another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import UsageError
from ..files import stored as storage
from ..files.staging import staged
from ..files.stored import Source
from ..graph import dtypes
from ..graph.build import build
from ..options import Options
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Feeds
from ..runtimes.worker import RunError
from ..verify import inputs, tasks
from ..verify.candidate import Candidate
from ..verify.compare import ANY
from ..verify.executor import Executor
from ..verify.inputs import Sample
from ..verify.scores import with_masks_of
from ..verify.tasks import Pair


@contextlib.contextmanager
def opened(source: Source | None, runtimes: Runtimes, progress: Callable[[str], None]) -> Iterator[Reference | None]:
    """With the repairs that it needs to run."""
    if source is None:
        yield None
        return
    stored, options = storage.load(source), Options(verify="static")
    with staged(stored, None) as stage:
        rewriter = Rewriter(build(stored.proto, stored.filled), options, runtimes)
        outcome = rewriter.mend([rule for rule in registry.chosen(options) if not rule.is_workaround])
        executor = Executor(stored, stage, runtimes, progress)
        yield Reference(Candidate.of_original(options, executor, outcome).after_repairs(outcome))


class Reference:
    def __init__(self, model: Candidate) -> None:
        self.model, self.label = model, model.executor.stored.label
        self.error: RunError | None = None
        """Why it did not run on one of the samples."""
        self._outputs: dict[Sample, list[Any] | None] = {}

    def feeds(self, feeds: Feeds) -> Feeds:
        """Under its names, and in its types."""
        theirs, names, found = inputs.fed_values(self.model.outcome), list(feeds), {}
        for value, place in zip(theirs, _paired([value.name for value in theirs], names, "inputs", "the model")):
            if place is None:
                raise UsageError(f"{self.label} has the input {value.name!r}, which the model lacks")
            array, dtype = feeds[names[place]], value.fact.dtype
            found[value.name] = dtypes.converted(array, dtype) if dtype in dtypes.NUMBERS else array
        return found

    def outputs(self, candidate: Candidate, samples: Sequence[Sample]) -> list[list[Any] | None]:
        """For each sample, in the order of the candidate's outputs. None where it does not run."""
        theirs = [value.name for value in self.model.outputs]
        places = _paired([value.name for value in candidate.outputs], theirs, "outputs", self.label)
        if missing := [sample for sample in samples if sample not in self._outputs]:
            feeds = [self.feeds(sample.feeds) for sample in missing]
            runs = self.model.run_feeds(candidate.own_runs.runtime, self.model.result, feeds)
            self._outputs |= {sample: runs.outputs(index) for index, sample in enumerate(missing)}
            self.error = self.error or runs.error(0)
        return [
            found and tasks.without_random(candidate, [ANY if place is None else found[place] for place in places])
            for found in map(self._outputs.get, samples)
        ]

    def pairs(self, candidate: Candidate) -> list[Pair]:
        """What both give on the user's inputs, or else on the usual ones."""
        results = zip(candidate.samples, candidate.own_runs.results)
        ran = {sample: result for sample, result in results if sample.is_usual and isinstance(result, list)}
        chosen = [sample for sample in ran if sample.given] or list(ran)
        return [
            Pair(
                sample,
                [with_masks_of(a, b) if tasks.is_numeric(a, b) else a for a, b in zip(ran[sample], wanted)],
                wanted,
            )
            for sample, wanted in zip(chosen, self.outputs(candidate, chosen))
            if wanted is not None
        ]


def _paired(own: Sequence[str], others: Sequence[str], kind: str, label: str) -> list[int | None]:
    """For each of `own`, its place among `others`: by name, or by order where no name is shared."""
    if not set(own).isdisjoint(others) or not own:
        return [others.index(name) if name in others else None for name in own]
    if len(own) != len(others):
        raise UsageError(f"{label} has the {kind} {', '.join(others) or 'none'}, and the model has {', '.join(own)}")
    return list(range(len(own)))

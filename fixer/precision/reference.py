"""The model of `--against`, and what it gives on the inputs of another."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import UsageError
from ..graph import dtypes
from ..graph.facts import RANDOM
from ..judge import lineage
from ..judge.elements import ANY
from ..judge.lineage import Lineages
from ..judge.tasks import Pair
from ..running.candidate import Candidate, fed_values
from ..running.samples import Sample
from ..running.sides import Side
from ..runtimes.runtime import Feeds
from ..runtimes.worker import RunError
from ..sizes import algebra


class Reference:
    def __init__(self, model: Candidate) -> None:
        stored = model.executor.stored
        self.model, self.label = model, stored.label if stored.path else "the reference"
        self.errors: dict[Sample, RunError] = {}
        self._outputs: dict[Sample, dict[str, Any] | None] = {}

    def feeds(self, feeds: Feeds) -> Feeds:
        """Under its names, and in its types."""
        theirs, names, found = fed_values(self.model.outcome), list(feeds), {}
        for value, place in zip(theirs, _paired([value.name for value in theirs], names, "inputs", "the model")):
            if place is None:
                raise UsageError(f"the reference has the input {value.name!r}, which the model lacks")
            array, dtype = feeds[names[place]], value.fact.dtype
            found[value.name] = dtypes.converted(array, dtype) if dtype in dtypes.NUMBERS else array
        return found

    def _output_names(self, candidate: Candidate) -> list[str]:
        """Its own for each of the candidate's outputs, or "" where it has none."""
        theirs = [value.name for value in self.model.outputs]
        own = [value.name for value in candidate.outputs]
        # Where no name tells, the first ones are the same, as an export leaves out the hidden states that follow.
        count = min(len(own), len(theirs)) if set(own).isdisjoint(theirs) else None
        places = _paired(own[:count], theirs[:count], "outputs", self.label)
        places += [None] * (len(own) - len(places))
        return ["" if place is None else theirs[place] for place in places]

    def unpaired_outputs(self, candidate: Candidate) -> Iterator[str]:
        """A sentence for each."""
        names = self._output_names(candidate)
        for value in (value for value, name in zip(candidate.outputs, names) if not name):
            yield f"the output {value.name!r} was not compared, as the reference has none for it"
        for value in (value for value in self.model.outputs if value.name not in names):
            yield f"the model lacks the reference's output {value.name!r}"

    def fixed_sizes(self, candidate: Candidate) -> dict[str, int]:
        """Those of the candidate's dynamic dimensions that are numbers here."""
        own, theirs = fed_values(candidate.outcome), fed_values(self.model.outcome)
        places = _paired([value.name for value in theirs], [value.name for value in own], "inputs", "the model")
        shapes = (
            (own[place].fact.shape, value.fact.shape) for value, place in zip(theirs, places) if place is not None
        )
        pairs = (pair for ours, others in shapes for pair in zip(ours or (), others or ()))
        return {str(dim): size for dim, size in pairs if isinstance(size, int) and algebra.symbols_in(dim) == {dim}}

    def lineages(self, candidate: Candidate) -> Lineages:
        """By the candidate's names."""
        own = lineage.of_result(self.model)
        random = {value.name for value in self.model.outputs if value.fact.marks & RANDOM}
        pairs = zip(candidate.outputs, self._output_names(candidate))
        return {value.name: dataclasses.replace(own[name], is_random=name in random) for value, name in pairs if name}

    def pairs(self, candidate: Candidate, samples: Sequence[Sample]) -> list[Pair]:
        """What it gives on those that it runs on, in the order of the candidate's outputs."""
        runtime, names = candidate.evaluator, self._output_names(candidate)
        if missing := [sample for sample in samples if sample not in self._outputs]:
            runs = self.model.run_feeds(runtime, self.model.result, [self.feeds(sample.feeds) for sample in missing])
            own = [value.name for value in self.model.outputs]
            for index, sample in enumerate(missing):
                self._outputs[sample] = None if (found := runs.outputs(index)) is None else dict(zip(own, found))
                self.errors |= {sample: error} if (error := runs.error(index)) else {}
        inputs = [value.name for value in fed_values(candidate.outcome)]

        def own_feeds(feeds: Feeds) -> Feeds:
            return self.feeds({name: feeds[name] for name in inputs})

        side = Side(self.model.executor, runtime, self.model.region, own_feeds=own_feeds, output_names=names)
        return [
            Pair(sample, (), [outputs.get(name, ANY) for name in names], title=self.label, baseline=side)
            for sample in samples
            if (outputs := self._outputs[sample]) is not None
        ]


def _paired(own: Sequence[str], others: Sequence[str], kind: str, label: str) -> list[int | None]:
    """For each of `own`, its place among `others`: by name, and the rest by order if both have as many left."""
    places = {name: place for place, name in enumerate(others)}
    own_rest, other_rest = [name for name in own if name not in places], [name for name in others if name not in own]
    if len(own_rest) == len(other_rest):
        places |= {name: others.index(other) for name, other in zip(own_rest, other_rest)}
    elif own and len(own_rest) == len(own):
        raise UsageError(f"{label} has the {kind} {', '.join(others) or 'none'}, and the model has {', '.join(own)}")
    return [places.get(name) for name in own]

"""How large each value gets on the inputs that a float16 device must take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...graph.facts import Range
from ...graph.view import Scope, Value
from ...running import magnitudes
from ...running.branches import as_taken
from ...running.candidate import Candidate
from ...running.samples import Sample
from ...running.simulation import LARGEST


@dataclass(frozen=True)
class Measured:
    """`spans` has the ends of each value for each of `samples`, also in the branches that it takes."""

    samples: Sequence[Sample]
    spans: Sequence[dict[Value, Range]]
    outputs: Sequence[Value]

    @classmethod
    def of(cls, candidate: Candidate) -> Measured:
        memory, key = candidate.executor.memory(candidate.result), (cls, candidate)
        if key not in memory:
            memory[key] = cls._by_runs(candidate)
        measured: Measured = memory[key]
        return measured

    @classmethod
    def _by_runs(cls, candidate: Candidate) -> Measured:
        candidate.executor.progress("measuring the range of each value")
        samples = [sample for sample in candidate.samples if not sample.large_inputs and not sample.is_empty]
        found = []
        for group in ([sample] for sample in samples) if "If" in candidate.model.operators else [samples]:
            region, values = as_taken(candidate, group[0].feeds)
            for spans in magnitudes.spans(candidate.executor, region, [sample.feeds for sample in group]):
                found.append({values[name]: span for name, span in spans.items()})
        return cls(samples, found, candidate.outputs)

    def seen(self, value: Value) -> list[Range]:
        return [spans[value] for spans in self.spans if value in spans]

    def peak(self, value: Value) -> float:
        return max((span.magnitude for span in self.seen(value)), default=0.0)

    @property
    def has_a_large_output(self) -> bool:
        """No factor helps then, as the device must hand out the true value. A mask may be cut off."""
        return any(span.high > LARGEST for value in self.outputs for span in self.seen(value))


def with_branches(scope: Scope) -> Iterator[Scope]:
    yield scope
    for body in (body for node in scope if node.is_op("If") for body in node.bodies):
        yield from with_branches(body)

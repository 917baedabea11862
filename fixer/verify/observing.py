"""Gives the rules that need runs their turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from .. import limits
from ..graph.region import Region
from ..graph.view import Model, Value
from ..judge.evidence import Evidence, of_finding
from ..rewriter.context import Context
from ..rewriter.mend import Rewriter
from ..rewriter.repairs import guarded
from ..rewriter.rule import BaseRule, Problem, RunRule
from ..running.candidate import Candidate
from ..running.samples import Sample


class Observations:
    """The engine's `RunContext`. Rules of the engine itself also read the fields here."""

    def __init__(self, candidate: Candidate, reference: Candidate | None, memory: dict[Any, Any]) -> None:
        self.candidate, self.reference = candidate, reference
        self.evidence: list[Evidence] = []
        """What the rule saw besides its problems."""
        self.memory = memory
        """What the rule noted before its last repair."""

    @property
    def model(self) -> Model:
        return self.candidate.model

    @property
    def context(self) -> Context:
        return self.candidate.outcome.context

    @cached_property
    def _outputs(self) -> dict[Sample, list[Any]]:
        runs = self.candidate.own_runs
        results = zip(self.candidate.samples, runs.results)
        return {sample: outputs for sample, outputs in results if sample.must_run and isinstance(outputs, list)}

    @property
    def samples(self) -> Sequence[Sample]:
        return list(self._outputs)

    def values(self, values: Sequence[Value]) -> list[dict[Value, Any]]:
        wanted = list(dict.fromkeys(values))
        return self._evaluated(self.candidate.region.part(value.name for value in wanted), wanted)

    def shapes(self, values: Sequence[Value]) -> list[dict[Value, tuple[int, ...]]]:
        inner = [value for value in dict.fromkeys(values) if not value.exports]
        measured = self._evaluated(self.candidate.region.with_shapes_of([value.name for value in inner]), inner)
        return [
            {value: array.shape for value, array in zip(self.candidate.outputs, outputs) if hasattr(array, "shape")}
            | {value: tuple(shape.tolist()) for value, shape in shapes.items()}
            for outputs, shapes in zip(self._outputs.values(), measured)
        ]

    def _evaluated(self, region: Region, values: Sequence[Value]) -> list[dict[Value, Any]]:
        feeds = [sample.feeds for sample in self.samples]
        found = self.candidate.executor.evaluate(region, feeds) if values else [()] * len(feeds)
        return [dict(zip(values, arrays or ())) for arrays in found]


def apply_run_rules(
    candidate: Candidate, rewriter: Rewriter, rules: Sequence[BaseRule], reference: Candidate | None
) -> tuple[Candidate, list[Evidence]]:
    """`rules` are all that are active. The others sweep the model again after each repair."""
    ledger, evidence = rewriter.ledger, list[Evidence]()
    for rule in (rule for rule in rules if isinstance(rule, RunRule)):
        memory: dict[Any, Any] = {}
        for rounds_left in reversed(range(limits.ROUNDS_OF_RUNS)):
            runs = Observations(candidate, reference, memory)
            problems: list[Problem] = guarded(rule, None, list, guarded(rule, None, rule.observe, runs))
            repairs = len(ledger.repaired)
            for problem in problems:
                if ledger.may_repair(problem) and rounds_left:
                    ledger.apply(rule, problem, None)
                else:
                    left = dataclasses.replace(problem, repair=None) if ledger.may_repair(problem) else problem
                    evidence.append(of_finding(ledger.finding_for(rule, left, None)))
            if repairs == len(ledger.repaired):
                evidence += runs.evidence
                break
            candidate = candidate.after_repairs(rewriter.mend(rules))
    return candidate, evidence

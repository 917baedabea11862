"""What is asked for, and what the phases share besides the candidate."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..files.staging import Staging
from ..files.stored import Source
from ..judge.evidence import Evidence
from ..judge.inputs.given import Arrays
from ..legalize.legalizer import Legalizer, in_order
from ..legalize.workbench import Workbench, baseline_demands
from ..options import Options
from ..precision.reference import Reference
from ..report.result import Result
from ..results import Finding
from ..rewriter.mend import Rewriter
from ..rewriter.rule import BaseRule
from ..running.candidate import Candidate
from ..running.samples import Sample
from ..signature import cutting, shaping
from ..signature.adapting import Adapted
from .position import Position


@dataclass(frozen=True)
class Job:
    source: Source
    options: Options
    destination: Path | None = None
    inputs: Sequence[Arrays] = ()
    expect: Sequence[Arrays] = ()
    progress: Callable[[str], None] = lambda _: None
    checking: bool = False
    against: Source | None = None
    rest: Path | None = None
    export: Path | None = None
    reproducer: Path | None = None
    page: Path | None = None
    """Of the HTML report, which the caller writes."""
    other_inputs: Sequence[Path] = ()
    """Files that the caller reads, and that nothing may replace."""
    before_saving: Callable[[Result], None] = lambda _: None
    """Given the result as it will be. If it raises, nothing is written."""


@dataclass(frozen=True)
class Export:
    target: str
    files: Mapping[Path, Path]
    """From where the target writes each file to where the user gets it. The first is the one that the user named."""


@dataclass
class Work:
    job: Job
    position: Position
    staging: Staging
    rewriter: Rewriter
    rules: Sequence[BaseRule]
    reference: Reference | None = None
    former_names: frozenset[str] = frozenset()
    """Of the inputs and outputs, before any was cut off."""
    adapted: Adapted | None = None
    evidence: tuple[Evidence, ...] = ()
    """Of the phases so far. A phase returns its own, and never adds to this."""
    bench: Workbench | None = None
    held_out: Mapping[Sample, Sequence[int]] = field(default_factory=dict)
    """The rows of the given inputs that the search for precisions has not seen."""
    findings_of_parts: Sequence[Finding] = ()
    export: Export | None = None

    @functools.cached_property
    def repair_rules(self) -> list[BaseRule]:
        """With the rules for `--shape` and `--pin`, and the lowerings that the baseline's runtime needs."""
        options, general = self.job.options, [rule for rule in self.rules if not rule.is_workaround]
        legalizer = Legalizer(options, baseline_demands(options, self.rewriter.runtimes))
        return in_order(
            [
                *general,
                legalizer,
                *shaping.rules_for(self.rewriter.model, options),
                *cutting.rules_for(self.rewriter, options),
            ]
        )

    def findings(self, candidate: Candidate) -> list[Finding]:
        """Those of the rules. Where a demand is not met, the lowerings that were made for it helped nobody."""
        findings = [*candidate.outcome.findings, *self.findings_of_parts]
        if self.bench is None or not self.bench.has_failed:
            return findings
        made, worth_knowing = candidate.outcome.repairs[candidate.repaired.repairs :], self.bench.legalizer.miscomputed
        in_vain = {id(each) for each in made if (each.node, each.operator, each.scope) not in worth_knowing}
        return [finding for finding in findings if id(finding) not in in_vain]

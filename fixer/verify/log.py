"""Collects what verification did, found and could not do."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..graph.view import Node, Value
from ..results import Assurance, Comparison, Divergence, Finding, Measurement, MendingStep, TargetStatus, Verification
from .compare import Mismatch


@dataclass(frozen=True)
class Compared:
    """One run of the result against what it should give."""

    comparison: Comparison
    wrong_output: Value | None = None
    mismatch: Mismatch | None = None
    random_outputs: tuple[Value, ...] = ()
    """Only their shapes and types were compared."""
    has_ties: bool = False
    """It matches but for the order of scores that nearly tie."""


@dataclass
class Log:
    checks: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Limits of what was checked, which `--strict` accepts."""
    failures: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    rejected: dict[int, Finding] = field(default_factory=dict)
    """By the identity of a repair's finding, the refusal that takes its place."""
    checked_rewrites: int = 0
    unchecked_rewrites: int = 0
    whole_model_rewrites: int = 0
    needs: list[str] = field(default_factory=list)
    """What a target or a demand needs of the inputs' values."""
    has_run: bool = False
    says_why_nothing_ran: bool = False
    targets: dict[str, TargetStatus] = field(default_factory=dict)
    divergence: Divergence | None = None
    measurements: list[Measurement] = field(default_factory=list)
    mending: list[MendingStep] = field(default_factory=list)

    def refuse(self, rule: str, message: str, advice: str, node: Node | None = None, *, summary: str = "") -> None:
        place = node.place if node else ()
        self.add_finding(Finding(rule, "refused", message, advice, *place), summary=summary)

    def add_finding(self, finding: Finding, *, summary: str = "") -> None:
        self.findings.append(finding)
        if finding.remains:
            self.failures.append(summary or finding.message)

    def not_run(self, reason: str) -> None:
        self.unchecked.append(reason)
        self.says_why_nothing_ran = True

    def add(self, compared: Compared) -> None:
        self.comparisons.append(compared.comparison)
        baseline = compared.comparison.baseline
        if compared.has_ties:
            self.notes.append(f"{compared.comparison.subject} orders scores that nearly tie otherwise than {baseline}")
        for value in compared.random_outputs:
            self.notes.append(f"{value.name!r} is random, so only its shape and type were compared with {baseline}")

    def add_measurements(self, measurements: Sequence[Measurement]) -> list[Measurement]:
        """Returns those that miss their bounds. The comparisons behind them then do not match."""
        self.measurements += measurements
        missed = [each for each in measurements if not each.holds]
        sides = {(each.subject, each.baseline) for each in missed}
        self.comparisons = [
            dataclasses.replace(each, matches=False) if (each.subject, each.baseline) in sides else each
            for each in self.comparisons
        ]
        return missed

    def merged(self, findings: Iterable[Finding]) -> list[Finding]:
        return [self.rejected.get(id(finding), finding) for finding in findings] + list(dict.fromkeys(self.findings))

    @property
    def assurance(self) -> Assurance:
        if self.comparisons:
            return "compared"
        if not self.has_run:
            return "not run"
        return "checked" if self.checked_rewrites and not self.unchecked_rewrites else "run"

    def closed(self, mode: Literal["static", "run"]) -> Verification:
        checks, unchecked, failures = (
            tuple(dict.fromkeys(texts)) for texts in (self.checks, self.unchecked + self.notes, self.failures)
        )
        counts = self.checked_rewrites, self.unchecked_rewrites
        comparisons, targets = tuple(self.comparisons), tuple(self.targets.values())
        return Verification(
            mode,
            checks,
            comparisons,
            unchecked,
            failures,
            self.assurance,
            *counts,
            targets,
            self.divergence,
            self.whole_model_rewrites,
            tuple(self.measurements),
            tuple(self.mending),
        )

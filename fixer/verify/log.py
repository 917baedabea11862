"""Collects what verification did, found and could not do."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ..results import Comparison, Finding, Verification


@dataclass
class Log:
    checks: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def closed(self, mode: Literal["static", "run"]) -> Verification:
        checks, unchecked, failures = (tuple(dict.fromkeys(x)) for x in (self.checks, self.unchecked, self.failures))
        return Verification(mode, checks, tuple(self.comparisons), unchecked, failures)

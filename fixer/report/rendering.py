"""Turns the evidence into the findings and the verification of a result. The policy says which line is which."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeVar

from ..judge import policy
from ..judge.evidence import Evidence, InputBound, Seen
from ..judge.policy import PASS, REFUSE, WARN, Verdict
from ..results import (
    Assurance,
    Comparison,
    Divergence,
    Excuse,
    Finding,
    Measurement,
    MendingStep,
    TargetStatus,
    Verification,
)

_T = TypeVar("_T")
_STRICT_ADVICE = "pass --inputs, with --verify run and an installed runtime; or leave --strict out"


class Rendering:
    def __init__(self, evidence: Sequence[Evidence], *, strict: bool) -> None:
        self._evidence, self._strict = evidence, strict

    def _with(self, verdict: Verdict) -> list[Evidence]:
        return [each for each in self._evidence if policy.verdict(each.seen, strict=self._strict) is verdict]

    def _details(self, kind: type[_T]) -> tuple[_T, ...]:
        return tuple(each.detail for each in self._evidence if isinstance(each.detail, kind))

    def _count(self, seen: Seen) -> int:
        return sum(each.count for each in self._evidence if each.seen is seen)

    def findings(self, of_rules: Iterable[Finding]) -> tuple[Finding, ...]:
        """A repair that is shown wrong becomes a refusal."""
        wrong = {id(each.detail): each for each in self._evidence if each.seen is Seen.WRONG_REWRITE}
        own = (
            dataclasses.replace(finding, status="refused", message=refusal.text, action=refusal.advice)
            if (refusal := wrong.get(id(finding)))
            else finding
            for finding in of_rules
        )
        return (*own, *dict.fromkeys(self._own_findings()))

    def _own_findings(self) -> Iterator[Finding]:
        for each in (each for each in self._evidence if each.seen is not Seen.WRONG_REWRITE):
            if policy.verdict(each.seen, strict=self._strict) is not REFUSE:
                if each.rule:
                    yield Finding(each.rule, "note", each.text, each.advice, *each.place)
            elif policy.verdict(each.seen) is REFUSE:
                status: Literal["unsafe", "refused"] = "unsafe" if each.caution else "refused"
                yield Finding(each.rule, status, each.text, each.advice, *each.place, each.caution)
            else:
                yield Finding("strict", "refused", each.text, each.advice or _STRICT_ADVICE, *each.place)

    def conditions(self) -> tuple[str, ...]:
        """The tightest bounds on each input. Floats with the same bounds share a condition."""
        by_input: dict[str, list[InputBound]] = {}
        for bound in self._details(InputBound):
            by_input.setdefault(bound.name, []).append(bound)
        whole, faint, floats = [], [], dict[tuple[float, float], list[str]]()
        for name, bounds in by_input.items():
            low, high = max(each.lowest for each in bounds), min(each.magnitude for each in bounds)
            if bounds[0].is_whole:
                whole.append(f"{name} < 2^{int(high).bit_length() - 1}")
            elif math.isfinite(high):
                floats.setdefault((low, high), []).append(name)
            if faintest := max(each.faintest for each in bounds):
                faint.append(f"max |{name}| >= {faintest:g} in each row")
        return (*whole, *(_between(low, high, names) for (low, high), names in floats.items()), *faint)

    def verification(self, mode: Literal["static", "run"]) -> Verification:
        passed = (each for each in self._with(PASS) if each.seen not in policy.EXCUSES)
        comparisons = self._details(Comparison)
        values = sum(comparison.values for comparison in comparisons)
        return Verification(
            mode,
            _texts(each.text for each in passed),
            comparisons,
            _texts(each.text for each in self._with(WARN) if not each.rule),
            _texts(each.summary or each.text for each in self._with(REFUSE)),
            self._assurance(comparisons),
            self._count(Seen.REWRITE_CHECKED),
            self._count(Seen.REWRITE_UNCHECKED),
            tuple({status.name: status for status in self._details(TargetStatus)}.values()),
            next(reversed(self._details(Divergence)), None),
            self._count(Seen.REWRITE_ON_THE_WHOLE),
            self._details(Measurement),
            self._details(MendingStep),
            self._excuses(),
            sum(comparison.compared_values for comparison in comparisons) / values if values else None,
        )

    def _assurance(self, comparisons: Sequence[Comparison]) -> Assurance:
        if any(comparison.compared_values or not comparison.matches for comparison in comparisons):
            return "compared"
        if all(each.seen is not Seen.RAN for each in self._evidence):
            return "not run"
        return "checked" if self._count(Seen.REWRITE_CHECKED) and not self._count(Seen.REWRITE_UNCHECKED) else "run"

    def _excuses(self) -> tuple[Excuse, ...]:
        counts: Counter[Seen] = Counter()
        for each in (each for each in self._evidence if each.seen in policy.EXCUSES):
            counts[each.seen] += each.count
        return tuple(Excuse(seen.name.lower().replace("_", "-"), seen.value, count) for seen, count in counts.items())


def _texts(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, dict.fromkeys(texts)))


def _between(low: float, high: float, names: Sequence[str]) -> str:
    if low == -high:
        return f"{', '.join(f'|{name}|' for name in names)} <= {high:g}"
    return f"{low:g} <= {', '.join(names)} <= {high:g}"

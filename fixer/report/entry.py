"""One file's part of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..judge import policy, wording
from ..results import Finding, Record, Verification
from ..text import counted

Verdict = Literal["sound", "repaired", "repairable", "refused", "error"]


@dataclass(frozen=True)
class Entry:
    """`checking` means that the repairs were only tried."""

    source: str
    result: Record | None
    error: str = ""
    checking: bool = False

    @classmethod
    def failed(cls, path: str, error: Exception, *, checking: bool) -> Entry:
        return cls(path, None, str(error) if path in str(error) else f"{path}: {error}", checking)

    @property
    def verdict(self) -> Verdict:
        if self.result is None:
            return "error"
        if not self.result.ok:
            return "refused"
        return "sound" if self.result.sound else "repairable" if self.checking else "repaired"

    @property
    def exit_code(self) -> int:
        has_passed = self.result is not None and self.result.ok
        return policy.exit_code(
            has_error=self.result is None, has_passed=has_passed, needs_repair=self.verdict == "repairable"
        )

    @property
    def is_applied(self) -> bool:
        return self.verdict == "repaired"

    def status_of(self, finding: Finding) -> str:
        return "repairable" if finding.status == "repaired" and not self.is_applied else finding.status


def place_of(finding: Finding) -> str:
    subject = f"{finding.operator} {finding.node!r}".strip() if finding.node else finding.operator or "the model"
    return f"{subject} in {finding.scope}" if finding.scope else subject


def sentence(finding: Finding) -> str:
    caution = f" Unsafe: {finding.caution}." if finding.caution else ""
    return f"{place_of(finding)}: {finding.message}. {finding.action[:1].upper()}{finding.action[1:]}.{caution}"


def closing(entry: Entry) -> str:
    result = entry.result
    if result is None:
        return entry.error
    repairs = counted(len(result.repairs), "repair")
    if not result.ok:
        faults = sum(finding.remains for finding in result.findings)
        reason = f"{counted(faults, 'fault')} left" if faults else "verification failed"
        return f"Not mended: {reason}." + ("" if entry.checking else " Nothing was written.")
    changes = "".join(f" {change[0].upper()}{change[1:]}." for change in result.interface_changes)
    if entry.checking:
        return f"{repairs} needed: run `fix IN OUT`.{changes}" if result.changed else "Sound."
    verification = result.verification
    if result.changed:
        done = f"Mended with {repairs}; {_assurance(verification)}"
    else:
        done = (
            "No fault found, and unchanged; not run" if verification.assurance == "not run" else "Sound, and unchanged"
        )
    moved = (m for m in verification.measurements if m.metric == "top1" and m.given and m.value != 1)
    changes += "".join(f" {wording.of_changed_classes(each)}" for each in list(moved)[:1])
    written = ", ".join(str(path) for path in (result.destination, *result.exported) if path)
    return f"{done}.{changes}" + (written and f" Wrote {written}.")


def _assurance(verification: Verification) -> str:
    known = ["compared with a baseline"] if verification.assurance == "compared" else []
    if verification.unchecked_rewrites:
        known.append(f"{counted(verification.unchecked_rewrites, 'rewrite')} unchecked")
    if verification.whole_model_rewrites:
        known.append(f"{counted(verification.whole_model_rewrites, 'rewrite')} checked on the whole model only")
    if verification.checked_rewrites and not verification.unchecked_rewrites:
        known.append(f"each {'other ' * bool(verification.whole_model_rewrites)}rewrite checked")
    last = {"not run": ["not run"], "run": ["only run"], "checked": ["run"]}.get(verification.assurance, [])
    return ", ".join(known + last)


def summary(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.verdict for entry in entries)
    words: dict[Verdict, str] = {
        "sound": "sound",
        "repairable": "repairable",
        "refused": "refused",
        "error": "unreadable",
    }
    parts = [f"{counts[verdict]} {word}" for verdict, word in words.items() if verdict in counts]
    return f"Checked {counted(len(entries), 'file')}: {', '.join(parts)}."

"""One file's part of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..results import Finding, Result
from ..text import counted

Verdict = Literal["sound", "repaired", "repairable", "refused", "error"]


@dataclass(frozen=True)
class Entry:
    """`checking` means that the repairs were only tried."""

    source: str
    result: Result | None
    error: str = ""
    checking: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.result is None:
            return "error"
        if not self.result.ok:
            return "refused"
        return "sound" if self.result.sound else "repairable" if self.checking else "repaired"

    @property
    def exit_code(self) -> int:
        return {"error": 2, "refused": 1, "repairable": 1}.get(self.verdict, 0)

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
    if entry.checking:
        return f"{repairs} needed: run `fix IN OUT`." if result.changed else "Sound."
    done = f"Mended with {repairs}" if result.changed else "Sound, and unchanged"
    return f"{done}. Wrote {result.destination}." if result.destination else f"{done}."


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

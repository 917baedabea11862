"""The cells of the table of models against targets: what each says, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..results import Finding, Record, TargetCheck, TargetOutcome, TargetVerdict
from ..text import counted
from .entry import Entry, sentence

Tone = Literal["good", "weak", "due", "bad", "none"]

_SHOWN_CAUSES = 8
_UNCHANGED = "fix would write it unchanged for that target"
_AFTER_FIX = "after fix"
WEAK_WORDS = {
    "only loads": "the target loaded it, and it was not run, so it may still stop or give wrong values",
    "static check only": "it passed the ONNX check and the target's known limits, and no runtime loaded or ran it",
    "not tried": "the runtime is not installed, or lacks a custom operator",
}
"""For cells that show less than a run, with their meanings."""
_MEANINGS = {
    "runs": f"it ran there and passed verification; {_UNCHANGED}",
    "builds": f"the target compiled it, and cannot run it on this machine; {_UNCHANGED}",
    **WEAK_WORDS,
    "fails": "the target rejects it or gives wrong values, and no repair helps",
    "refused": "a fault remains, which fix cannot repair with these flags",
    "unfinished": "a limit ended the check",
}
_PASSED: dict[TargetOutcome, str] = {"runs": "runs", "builds": "builds", "loads": "only loads"}


def target_check(result: Record, name: str, mode: str, *, is_unfinished: bool) -> TargetCheck:
    """From a result for that target alone, or one that is sound for several."""
    verification = result.verification
    status = next((each for each in verification.targets if each.name == name), None)
    verdict: TargetVerdict
    if not result.ok:
        verdict = "unfinished" if is_unfinished else "refused"
        causes = _grouped([each for each in result.findings if each.remains]) or verification.failures
    elif result.changed:
        verdict, causes = "repairable", _grouped(result.repairs)
    else:
        verdict, causes = "sound", verification.checks
    version, outcome = (status.version, status.outcome) if status else ("", "not tried")
    return TargetCheck(name, version, verdict, outcome, mode, causes, verification.unchecked)


def _grouped(findings: Sequence[Finding]) -> tuple[str, ...]:
    """The first finding of each rule."""
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        by_rule.setdefault(finding.rule, []).append(finding)
    causes = [
        f"{rule} at {sentence(first)}" + (f" The same at {counted(len(more), 'more place')}." if more else "")
        for rule, (first, *more) in by_rule.items()
    ]
    if len(causes) > _SHOWN_CAUSES + 1:
        causes[_SHOWN_CAUSES:] = [f"And {', '.join(list(by_rule)[_SHOWN_CAUSES:])}."]
    return tuple(causes)


@dataclass(frozen=True)
class Cell:
    word: str
    tone: Tone
    causes: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        if self.tone != "due":
            return self.word
        return f"{_AFTER_FIX}: {self.word}" if self.word in WEAK_WORDS else f"{self.word} {_AFTER_FIX}"


@dataclass(frozen=True)
class Grid:
    titles: list[str]
    rows: list[list[Cell]]
    """One for each entry."""

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Grid:
        checks = [{each.name: each for each in entry.result.target_checks} if entry.result else {} for entry in entries]
        versions: dict[str, dict[str, None]] = {}
        for check in (check for row in checks for check in row.values()):
            versions.setdefault(check.name, {})[check.version] = None
        titles = [f"{name} {' or '.join(filter(None, found))}".strip() for name, found in versions.items()]
        return cls(titles, [[_cell(entry, row.get(name)) for name in versions] for entry, row in zip(entries, checks)])

    def legend(self) -> Iterator[tuple[str, str]]:
        """The words in its cells, with their meanings."""
        cells = [cell for row in self.rows for cell in row]
        yield from ((word, meaning) for word, meaning in _MEANINGS.items() if any(c.word == word for c in cells))
        if any(cell.tone == "due" for cell in cells):
            yield _AFTER_FIX, "that holds of the model that fix writes, and not of this one"
        if any(cell.tone == "none" for cell in cells):
            yield "-", "the settings do not name that target for this model"


def _cell(entry: Entry, check: TargetCheck | None) -> Cell:
    if entry.result is None:
        return Cell("unreadable", "bad")
    if check is None:
        return Cell("-", "none")
    word: str
    tone: Tone
    if check.verdict in ("refused", "unfinished"):
        word, tone = "fails" if check.outcome == "fails" else check.verdict, "bad"
    else:
        word = "static check only" if check.mode == "static" else _PASSED.get(check.outcome, "not tried")
        if check.mode == "load" and word not in WEAK_WORDS:
            word = "only loads"
        tone = "due" if check.verdict == "repairable" else "weak" if word in WEAK_WORDS else "good"
    return Cell(word, tone, check.causes, check.unchecked)

"""Where the work on a model stands, for the message of an interrupt or of the time limit."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from ..runtimes.runtime import Runtime


class Position:
    def __init__(self, targets: Sequence[Runtime], progress: Callable[[str], None]) -> None:
        self._targets, self._progress = targets, progress
        self._start = self._start_of_step = time.monotonic()
        self._phases: list[str] = []
        """The parts of `--rest` go through phases within a phase."""
        self._step = ""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def report(self, step: str) -> None:
        self._step, self._start_of_step = step, time.monotonic()
        self._progress(step)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """After an exception it stays in the phase, so that a handler can say where that was."""
        self._phases.append(name)
        self._step, self._start_of_step = "", time.monotonic()
        yield
        self._phases.pop()

    def __str__(self) -> str:
        phases = " within ".join(map(repr, reversed(self._phases)))
        where = f"in the phase {phases}" if phases else "between two phases"
        if targets := self._present_targets():
            where += f" for the target{'s' if len(targets) > 1 else ''} {', '.join(targets)}"
        return f"{where} ({self._step})" if self._step else where

    def _present_targets(self) -> list[str]:
        """The one that this step has called last, or else all."""
        latest = max(self._targets, key=lambda runtime: runtime.asked_at, default=None)
        if latest is not None and latest.asked_at >= self._start_of_step:
            return [latest.name]
        return [runtime.name for runtime in self._targets]

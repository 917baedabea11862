"""Writes to the terminal. Every text passes `printable`, so that a model's names cannot steer it."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from ..errors import WriteError
from ..text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from ..report.text import Line


SECONDS_BETWEEN_LINES = 8.0


def _console(*, stderr: bool) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, soft_wrap=True, color_system=None if os.environ.get("NO_COLOR") else "auto")


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Python would fail once more while flushing at exit.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise WriteError(f"cannot write to standard output: {error.strerror}") from error


def show(lines: Iterable[Line], *, stderr: bool = False) -> None:
    stream = sys.stderr if stderr else sys.stdout
    # rich takes a while to import, and has nothing to do where no terminal shows colour.
    console = _console(stderr=stderr) if stream and (stream.isatty() or os.environ.get("FORCE_COLOR")) else None
    with _writing():
        for line in lines:
            pieces = [(printable(text), style) for text, style in line]
            if console is None or console.color_system is None:
                print("".join(text for text, _ in pieces), file=stream)
            else:
                from rich.text import Text

                console.print(Text.assemble(*pieces))


def write(text: str) -> None:
    with _writing():
        print(text)


def flush() -> None:
    with _writing():
        print(end="", flush=True)


def show_error(message: object) -> None:
    with contextlib.suppress(WriteError):
        show([[("error: ", "bold red"), (str(message), "")]], stderr=True)


@contextlib.contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    """The stage and the time so far: one line that changes on a terminal, and a new one now and then in a log."""
    if not (sys.stderr and sys.stderr.isatty()):
        with _logged_progress(subject) as report:
            yield report
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=_console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(printable(subject))
        yield lambda stage: display.update(task, description=printable(f"{subject}: {stage}"), refresh=True)


@contextlib.contextmanager
def _logged_progress(subject: str) -> Iterator[Callable[[str], None]]:
    stages, start, ended = deque(["working"], 1), time.monotonic(), threading.Event()

    def log() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            with contextlib.suppress(WriteError):
                show([[(f"{subject}: {stages[0]} ({time.monotonic() - start:.0f} s)", "")]], stderr=True)

    threading.Thread(target=log, daemon=True).start()
    try:
        yield stages.append
    finally:
        ended.set()

"""Writes to the terminal. Every text passes `printable`, so that a model's names cannot steer it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.text import Text

from ..report.text import Line
from ..text import printable


def _console(*, stderr: bool) -> Console:
    return Console(stderr=stderr, soft_wrap=True, color_system=None if os.environ.get("NO_COLOR") else "auto")


def show(lines: Iterable[Line], *, stderr: bool = False) -> None:
    console = _console(stderr=stderr)
    for line in lines:
        pieces = [(printable(text), style) for text, style in line]
        if console.color_system is None:
            print("".join(text for text, _ in pieces), file=console.file)
        else:
            console.print(Text.assemble(*pieces))


def show_error(message: object) -> None:
    show([[("error: ", "bold red"), (str(message), "")]], stderr=True)


@contextlib.contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    """A line with the stage and the time so far, on a terminal only."""
    console = _console(stderr=True)
    if not console.file.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(printable(subject))
        yield lambda stage: display.update(task, description=printable(f"{subject}: {stage}"), refresh=True)

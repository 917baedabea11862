"""Takes the named files through the pipeline, and reports on them."""

from __future__ import annotations

import argparse
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from .. import pipeline
from ..engine import registry
from ..errors import FixerError, UsageError, WriteError
from ..options import Options
from ..report import diff, html, machine, text
from ..report.entry import Entry, summary
from ..runtimes.worker import Workers
from . import terminal


def run_files(flags: argparse.Namespace, options: Options, output_format: str, workers: Workers) -> int:
    registry.chosen(options)
    report = Path(flags.report) if flags.report else None
    if report is not None and (report.suffix.lower() not in (".html", ".htm") or not report.parent.is_dir()):
        raise UsageError(f"cannot write the report {report}: name an .html file in a folder that exists")
    if flags.check:
        options = dataclasses.replace(options, verify="static", annotate=False)
    entries = []
    for path, error in _found(flags.paths) if flags.check else [(flags.paths[0], "")]:
        entry = Entry(path, None, error, True) if error else _entry(path, flags, options, workers)
        _show(entry, flags, as_text=output_format == "text")
        # A result holds its model open, which a folder of models cannot afford.
        if entry.result is not None and flags.check:
            result = pipeline.released(
                entry.result, hashes=output_format == "json", changes=bool(report) or output_format == "json"
            )
            entry = dataclasses.replace(entry, result=result)
        entries.append(entry)
    if output_format != "text":
        print(machine.WRITERS[output_format](entries))
    elif flags.check:
        terminal.show([[(summary(entries), "bold")]])
    if report is not None:
        try:
            report.write_text(html.page(entries), "utf-8")
        except OSError as error:
            raise WriteError(f"cannot write the report {report}: {error.strerror}") from error
    return max(entry.exit_code for entry in entries)


def _found(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Each file once, with an error where a folder yields none."""
    seen: set[Path] = set()
    for named in paths:
        files: list[str] = [named]
        failures: list[OSError] = []
        if Path(named).is_dir():
            walk = os.walk(named, onerror=failures.append)
            files = sorted(
                str(Path(folder, n)) for folder, _, names in walk for n in names if n.lower().endswith(".onnx")
            )
            if not files and not failures:
                yield named, f"{named} holds no .onnx file"
        yield from ((error.filename, f"cannot read {error.filename}: {error.strerror}") for error in failures)
        for file in files:
            if Path(file).absolute() not in seen:
                seen.add(Path(file).absolute())
                yield file, ""


def _entry(path: str, flags: argparse.Namespace, options: Options, workers: Workers) -> Entry:
    destination = None if flags.check else Path(flags.paths[1])
    try:
        with terminal.progress(path) as progress:
            job = pipeline.Job(path, options, destination, flags.inputs, flags.expect, progress, flags.check)
            return Entry(path, pipeline.run(job, workers), checking=flags.check)
    except FixerError as error:
        return Entry(path, None, str(error) if path in str(error) else f"{path}: {error}", flags.check)


def _show(entry: Entry, flags: argparse.Namespace, *, as_text: bool) -> None:
    if entry.result is None:
        terminal.show_error(entry.error)
        return
    if flags.diff:
        terminal.show(diff.lines(entry.result), stderr=not as_text)
    if as_text and (flags.verbose or entry.result.findings or entry.exit_code or not flags.check):
        terminal.show(text.lines(entry, verbose=flags.verbose, quiet=flags.quiet))

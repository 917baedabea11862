"""Takes the named files through the pipeline, and reports on them."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from .. import pipeline, splitting
from ..errors import FixerError, UsageError, WriteError
from ..options import Options, file_to_write
from ..report import diff, html, machine, text
from ..report.entry import Entry, summary
from ..report.result import Result
from ..rewriter import registry
from ..runtimes.installed import Runtimes
from . import terminal

_FILES_PER_PROCESS = 4


def run_files(flags: argparse.Namespace, options: Options, output_format: str, runtimes: Runtimes) -> int:
    registry.chosen(options)
    report = Path(flags.report) if flags.report else None
    if report is not None and (report.suffix.lower() not in (".html", ".htm") or not os.path.isdir(report.parent)):  # noqa: PTH112
        raise UsageError(f"cannot write the report {report}: name an .html file in a folder that exists")
    if not flags.check:
        return _fix(flags, options, output_format, runtimes)
    entries = []
    for entry in _checked(list(_found(flags.paths)), flags, options, output_format, runtimes):
        _show(entry, flags, as_text=output_format == "text")
        entries.append(entry)
    _report(entries, flags, output_format)
    return max(entry.exit_code for entry in entries)


def _fix(flags: argparse.Namespace, options: Options, output_format: str, runtimes: Runtimes) -> int:
    """The report comes before the model, so that one that cannot be written leaves no model behind."""
    source, entries = flags.paths[0], list[Entry]()
    with contextlib.ExitStack() as spinner:

        def tell(result: Result) -> None:
            spinner.close()
            entries.append(Entry(source, result))
            _write_page(entries, flags)
            _show(entries[0], flags, as_text=output_format == "text")
            _print_for_machines(entries, output_format)
            terminal.flush()

        try:
            job = pipeline.Job(
                source,
                options,
                file_to_write(flags.paths[1]),
                flags.inputs or (),
                flags.expect or (),
                spinner.enter_context(terminal.progress(source)),
                against=flags.against,
                reproducer=Path(flags.reproducer) if flags.reproducer else None,
                before_saving=tell,
            )
            splitting.run(job, flags.rest, runtimes)
        except FixerError as error:
            if entries:
                raise
            spinner.close()
            entries.append(_failed(source, error, checking=False))
            _show(entries[0], flags, as_text=False)
            _report(entries, flags, output_format)
    return entries[0].exit_code


def _failed(path: str, error: FixerError, *, checking: bool) -> Entry:
    return Entry(path, None, str(error) if path in str(error) else f"{path}: {error}", checking)


def _checked(
    found: list[tuple[str, str]], flags: argparse.Namespace, options: Options, output_format: str, runtimes: Runtimes
) -> Iterator[Entry]:
    keeps_changes = bool(flags.report or flags.diff) or output_format == "json"
    check = partial(_check, options, flags.reproducer, output_format == "json", keeps_changes)
    processes = min(os.cpu_count() or 1, len(found) // _FILES_PER_PROCESS)
    with contextlib.ExitStack() as stack:
        if processes > 1:
            runtimes.release_files()
            pool = stack.enter_context(ProcessPoolExecutor(processes))
            stack.callback(pool.shutdown, cancel_futures=True)
            entries = pool.map(partial(check, None), found)
        else:
            entries = map(partial(check, runtimes), found)
        for number, (path, _) in enumerate(found, 1):
            with terminal.progress(f"{number} of {len(found)}: {path}"):
                entry = next(entries)
            yield entry


def _check(
    options: Options,
    reproducer: str | None,
    hashes: bool,
    changes: bool,
    runtimes: Runtimes | None,
    found: tuple[str, str],
) -> Entry:
    path, error = found
    if error:
        return Entry(path, None, error, True)
    job = pipeline.Job(
        path, options, checking=True, reproducer=Path(reproducer, Path(path).stem) if reproducer else None
    )
    try:
        result = pipeline.run(
            job, runtimes or _own_runtimes(tuple(options.pythons.items()), tuple(options.target_options.items()))
        )
    except FixerError as failure:
        return _failed(path, failure, checking=True)
    # A result holds its model open, which a folder of models cannot afford.
    return Entry(path, pipeline.released(result, hashes=hashes, changes=changes), checking=True)


@cache
def _own_runtimes(pythons: tuple[tuple[str, str], ...], target_options: tuple[tuple[str, str], ...]) -> Runtimes:
    """Those of one process of the pool. They end with it."""
    return Runtimes(dict(pythons), dict(target_options))


def _report(entries: list[Entry], flags: argparse.Namespace, output_format: str) -> None:
    _print_for_machines(entries, output_format)
    if output_format == "text" and flags.check:
        terminal.show([*text.target_table(entries), [(summary(entries), "bold")]])
    _write_page(entries, flags)


def _print_for_machines(entries: list[Entry], output_format: str) -> None:
    if output_format != "text":
        terminal.write(machine.WRITERS[output_format](entries))


def _write_page(entries: list[Entry], flags: argparse.Namespace) -> None:
    try:
        if flags.report:
            Path(flags.report).write_text(html.page(entries), "utf-8")
    except OSError as error:
        raise WriteError(f"cannot write the report {flags.report}: {error.strerror}") from error


def _found(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Each file once, with an error where a folder yields none."""
    seen: set[Path] = set()
    for named in paths:
        files: list[str] = [named]
        failures: list[OSError] = []
        if os.path.isdir(named):  # noqa: PTH112  (Path raises on an overlong name)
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


def _show(entry: Entry, flags: argparse.Namespace, *, as_text: bool) -> None:
    if entry.result is None:
        terminal.show_error(entry.error)
        return
    if flags.diff:
        terminal.show(diff.lines(entry.result), stderr=not as_text)
    if as_text and (flags.verbose or entry.result.findings or entry.exit_code or not flags.check):
        terminal.show(text.lines(entry, verbose=flags.verbose, quiet=flags.quiet))

"""Takes the named files through the pipeline, and reports on them."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing.util
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from ..errors import FixerError, UsageError
from ..files.staging import staged
from ..judge import claims
from ..options import Options, file_to_write
from ..pipeline import driver
from ..pipeline.work import Job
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
    # What is wrong with the flags is said once, and not for each file.
    claims.asked_for(options, runtimes, has_expected=False, has_reference=False)
    found, entries = list(_found(flags.paths)), []
    flags.paths = [path for path, _ in found]
    for entry in _checked(found, flags, options, output_format, runtimes):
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
            job = Job(
                source,
                options,
                file_to_write(flags.paths[1]),
                flags.inputs or (),
                flags.expect or (),
                spinner.enter_context(terminal.progress(source)),
                against=flags.against,
                reproducer=Path(flags.reproducer) if flags.reproducer else None,
                rest=file_to_write(flags.rest) if flags.rest else None,
                page=Path(flags.report) if flags.report else None,
                other_inputs=[Path(flags.config)] if flags.config else [],
                before_saving=tell,
            )
            driver.run(job, runtimes)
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
    others = [Path(path) for path, _ in found] if flags.reproducer else []
    check = partial(_check, options, flags.reproducer, others, output_format == "json", keeps_changes)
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
    others: list[Path],
    hashes: bool,
    changes: bool,
    runtimes: Runtimes | None,
    found: tuple[str, str],
) -> Entry:
    path, error = found
    if error:
        return Entry(path, None, error, True)
    job = Job(
        path,
        options,
        checking=True,
        other_inputs=others,
        reproducer=Path(reproducer, Path(path).stem) if reproducer else None,
    )
    try:
        result = driver.run(
            job, runtimes or _own_runtimes(tuple(options.pythons.items()), tuple(options.target_options.items()))
        )
    except FixerError as failure:
        return _failed(path, failure, checking=True)
    # A result holds its model open, which a folder of models cannot afford.
    return Entry(path, driver.released(result, hashes=hashes, changes=changes), checking=True)


@cache
def _own_runtimes(pythons: tuple[tuple[str, str], ...], target_options: tuple[tuple[str, str], ...]) -> Runtimes:
    """Those of one process of the pool. They end with it."""
    runtimes = Runtimes(dict(pythons), dict(target_options))
    # A process of a pool runs no atexit handlers.
    multiprocessing.util.Finalize(None, runtimes.release_files, exitpriority=0)
    return runtimes


def _report(entries: list[Entry], flags: argparse.Namespace, output_format: str) -> None:
    _print_for_machines(entries, output_format)
    if output_format == "text" and flags.check:
        terminal.show([*text.target_table(entries), [(summary(entries), "bold")]])
    _write_page(entries, flags)


def _print_for_machines(entries: list[Entry], output_format: str) -> None:
    if output_format != "text":
        terminal.write(machine.WRITERS[output_format](entries))


def _write_page(entries: list[Entry], flags: argparse.Namespace) -> None:
    """Also where there is no model to write, so it has a staging of its own."""
    if not flags.report:
        return
    with staged(f"the report {flags.report}") as staging:
        for path in filter(
            None, [*flags.paths, flags.against, flags.rest, *(flags.inputs or ()), *(flags.expect or ())]
        ):
            staging.protect(Path(path), "is another file of this run")
        staging.add_content(staging.claim(Path(flags.report)), html.page(entries).encode())
        staging.publish()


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

"""Takes the named files through the pipeline, and reports on them. What only a flag needs is imported on use."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import FixerError, UsageError
from ..files.staging import staged
from ..options import Options, file_to_write
from ..pipeline import driver
from ..pipeline.work import Job
from ..report import text
from ..report.entry import Entry, summary
from ..report.result import Result
from ..rewriter import registry
from ..runtimes.installed import Runtimes
from . import terminal
from .paths import Found
from .settings import Chosen


def check_files(flags: argparse.Namespace, found: Sequence[Found], chosen: Sequence[Chosen], runtimes: Runtimes) -> int:
    """`runtimes` are those for the first model."""
    from . import checks

    _require_a_page(flags)
    output_format, entries = chosen[0].output_format, []
    flags.paths = [each.path for each in found]
    request = checks.Request(
        reproducer=flags.reproducer,
        protected=[Path(path) for path in flags.paths] if flags.reproducer else [],
        hashes=output_format == "json",
        changes=bool(flags.report or flags.diff) or output_format == "json",
        pictures=bool(flags.report),
    )
    with contextlib.closing(checks.of_files(request, found, [each.options for each in chosen], runtimes)) as checked:
        for entry in checked:
            _show(entry, flags, as_text=output_format == "text")
            entries.append(entry)
    if output_format == "text" and any(each.options.has_named_targets for each in chosen):
        terminal.show(text.target_table(entries))
    _report(entries, flags, output_format)
    return max(entry.exit_code for entry in entries)


def _require_a_page(flags: argparse.Namespace) -> None:
    report = Path(flags.report) if flags.report else None
    if report is not None and (report.suffix.lower() not in (".html", ".htm") or not os.path.isdir(report.parent)):  # noqa: PTH112
        raise UsageError(f"cannot write the report {report}: name an .html file in a folder that exists")


def fix_file(flags: argparse.Namespace, options: Options, output_format: str, runtimes: Runtimes) -> int:
    """The report comes before the model, so that one that cannot be written leaves no model behind."""
    registry.chosen(options)
    _require_a_page(flags)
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
                export=None if flags.export is None else file_to_write(flags.export),
                page=Path(flags.report) if flags.report else None,
                other_inputs=[Path(flags.config)] if flags.config else [],
                before_saving=tell,
            )
            driver.run(job, runtimes)
        except FixerError as error:
            if entries:
                raise
            spinner.close()
            entries.append(Entry.failed(source, error, checking=False))
            _show(entries[0], flags, as_text=False)
            _report(entries, flags, output_format)
    return entries[0].exit_code


def _report(entries: list[Entry], flags: argparse.Namespace, output_format: str) -> None:
    _print_for_machines(entries, output_format)
    if output_format == "text" and flags.check:
        terminal.show([[(summary(entries), "bold")]])
    _write_page(entries, flags)


def _print_for_machines(entries: list[Entry], output_format: str) -> None:
    if output_format != "text":
        from ..report import machine

        terminal.write(machine.WRITERS[output_format](entries))


def _write_page(entries: list[Entry], flags: argparse.Namespace) -> None:
    """Also where there is no model to write, so it has a staging of its own."""
    if not flags.report:
        return
    from ..report import html

    with staged(f"the report {flags.report}") as staging:
        for path in filter(
            None, [*flags.paths, flags.against, flags.rest, flags.export, *(flags.inputs or ()), *(flags.expect or ())]
        ):
            staging.protect(Path(path), "is another file of this run")
        staging.add_content(staging.claim(Path(flags.report)), html.page(entries).encode())
        staging.publish()


def _show(entry: Entry, flags: argparse.Namespace, *, as_text: bool) -> None:
    if entry.result is None:
        terminal.show_error(entry.error)
        return
    if flags.diff:
        from ..report import diff

        terminal.show(diff.lines(entry.result), stderr=not as_text)
    if as_text and (flags.verbose or entry.result.findings or entry.exit_code or not flags.check):
        terminal.show(text.lines(entry, verbose=flags.verbose, quiet=flags.quiet))

"""The `fix` command. It imports the heavy parts only once the flags call for work."""

from __future__ import annotations

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from ..errors import FixerError
from ..runtimes.installed import Runtimes
from . import arguments, paths, settings
from .settings_file import SettingsFile

_INTERRUPTED = 130
_OUTSIDE_THE_PHASES = "while starting up or printing the report"
_OBJECTS_PER_COLLECTION = 500_000


def script() -> int:
    # numpy's idle threads would spin on the other cores for 2**28 cycles, here and in each child.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # The collector would walk the imported modules many times, and the whole graph once more at exit.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        return main()
    finally:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = arguments.parser()
    flags = parser.parse_intermixed_args(argv)
    flags.check |= flags.diff and len(flags.paths) == 1 and not flags.info
    if not (flags.list_rules or flags.explain is not None):
        _check_usage(parser, flags)
    from . import terminal

    # A signal that the caller ignores, as nohup does, stays ignored.
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in endings
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        code = _run(flags)
        terminal.flush()
        return code
    except FixerError as error:
        terminal.show_error(error)
        return 2
    except KeyboardInterrupt as interrupt:
        terminal.show_error(f"interrupted {'; and '.join(getattr(interrupt, '__notes__', [_OUTSIDE_THE_PHASES]))}")
        return _INTERRUPTED
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _check_usage(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> None:
    if flags.info:
        _check_usage_of_info(parser, flags)
        return
    if flags.check and not flags.paths:
        parser.error("--check needs a file or a folder")
    if not flags.check and len(flags.paths) != 2:
        parser.error("name the model and the file to write, or pass --check to only look")
    if flags.check and (flags.inputs or flags.expect or flags.against):
        parser.error("--inputs, --expect and --against belong to one model: use `fix IN OUT`, and not --check")
    if flags.check and (flags.rest or flags.export):
        parser.error(f"--check writes nothing, so it takes no {'--rest' if flags.rest else '--export'}")
    if flags.quiet and flags.verbose:
        parser.error("--quiet and --verbose exclude each other")


def _check_usage_of_info(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> None:
    if len(flags.paths) != 1:
        parser.error("--info takes one model")
    if flags.format not in (None, "text", "json"):
        parser.error("--info prints --format text or json")
    for name, value in vars(flags).items():
        if name not in ("paths", "info", "format", "verbose") and value != parser.get_default(name):
            parser.error(f"--info describes the file as it is, so it takes no --{name.replace('_', '-')}")


def _show_info(flags: argparse.Namespace) -> None:
    from ..pipeline import reading
    from ..report import info
    from . import terminal

    found = reading.info(flags.paths[0])
    if flags.format == "json":
        terminal.write(info.as_json(found))
    else:
        terminal.show(info.lines(found, verbose=flags.verbose))


def _show_how_settings_apply(flags: argparse.Namespace, file: SettingsFile, models: Sequence[str]) -> None:
    from . import terminal

    warnings = [*settings.overridden(flags), *(each for model in models for each in file.near_misses(model))]
    terminal.show(([("warning: ", "yellow"), (warning, "")] for warning in warnings), stderr=True)
    for model in models if flags.verbose and file.models else ():
        globs = ", ".join(map(repr, file.matching(model))) or "no glob"
        terminal.show([[("settings: ", "dim"), (f"{model} matches {globs} of {file.path}", "")]], stderr=True)


def _run(flags: argparse.Namespace) -> int:
    from . import terminal

    if flags.list_rules or flags.explain is not None:
        from ..report import catalogue
        from ..rewriter import registry

        rules = registry.all_rules().values()
        terminal.write(
            catalogue.listing(rules) if flags.list_rules else catalogue.explanation(registry.named(flags.explain))
        )
        return 0
    if flags.info:
        _show_info(flags)
        return 0
    file = settings.read(flags.config)
    found = list(paths.found(flags.paths)) if flags.check else [paths.Found(flags.paths[0])]
    models = [each.path for each in found]
    chosen = settings.for_models(flags, file, models)
    _show_how_settings_apply(flags, file, models)
    options = chosen[0].options
    with Runtimes(options.pythons, options.target_options) as runtimes:
        if options.runtime_targets and runtimes.baseline.is_installed:
            # The runtime then loads on another core while this process imports onnx.
            runtimes.baseline.worker.start()
            for runtime in map(runtimes.of, options.runtime_targets if options.verify != "static" else ()):
                if runtime.python is None and runtime.is_installed:
                    runtime.worker.start()
        from . import batch

        if flags.check:
            return batch.check_files(flags, found, chosen, runtimes)
        flags.rest, flags.export = chosen[0].rest, chosen[0].export
        return batch.fix_file(flags, options, chosen[0].output_format, runtimes)

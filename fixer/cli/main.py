"""The `fix` command. It imports the heavy parts only once the flags call for work."""

from __future__ import annotations

import argparse
import gc
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import FixerError
from ..runtimes.installed import Runtimes
from . import arguments, settings

_INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 500_000


def script() -> int:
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
    flags.check |= flags.diff and len(flags.paths) == 1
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
    except KeyboardInterrupt:
        terminal.show_error("interrupted")
        return _INTERRUPTED
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _check_usage(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> None:
    if flags.check and not flags.paths:
        parser.error("--check needs a file or a folder")
    if not flags.check and len(flags.paths) != 2:
        parser.error("name the model and the file to write, or pass --check to only look")
    if flags.check and (flags.inputs or flags.expect or flags.against or flags.verify == "run"):
        parser.error("--check does not run the models, so it takes no --inputs, --expect, --against or --verify run")
    if flags.check and flags.rest:
        parser.error("--check writes nothing, so it takes no --rest")
    if flags.quiet and flags.verbose:
        parser.error("--quiet and --verbose exclude each other")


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
    stored = settings.read(Path.cwd(), flags.config)
    options, output_format = settings.merged(flags, stored)
    flags.rest = flags.rest or stored.get("rest")
    for warning in settings.overridden(flags):
        terminal.show([[("warning: ", "yellow"), (warning, "")]], stderr=True)
    with Runtimes(options.pythons, options.target_options) as runtimes:
        if options.runtime_targets and runtimes.baseline.is_installed:
            # The runtime then loads on another core while this process imports onnx.
            runtimes.baseline.worker.start()
            for runtime in map(runtimes.of, options.runtime_targets if options.verify != "static" else ()):
                if runtime.python is None and runtime.is_installed:
                    runtime.worker.start()
        from .batch import run_files

        return run_files(flags, options, output_format, runtimes)

"""Checks many files, each with its own options: in this process, or in one for each core."""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing
import multiprocessing.util
import os
import signal
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..errors import FixerError, InternalError
from ..judge import claims
from ..options import Options
from ..pipeline import checking, driver
from ..pipeline.work import Job
from ..report.entry import Entry
from ..rewriter import registry
from ..runtimes.installed import Runtimes
from . import terminal
from .paths import Found

_FILES_PER_PROCESS = 4


@dataclass(frozen=True)
class Request:
    """What is the same for all files."""

    reproducer: str | None
    protected: Sequence[Path]
    hashes: bool
    changes: bool
    pictures: bool


class _Environments:
    """Models may name other Pythons and chips. Those that name the same share their runtimes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Runtimes] = {}

    def of(self, options: Options, at_hand: Runtimes | None = None) -> Runtimes:
        key = frozenset(options.pythons.items()), frozenset(options.target_options.items())
        if key not in self._known:
            self._known[key] = at_hand or Runtimes(options.pythons, options.target_options)
        return self._known[key]

    def release_files(self) -> None:
        for runtimes in self._known.values():
            runtimes.release_files()


def of_files(
    request: Request, found: Sequence[Found], options: Sequence[Options], runtimes: Runtimes
) -> Generator[Entry, None, None]:
    """In the order of `found`. `runtimes` are those for the first options."""
    environments = _Environments()
    environments.of(options[0], runtimes)
    with contextlib.ExitStack() as stack:
        stack.callback(environments.release_files)
        # What is wrong with the flags or the settings is said once, and not for each file.
        for each in {repr(each): each for each in options}.values():
            registry.chosen(each)
            claims.asked_for(each, environments.of(each), has_expected=False, has_reference=False)
        futures: list[Future[Entry]] = []
        if (processes := min(os.cpu_count() or 1, len(found) // _FILES_PER_PROCESS)) > 1:
            environments.release_files()
            pool = stack.enter_context(_pool(processes, futures))
            futures += (pool.submit(_check_in_the_pool, request, *task) for task in zip(found, options))
        for index, file in enumerate(found):
            with terminal.progress(f"{index + 1} of {len(found)}: {file.path}") as progress:
                if futures:
                    entry = futures[index].result()
                else:
                    entry = _check(request, file, options[index], environments.of(options[index]), progress)
            yield entry


def _check(
    request: Request, file: Found, options: Options, runtimes: Runtimes, progress: Callable[[str], None]
) -> Entry:
    if file.error:
        return Entry(file.path, None, file.error, checking=True)
    reproducer = Path(request.reproducer, Path(file.path).stem) if request.reproducer else None
    job = Job(file.path, options, progress=progress, other_inputs=request.protected, reproducer=reproducer)
    try:
        result = checking.check(job, runtimes)
    except FixerError as error:
        return Entry.failed(file.path, error, checking=True)
    # A result holds its model open, which a folder of models cannot afford.
    result = driver.released(result, hashes=request.hashes, changes=request.changes, pictures=request.pictures)
    return Entry(file.path, result, checking=True)


@contextlib.contextmanager
def _pool(processes: int, futures: Sequence[Future[Entry]]) -> Iterator[ProcessPoolExecutor]:
    """If it is left early, its processes stop their work, and an interrupt learns where each of them was."""
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(processes, initializer=_MEMBER.start) as pool:
        try:
            yield pool
        except concurrent.futures.BrokenExecutor as error:
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise InternalError("one of our processes was killed; that says nothing about the models") from error
        except BaseException as error:
            begun = [future for future in futures if not future.cancel()]
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
            for ending in (future.exception() for future in begun):
                for note in getattr(ending, "__notes__", ()) if ending is not error else ():
                    error.add_note(note)
            raise


class _Member:
    """The state of one process of the pool."""

    def __init__(self) -> None:
        self.environments = _Environments()
        self.is_busy = self.is_stopped = False

    @staticmethod
    def start() -> None:
        # A terminal's interrupt reaches every process. Ours passes it on, so that each is interrupted once.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _MEMBER.stop)
        # A process of a pool runs no atexit handlers.
        multiprocessing.util.Finalize(None, _MEMBER.environments.release_files, exitpriority=0)

    def stop(self, *_: object) -> None:
        was_stopped, self.is_stopped = self.is_stopped, True
        if self.is_busy and not was_stopped:
            raise KeyboardInterrupt


_MEMBER = _Member()


def _check_in_the_pool(request: Request, file: Found, options: Options) -> Entry:
    _MEMBER.is_busy = True
    try:
        if _MEMBER.is_stopped:
            raise KeyboardInterrupt
        return _check(request, file, options, _MEMBER.environments.of(options), lambda _: None)
    finally:
        _MEMBER.is_busy = False

"""The runtimes of one command or call."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from ..deadline import Deadline
from . import targets
from .runtime import Runtime, Target
from .worker import ChildLost, RunError, Worker

_idle_workers: dict[Hashable, list[Worker]] | None = None


@contextlib.contextmanager
def shared_workers() -> Iterator[None]:
    """Meanwhile, a call leaves its child processes to the next. Starting them is most of a short call."""
    global _idle_workers
    idle: dict[Hashable, list[Worker]] = defaultdict(list)
    _idle_workers = idle
    try:
        yield
    finally:
        _idle_workers = None
        for worker in (worker for workers in idle.values() for worker in workers):
            worker.close()


def _idle_like(target: Target, python: str | None, options: Mapping[str, str]) -> list[Worker] | None:
    # A forked process must not talk to its parent's children, and a runtime may remember an earlier chip.
    key = os.getpid(), target.runner_path, python, tuple(options.items())
    return None if _idle_workers is None else _idle_workers[key]


class Runtimes:
    """Each starts on first use."""

    def __init__(self, pythons: Mapping[str, str] | None = None, options: Mapping[str, str] | None = None) -> None:
        self._options = options or {}
        self._pythons = pythons or {}
        self.deadline = Deadline()
        self.baseline = self._runtime(targets.baseline())
        self.beside = Runtime(targets.baseline())
        """A second process of the baseline's runtime, for runs side by side."""
        self.reference = self._runtime(targets.Reference())
        self._targets: dict[str, Runtime] = {}

    def _runtime(self, target: Target, python: str | None = None) -> Runtime:
        options = {key: self._options.get(f"{target.name}.{key}", usual) for key, usual in target.options.items()}
        idle = _idle_like(target, python, options)
        runtime = Runtime(target, python, idle.pop() if idle else None, self.deadline)
        runtime.options = options
        return runtime

    def of(self, name: str) -> Runtime:
        if name == self.baseline.name and name not in self._pythons:
            return self.baseline
        if name not in self._targets:
            self._targets[name] = self._runtime(targets.named(name), self._pythons.get(name))
        return self._targets[name]

    @property
    def evaluators(self) -> list[Runtime]:
        """What can say what a valid model computes, the first choice first."""
        return [runtime for runtime in (self.baseline, self.reference) if runtime.is_installed]

    @property
    def _shareable(self) -> list[Runtime]:
        return [self.baseline, self.reference, *self._targets.values()]

    def release_files(self) -> None:
        """Have each child let go of the model that it loaded last."""
        self.beside.worker.close()
        for runtime in self._shareable:
            runtime.forget_model()
        for worker in (runtime.worker for runtime in self._shareable):
            if _idle_workers is None or not worker.is_alive:
                worker.close()
            else:
                with contextlib.suppress(RunError, ChildLost):
                    worker.ask("unload")

    def __enter__(self) -> Runtimes:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_files()
        for runtime in self._shareable:
            if (idle := _idle_like(runtime.target, runtime.python, runtime.options)) is not None:
                idle.append(runtime.worker)

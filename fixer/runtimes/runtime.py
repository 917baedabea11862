"""An installed runtime, which loads and runs models in a child process."""

from __future__ import annotations

import contextlib
import importlib.util
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import limits
from ..errors import UsageError
from ..target import Complaint, Target
from . import targets
from .worker import RunError, RunLimit, Worker

if TYPE_CHECKING:
    import onnx

Feeds = Mapping[str, Any]


def is_importable(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


@dataclass(frozen=True)
class Budget:
    seconds: float
    memory: int

    @classmethod
    def for_size(cls, size: int) -> Budget:
        return cls(
            limits.RUN_SECONDS + limits.RUN_SECONDS_PER_GIB * size / (1 << 30),
            limits.RUN_BYTES + limits.RUN_BYTES_PER_MODEL_BYTE * size,
        )


@dataclass
class Runs:
    """What one model gave on each of several inputs."""

    runtime: Runtime
    load_error: RunError | None = None
    results: list[list[Any] | RunError] = field(default_factory=list)

    def outputs(self, index: int) -> list[Any] | None:
        found = self.results[index] if index < len(self.results) else None
        return found if isinstance(found, list) else None

    def error(self, index: int) -> RunError | None:
        found = self.results[index] if index < len(self.results) else None
        return self.load_error or (found if isinstance(found, RunError) else None)

    @property
    def is_over_limit(self) -> bool:
        return any(isinstance(result, RunLimit) for result in self.results)

    @property
    def ran(self) -> int:
        return sum(isinstance(result, list) for result in self.results)


class Runtime:
    def __init__(self, target: Target, python: str | None = None) -> None:
        self.target, self.python, self.name = target, python, target.name
        self.worker = Worker(target.runner_path, python)
        self._preloaded: tuple[Path, bool] | None = None
        self.answers: dict[Any, Any] = {}
        """What was learnt about it, for as long as it lives."""

    @cached_property
    def is_installed(self) -> bool:
        if self.python is not None and not self.version:
            raise UsageError(f"{self.python} cannot import {self.name}: {self.answers['import']}")
        return self.python is not None or is_importable(self.target.module)

    @cached_property
    def version(self) -> str:
        try:
            return str(self.call("version"))
        except RunError as error:
            self.answers["import"] = error
            return ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip() if self.python else self.name

    def call(self, function: str, *arguments: object) -> Any:
        """Call a function of the target's runner."""
        return self.worker.ask("call", function, *arguments)

    def newest_opset(self, domain: str = "", at_most: int = 1 << 31) -> int:
        from .versions import newest_opset

        return newest_opset(self, domain, at_most)

    def newest_ir_version(self, at_most: int = 1 << 31) -> int:
        from .versions import newest_ir_version

        return newest_ir_version(self, at_most)

    def complaint(self, error: RunError) -> Complaint:
        return self.target.read_error(str(error))

    def preload(self, model: onnx.ModelProto, path: Path, budget: Budget) -> None:
        """Load a file, with the optimizer off, for a `run` that follows."""
        if self.run(model, path=path, budget=budget, optimize=False).load_error is None:
            self._preloaded = path, False

    def run(
        self,
        model: onnx.ModelProto,
        feeds: Sequence[Feeds] = (),
        *,
        path: Path | None = None,
        budget: Budget | None = None,
        reload: bool = False,
        load_only: bool = False,
        **request: Any,
    ) -> Runs:
        """Load a model and run it on each of `feeds`.

        With `path` that file is loaded, and `model` only tells its interface. `reload` starts each run afresh,
        which restarts the random operators. The other keywords go to the runner.
        """
        budget, runs = budget or Budget.for_size(0), Runs(self)
        weights = {tensor.name for tensor in model.graph.initializer}
        request["inputs"] = [info.name for info in model.graph.input if info.name not in weights]
        request["outputs"] = [info.name for info in model.graph.output]
        request["shapes"] = [{name: getattr(array, "shape", ()) for name, array in each.items()} for each in feeds]
        preloaded, self._preloaded = self._preloaded, None
        with _file(model, path) as file:
            for index, each in enumerate(feeds if feeds and self.target.runs and not load_only else [None]):
                try:
                    is_ready = self.worker.is_alive and (index or preloaded == (file, request.get("optimize")))
                    if reload or not is_ready:
                        self.worker.ask("load", str(file), request, budget.memory, seconds=budget.seconds)
                except RunError as error:
                    runs.load_error = error
                    break
                try:
                    runs.results += [] if each is None else [self.worker.ask("run", each, seconds=budget.seconds)]
                except RunError as error:
                    runs.results.append(error)
                    if isinstance(error, RunLimit):
                        break
        return runs


@contextlib.contextmanager
def _file(model: onnx.ModelProto, path: Path | None) -> Iterator[Path]:
    if path is not None:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="fix-", ignore_cleanup_errors=True) as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        yield Path(folder, "model.onnx")


class Runtimes:
    """The runtimes of one command or call. Each starts on first use."""

    def __init__(self, pythons: Mapping[str, str] | None = None) -> None:
        self._pythons = pythons or {}
        self.baseline = Runtime(targets.baseline())
        self.beside = Runtime(targets.baseline())
        """A second process of the baseline's runtime, for runs side by side."""
        self.reference = Runtime(targets.Reference())
        self._targets: dict[str, Runtime] = {}

    def of(self, name: str) -> Runtime:
        if name == self.baseline.name and name not in self._pythons:
            return self.baseline
        if name not in self._targets:
            self._targets[name] = Runtime(targets.named(name), self._pythons.get(name))
        return self._targets[name]

    @property
    def evaluators(self) -> list[Runtime]:
        """What can say what a valid model computes, the first choice first."""
        return [runtime for runtime in (self.baseline, self.reference) if runtime.is_installed]

    def close(self) -> None:
        for runtime in (self.baseline, self.beside, self.reference, *self._targets.values()):
            runtime.worker.close()

    def __enter__(self) -> Runtimes:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

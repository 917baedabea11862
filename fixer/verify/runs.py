"""Runs one model file on several samples, within the limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import limits
from ..runtimes.worker import EngineError, Worker
from .inputs import Sample


@dataclass
class Runs:
    engine: str
    load_error: EngineError | None = None
    results: list[list[Any] | EngineError] = field(default_factory=list)

    def outputs(self, index: int) -> list[Any] | None:
        found = self.results[index] if index < len(self.results) else None
        return found if isinstance(found, list) else None

    @property
    def ran(self) -> int:
        return sum(isinstance(result, list) for result in self.results)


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


def run_all(
    worker: Worker, engine: str, path: Path, samples: Sequence[Sample], budget: Budget, *, reload: bool = False
) -> Runs:
    """`reload` starts each sample afresh, which restarts the random operators."""

    def load() -> None:
        worker.ask("limit_memory", budget.memory)
        worker.ask("load", engine, str(path), seconds=budget.seconds)

    runs = Runs(engine)
    try:
        load()
    except EngineError as error:
        runs.load_error = error
        return runs
    for index, sample in enumerate(samples):
        try:
            if reload and index:
                load()
            runs.results.append(worker.ask("run", sample.feeds, seconds=budget.seconds))
        except EngineError as error:
            runs.results.append(error)
            if not worker.is_alive:
                break
    return runs

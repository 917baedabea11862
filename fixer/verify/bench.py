"""What the runs of one verification share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from ..engine.mend import Outcome
from ..files.staging import Stage
from ..files.stored import StoredModel
from ..graph.facts import RANDOM
from ..graph.view import Value
from ..options import Options
from ..results import Comparison
from ..runtimes.worker import Workers
from ..sizes import algebra
from . import compare
from .inputs import Sample
from .log import Log
from .runs import Budget, Runs, run_all

ONNXRUNTIME, TRACT, REFERENCE = "onnxruntime", "tract", "onnx.reference"


@dataclass
class Bench:
    stored: StoredModel
    stage: Stage
    result: onnx.ModelProto | None
    """None where the model is unchanged."""
    outcome: Outcome
    options: Options
    workers: Workers
    log: Log
    progress: Callable[[str], None]
    samples: list[Sample] = field(default_factory=list)

    @property
    def budget(self) -> Budget:
        return Budget.for_size(self.stored.size)

    @property
    def outputs(self) -> list[Value]:
        return [port.value for port in self.outcome.model.main.outputs]

    def wants(self, engine: str) -> bool:
        """A model for tract must still load in onnxruntime."""
        return engine in self.options.targets or (engine == ONNXRUNTIME and TRACT in self.options.targets)

    def run(self, engine: str, path: Path, samples: Sequence[Sample], budget: Budget | None = None) -> Runs:
        self.progress(f"running in {engine}")
        return run_all(self.workers.main, engine, path, samples, budget or self.budget)

    def baseline(self, original: Runs | None, index: int) -> list[Any] | None:
        """The original's outputs on a sample, where the repairs keep them."""
        comparable = all(condition.met_by(self.samples[index].sizes) for condition in self.outcome.same_results_if)
        return original.outputs(index) if original is not None and comparable else None

    def mismatches(
        self,
        names: tuple[str, str],
        sample: Sample,
        got: list[Any],
        wanted: list[Any],
        *,
        same_engine: bool,
        exact_type: bool = True,
    ) -> list[str]:
        """Log the comparison of two named runs, and say how they differ. `...` stands for any output."""
        subject, baseline = names
        allowed = compare.tolerance(self.outcome.model, same_engine=same_engine)
        differences: list[float] = []
        found = []
        for value, a, b in zip(self.outputs, got, wanted):
            try:
                differences += [] if b is ... else [compare.difference(a, b, allowed, exact_type=exact_type)]
            except compare.Mismatch as mismatch:
                if not same_engine and value.fact.marks & RANDOM and _has_same_form(value, sample, a, b):
                    self.log.unchecked.append(
                        f"{value.name!r} is random, so only its shape and type were held against {baseline}"
                    )
                    continue
                differences += [] if mismatch.difference is None else [mismatch.difference]
                found.append(f"{subject} does not match {baseline} on {sample}: {value.name!r} {mismatch}")
        sizes = {str(symbol): size for symbol, size in sample.sizes.items()}
        self.log.comparisons.append(Comparison(subject, baseline, sizes, max(differences, default=None), not found))
        return found[:1]


def _has_same_form(value: Value, sample: Sample, got: Any, wanted: Any) -> bool:
    shape = value.fact.shape
    is_known = shape is not None and all(algebra.evaluate(dim, sample.sizes) is not None for dim in shape)
    return compare.has_same_form(got, wanted, is_known)

"""What the runs for one model share: its versions, its inputs, the runtimes and the log."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from .. import limits
from ..files.protos import tensors
from ..files.staging import Stage
from ..files.stored import StoredModel
from ..graph import dtypes
from ..graph.commit import commit
from ..graph.dtypes import Array
from ..graph.facts import RANDOM
from ..graph.region import Region
from ..graph.view import Node, Value
from ..options import Options
from ..rewriter.mend import Outcome
from ..runtimes.runtime import Budget, Feeds, Runs, Runtime, Runtimes
from ..sizes import algebra, samples
from .inputs import Sample
from .log import Log
from .seeding import seeded


@dataclass(eq=False)
class Version:
    """The model at one point of its way, and what it gave wherever it ran."""

    stored: StoredModel
    proto: onnx.ModelProto | None
    """None for the original."""
    repairs: int = 0
    runs: dict[tuple[Runtime, bool], Runs] = field(default_factory=dict)
    answers: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def skeleton(self) -> onnx.ModelProto:
        return self.stored.skeleton(None) if self.proto is None else self.proto


class Bench:
    def __init__(
        self, stored: StoredModel, stage: Stage, options: Options, runtimes: Runtimes, progress: Callable[[str], None]
    ) -> None:
        self.stored, self.stage, self.options, self.runtimes, self.progress = stored, stage, options, runtimes, progress
        self.log = Log()
        self.budget = Budget.for_size(stored.size)
        self.original = self.repaired = self.result = Version(stored, None)
        """`repaired` is the valid model that the legalizer starts from."""
        self.samples: list[Sample] = []
        self.baseline_miscomputes = False
        """Whether the baseline's runtime was shown to be wrong about a node of the original."""
        self.may_run = options.verify == "run"
        self.has_lowered = False
        """Whether a lowering wrote nodes, which round in another way than those before."""
        self.exact_outputs: dict[int, list[Any]] = {}
        """By the identity of a sample, what a float16 model gave in float32 before it was mended."""
        self.preloading: threading.Thread | None = None
        self.outcome: Outcome

    def update(self, outcome: Outcome) -> bool:
        """Take the outcome of a round of repairs as the result. Whether it changed the model."""
        self.outcome, count = outcome, len(outcome.repairs)
        if count == self.result.repairs:
            return False
        self.result = Version(self.stored, commit(outcome.model), count)
        return True

    def use(self, chosen: Sequence[Sample]) -> None:
        self.samples = list(chosen)
        for version in (self.original, self.repaired, self.result):
            version.runs.clear()

    @property
    def outputs(self) -> list[Value]:
        return [port.value for port in self.outcome.model.main.outputs]

    @property
    def is_random(self) -> bool:
        return any(value.fact.marks & RANDOM for value in self.outputs)

    @property
    def region(self) -> Region:
        """The result's whole main graph."""
        return Region.of_model(self.result.skeleton, self.outcome.model.main)

    def node_named(self, name: str) -> Node | None:
        """A runtime names a node after its ONNX name or its first output, and may add a suffix."""
        nodes = self.outcome.model.nodes()
        named = [node for node in nodes if node.label and (name == node.label or name.startswith(f"{node.label}."))]
        return max(named, key=lambda node: len(node.label), default=None)

    def array(self, tensor: onnx.TensorProto) -> Array:
        return onnx.numpy_helper.to_array(self.stored.filled(tensor))

    def file(self, version: Version) -> Path:
        """Two versions of a model with random operators get the same seeds."""
        if self.is_random and "seeded" not in version.answers:
            version.answers["seeded"] = seeded(self.stored.skeleton(version.proto))
        return self.stage.runnable(version.answers["seeded"] if self.is_random else version.proto)

    def runs(self, runtime: Runtime, version: Version | None = None, *, optimize: bool = False) -> Runs:
        """What a version, or the result, gives on the samples."""
        version = version or self.result
        if (runtime, optimize) not in version.runs:
            self.progress(f"running in {runtime.name}")
            version.runs[runtime, optimize] = self.run(
                runtime, version, [s.feeds for s in self.samples], optimize=optimize
            )
        return version.runs[runtime, optimize]

    def run(self, runtime: Runtime, version: Version, feeds: Sequence[Feeds], **request: Any) -> Runs:
        path = self.file(version)
        return runtime.run(version.skeleton, feeds, path=path, budget=self.budget, reload=self.is_random, **request)

    def try_model(self, runtime: Runtime, model: onnx.ModelProto, feeds: Sequence[Feeds], **request: Any) -> Runs:
        """Run a model that is made of this one's parts. Feeds that it does not read are left out."""
        names = {info.name for info in model.graph.input}
        feeds = [{name: array for name, array in each.items() if name in names} for each in feeds]
        is_light = not any(map(self.stored.is_elsewhere, tensors(model)))
        with contextlib.nullcontext() if is_light else self.stage.scratch(model) as path:
            return runtime.run(model, feeds, path=path, budget=self.budget, **request)

    def try_region(self, runtime: Runtime, region: Region, feeds: Sequence[Feeds], **request: Any) -> Runs:
        return self.try_model(runtime, region.model(), feeds, **request)

    def evaluate(self, region: Region, feeds: Sequence[Feeds]) -> list[Any]:
        """What a valid region gives on each of `feeds`, in the first runtime that runs it. None where it does not."""
        for runtime in self.runtimes.evaluators if feeds else ():
            if (runs := self.try_region(runtime, region, feeds)).ran:
                return [runs.outputs(index) for index in range(len(feeds))]
        return [None] * len(feeds)

    def probe(self, region: Region, names: Sequence[str], feeds: Feeds) -> dict[str, Any] | None:
        """Inner values of one run."""
        part = region.part(names)
        found = self.evaluate(part, [feeds])[0] if names else []
        return None if found is None else dict(zip(part.outputs, found))


def in_parts(region: Region, names: Sequence[str], sizes: samples.Sizes) -> Iterator[list[str]]:
    """The names in runs whose values together fit in memory."""
    part: list[str] = []
    held = 0
    for name in names:
        fact = region.fact(name)
        dims = [algebra.evaluate(dim, sizes) or _GUESSED_SIZE for dim in fact.shape or ()]
        size = (_GUESSED_SIZE**2 if fact.shape is None else math.prod(dims)) * dtypes.to_numpy(fact.dtype or 1).itemsize
        if part and held + size > limits.PROBED_BYTES:
            yield part
            part, held = [], 0
        part.append(name)
        held += size
    if part:
        yield part


_GUESSED_SIZE = 1024

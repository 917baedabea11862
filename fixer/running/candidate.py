"""The state that one phase hands to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from ..graph import dtypes
from ..graph.commit import commit
from ..graph.facts import RANDOM
from ..graph.region import Region
from ..graph.view import Model, Node, Value
from ..options import Options
from ..rewriter.mend import Outcome
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Feeds, Runs, Runtime
from .executor import Executor, Version
from .rounded import Rounded
from .samples import Sample


@dataclass(frozen=True, eq=False)
class Candidate:
    """The model that may be written, with its earlier versions and the inputs that all of them are run on."""

    options: Options
    executor: Executor
    outcome: Outcome
    """The findings so far, and the facts of `result`."""
    original: Version
    repaired: Version
    """The valid model that the legalizer starts from."""
    result: Version
    samples: tuple[Sample, ...] = ()
    baseline_runtimes: tuple[Runtime, ...] = ()
    """Those that say what the model computes, as `baseline.py` chose them."""
    earlier_region: Region | None = None
    """Of `repaired`, once the view has moved on."""
    parts: tuple[Candidate, Candidate] | None = None
    """With `--rest`, the front and the rest that `result` stands for."""

    @classmethod
    def of_original(
        cls, options: Options, executor: Executor, outcome: Outcome, cut: onnx.ModelProto | None = None
    ) -> Candidate:
        """`cut` is the original with the inputs and outputs that the result will have, if those are others."""
        original = Version(executor.stored, cut)
        evaluators = tuple(executor.runtimes.evaluators)
        return cls(options, executor, outcome, original, original, original, (), evaluators)

    def after(self, outcome: Outcome) -> Candidate:
        """With the model that a round of rewrites left."""
        count = len(outcome.repairs)
        is_same = count == self.result.repairs
        result = self.result if is_same else Version(self.executor.stored, commit(outcome.model), count)
        return dataclasses.replace(self, outcome=outcome, result=result)

    def after_repairs(self, outcome: Outcome) -> Candidate:
        changed = self.after(outcome)
        return dataclasses.replace(changed, repaired=changed.result, earlier_region=None)

    def remembering_region(self) -> Candidate:
        """Call this before lowerings change the view."""
        return dataclasses.replace(self, earlier_region=self.repaired_region)

    def joining(self, front: Candidate, rest: Candidate) -> Candidate:
        """With two parts in a row as its result."""
        joined = Version(self.executor.stored, self.result.skeleton, self.result.repairs, (front.result, rest.result))
        return dataclasses.replace(self, result=joined, samples=front.samples, parts=(front, rest))

    def with_samples(self, samples: Sequence[Sample]) -> Candidate:
        return dataclasses.replace(self, samples=tuple(samples))

    @property
    def model(self) -> Model:
        return self.outcome.model

    @property
    def runtimes(self) -> Runtimes:
        return self.executor.runtimes

    @property
    def for_the_target(self) -> Version:
        """What is written to OUT: the result, or its front."""
        return self.parts[0].result if self.parts else self.result

    @property
    def outputs(self) -> list[Value]:
        return [port.value for port in self.model.main.outputs]

    @property
    def is_random(self) -> bool:
        return any(value.fact.marks & RANDOM for value in self.outputs)

    @property
    def has_float16(self) -> bool:
        return any(value.fact.dtype == dtypes.FLOAT16 for node in self.model.nodes() for value in node.outputs)

    @property
    def is_lowered(self) -> bool:
        """Whether other operators compute it than in the original, which round in another way."""
        return self.outcome.has_lowerings or self.result is not self.repaired

    @cached_property
    def region(self) -> Region:
        """The result's whole main graph."""
        return Region.of_model(self.result.skeleton, self.model.main)

    @property
    def repaired_region(self) -> Region:
        return self.earlier_region or self.region

    def region_of(self, version: Version) -> Region:
        """The original has the facts of the repaired model, whose values keep their names."""
        if version is self.result:
            return self.region
        if version is self.repaired:
            return self.repaired_region
        return Region.of_proto(version.skeleton, self.repaired_region.facts)

    def node_named(self, name: str) -> Node | None:
        """A runtime names a node after its ONNX name or an output, and may add a suffix."""
        nodes = list(self.model.nodes()) if name else []
        named = [node for node in nodes if node.label and (name == node.label or name.startswith(f"{node.label}."))]
        named = named or [node for node in nodes if any(value.name == name for value in node.outputs)]
        return max(named, key=lambda node: len(node.label), default=None)

    def runs(
        self,
        runtime: Runtime,
        version: Version | None = None,
        samples: Sequence[Sample] | None = None,
        *,
        optimize: bool = False,
        seconds: float | None = None,
    ) -> Runs:
        """What a version, or the result, gives on some samples, or on all."""
        chosen = self.samples if samples is None else samples
        optimize = optimize and runtime is not self.rounded
        return self.executor.run_samples(
            runtime, version or self.result, chosen, seeds=self.is_random, optimize=optimize, seconds=seconds
        )

    def run_feeds(self, runtime: Runtime, version: Version, feeds: Sequence[Feeds], **request: Any) -> Runs:
        return self.executor.run_feeds(runtime, version, feeds, seeds=self.is_random, **request)

    @property
    def precision(self) -> int:
        """The half type that the result, or its front, was converted to. 0 if it was not."""
        return (self.parts[0] if self.parts else self).outcome.precision

    @property
    def awaits_conversion(self) -> bool:
        return self.options.precision is not None and not self.precision

    @property
    def rounded(self) -> Runtime | None:
        """What computes a converted result as a GPU would. It is the same each time, so its runs are remembered."""
        if self.parts:
            return self.parts[0].rounded
        if not self.precision:
            return None
        known = self.executor.memory(self.result)
        if Rounded not in known:
            known[Rounded] = Rounded.of(self.baseline_runtimes[0], self.model, self.precision)
        found: Rounded = known[Rounded]
        return found

    @property
    def evaluator(self) -> Runtime:
        """What runs other models for a comparison with the result."""
        return self.baseline_runtimes[0] if self.precision else self.own_runs.runtime

    @property
    def own_runs(self) -> Runs:
        """The result in the first evaluator that loads it, or under real rounding if it was converted."""
        if self.rounded is not None:
            return self.runs(self.rounded)
        for runtime in self.runtimes.evaluators:
            runs = self.runs(runtime)
            if runs.load_error is None or runs.results:
                break
        return runs


def fed_values(outcome: Outcome) -> list[Value]:
    return list(dict.fromkeys(port.value for port in outcome.model.main.inputs if port.value.weight is None))

"""Learns what a target rejects or miscomputes by running single nodes in the installed runtime."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.region import Extractor, Region
from ..graph.snapshots import snapshot, wire_into
from ..graph.view import Model, Node, Value
from ..inference.operators import Trait, any_has_sums, any_has_trait
from ..inference.upstream import is_fill, is_rounding, upstream
from ..judge.compare import Expected, Witnesses, compare
from ..judge.evidence import Seen
from ..judge.failures import Failure, Step
from ..judge.inputs.generator import MILD
from ..judge.inputs.regions import Cases
from ..judge.tolerance import Tolerance, for_region
from ..running.candidate import Candidate
from ..running.executor import Executor
from ..running.samples import Sample, Values
from ..running.sides import Side
from ..running.simulation import LARGEST
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Feeds, Runs, Runtime
from ..runtimes.worker import RunError
from ..sizes.conditions import Condition
from ..sizes.solving import Solution
from ..verify.target_runs import miscomputed, stopped
from . import costs, trials
from .demands import Demand, Insistence

_CONTEXT_NODES = 200
_SECONDS_OF_A_PROBE = 0.03
_TELLING_ELEMENTS = 64

Prepare = Callable[[onnx.ModelProto], onnx.ModelProto]


class Probe(Demand):
    """`prepare` applies the target's workarounds to a model, as they will be applied to the whole."""

    insistence = Insistence.LEAVES_TO_THE_RUN

    def __init__(self, executor: Executor, runtime: Runtime, prepare: Prepare, *, load_only: bool) -> None:
        self._executor, self._runtime, self._prepare, self._load_only = executor, runtime, prepare, load_only
        self._answers: dict[Any, Failure | None] = {}
        self.name, self.runtime_name = runtime.target.refusal, runtime.name
        self.computes_in_float32 = runtime.target.computes_in_float32(runtime)
        self.covers_all_nodes = False
        """Until then, only new nodes, suspects and those of `covered_operators` are probed."""
        self.covered_operators: set[str] = set()
        self.lower_bounds: Sequence[Condition] = ()
        """What the whole model needs of its sizes. Below them, a size that a node computes may be negative."""
        self.is_placed = False
        """A device takes the whole model, so it says nothing if one of the user's nodes falls back alone."""
        self._absent: dict[tuple[str, str], Failure] = {}
        """The operators that it lacks in every form."""
        self._passed: dict[Node, tuple[Value, ...]] = {}
        """The nodes that it takes, each with the inputs that it had then."""

    def objection(self, node: Node) -> Failure | None:
        if absent := self._absent.get((node.domain, node.op)):
            return dataclasses.replace(absent, node=node)
        if self._passed.get(node) == tuple(node.inputs) and not node.bodies:
            return None
        is_due = (
            self.covers_all_nodes
            or node.op in self.covered_operators
            or self._runtime.target.is_suspect(node)
            or (node.made_by and not _is_size(node))
        )
        read = [value for value in node.outputs if value.outputs or value.exports]
        results = [value for value in (node.outputs if node.made_by or not read else read) if value]
        # A sequence is probed with the node that reads it.
        if not is_due or node.op == "Constant" or any(value.fact.kind != "tensor" for value in results):
            return None
        if self._runtime.target.is_suspect(node) and (cause := self._runtime.target.objection(node, self._runtime)):
            return self.failure(FailureKind.UNKNOWN, cause, node)
        if self._runtime.target.needs_fixed_sizes and (open_ := _of_open_size(node)):
            cause = f"{self._runtime.name} needs fixed sizes, and only a run tells those of {open_.fact}"
            return self.failure(FailureKind.DYNAMIC_SIZE, cause, node)
        failure = self.joint_objection([node], results)
        if failure and failure.kind is FailureKind.FALLBACK and self.is_placed and not node.made_by:
            return None
        if failure and failure.kind is FailureKind.OPERATOR and not node.bodies and not self._context([node]):
            self._absent[node.domain, node.op] = failure
        return failure

    def fails_alone(self, node: Node) -> bool:
        """As if its operator were covered."""
        covered, self.covered_operators = self.covered_operators, {node.op}
        try:
            return self.objection(node) is not None
        finally:
            self.covered_operators = covered

    def look_ahead(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        target = self._runtime.target
        if any(
            target.objection(node, self._runtime) or (target.needs_fixed_sizes and _of_open_size(node))
            for node in nodes
        ):
            return
        if not any((node.domain, node.op) in self._absent or self._runtime.target.is_suspect(node) for node in nodes):
            self.joint_objection(nodes, results)

    def joint_objection(self, nodes: Sequence[Node], results: Sequence[Value]) -> Failure | None:
        taken = [snapshot(node) for node in (*self._context(nodes), *nodes) if node.op != "Constant"]
        region = Extractor(nodes[0].scope.model).extract(taken, list(map(wire_into, results)), bare_bodies=False)
        region = region.part(region.outputs)
        if any(region.fact(name).shape is None and not region.fact(name).element for name in region.inputs):
            return None
        if self._runtime.target.needs_tensor_inputs and not min(
            (region.fact(n).rank or 0 for n in region.inputs), default=0
        ):
            return None
        key = region.signature(contents_up_to=_TELLING_ELEMENTS)
        if key not in self._answers:
            # Its inputs are declared as the multiples that the model is declared to take.
            assumed = nodes[0].scope.model.assumed_conditions
            conditions = [*(condition for node in taken for condition in node.conditions), *assumed]
            is_suspect = any(self._runtime.target.is_suspect(node) for node in nodes)
            bounds = Solution(conditions=self.lower_bounds if "Shape" in region.operators else ())
            cases = Cases([region], conditions, bounds).plain(
                [*MILD, Values.LARGE, Values.TAILS] if is_suspect else MILD
            )
            if self._runtime.target.computes_in_float16:
                cases = list(map(_in_steps_of_float16, cases))
            failure = self._failure(region, self._affordable(region, cases), is_suspect=is_suspect) if cases else None
            self._answers[key] = failure and trials.classified(failure, region, cases[0].feeds, self.takes)
        failure = self._answers[key]
        if failure is None:
            self._passed |= {node: tuple(node.inputs) for node in nodes}
        return failure and dataclasses.replace(failure, node=nodes[-1])

    def _affordable(self, region: Region, cases: Sequence[Sample]) -> Sequence[Sample]:
        """A slow emulator only loads what is large. The runs of the whole model then tell its values.

        So they do for a constant past the range of float16, which rescaling may cure and no lowering does.
        """
        if self._runtime.target.computes_in_float16 and any(map(self._overflows, region.constants.values())):
            return ()
        seconds = costs.seconds_to_emulate(region, self._runtime, cases[0])
        return cases[: int(_SECONDS_OF_A_PROBE / seconds)] if seconds else cases

    def _overflows(self, tensor: onnx.TensorProto) -> bool:
        is_small = tensor.data_type == dtypes.FLOAT and math.prod(tensor.dims) <= _TELLING_ELEMENTS
        return is_small and bool((self._executor.array(tensor) > LARGEST).any())

    def _context(self, nodes: Sequence[Node]) -> list[Node]:
        read = [value for node in nodes for value in (*node.inputs, *node.captured)]
        return upstream(read, _is_special_to_runtimes, set(nodes), _CONTEXT_NODES)

    def takes(self, region: Region, feeds: Feeds) -> bool:
        model = self._prepare(region.model(declare_outputs=True))
        runs = self._executor.run_model(self._runtime, model, [feeds], optimize=True, load_only=self._load_only)
        return runs.error(0) is None

    def _failure(self, region: Region, cases: Sequence[Sample], *, is_suspect: bool) -> Failure | None:
        executor, runtime, feeds = self._executor, self._runtime, [case.feeds for case in cases]
        model = self._prepare(region.model(declare_outputs=True))
        runs = executor.run_model(runtime, model, feeds, optimize=True, load_only=self._load_only)
        if runs.load_error is not None and not runs.results:
            return stopped(runtime, Step.LOAD, runs.load_error)
        is_baseline = runtime is executor.runtimes.baseline
        if not runs.results or (is_baseline and runs.ran and not is_suspect):
            return None
        for judge in (each for each in executor.runtimes.evaluators if each is not runtime):
            if (wanted := executor.run_region(judge, region, feeds)).ran:
                return self._difference(region, cases, runs, wanted)
        # Nothing runs it, which may be due to the inputs unless all are floats.
        takes_any_input = all(region.fact(name).dtype in dtypes.FLOATS for name in region.inputs)
        error = runs.error(0)
        return stopped(runtime, Step.RUN, error) if error and is_baseline and not runs.ran and takes_any_input else None

    def _difference(self, region: Region, cases: Sequence[Sample], runs: Runs, wanted: Runs) -> Failure | None:
        runtime, types = self._runtime, {dtypes.FLOAT, *(fact.dtype for fact in region.facts.values())}
        is_half = runtime.target.computes_in_float16
        types |= {dtypes.FLOAT16} if is_half else set()
        baseline = Side(self._executor, wanted.runtime, region) if any_has_sums(region.operators) or is_half else None
        subject = Side(self._executor, runtime, region, optimize=True)
        for case, result, expected in zip(cases, runs.results, wanted.results):
            if isinstance(expected, RunError):
                continue
            if isinstance(result, RunError):
                return stopped(runtime, Step.RUN, result)
            if any_has_trait(region.operators, Trait.RANDOM):
                continue
            tolerance = for_region(region, types, case, expected)
            got = [runtime.target.conformed(a, b, runtime) for a, b in zip(result, expected)]
            due = [
                Expected(name, array, tolerance, _outside_the_domain(array))
                for name, array in zip(region.outputs, expected)
            ]
            witnesses = Witnesses(baseline, subject, partial(_always, tolerance) if is_half else None)
            if (compared := compare(case, got, due, witnesses)).is_refused:
                return miscomputed(runtime, f"on {case.values.value}, its output", compared.mismatch)
        return None


def has_suspects(model: Model, runtime: Runtime) -> bool:
    target = runtime.target
    return not model.operators.isdisjoint(target.suspects) and any(map(target.is_suspect, model.nodes()))


def with_trusted_runtimes(candidate: Candidate) -> Candidate:
    """The baseline's runtime is no baseline for a model with a node that it miscomputes."""
    baseline = candidate.runtimes.baseline
    if not baseline.is_installed or not has_suspects(candidate.model, baseline):
        return candidate
    probe = Probe(candidate.executor, baseline, lambda model: model, load_only=False)
    failures = filter(None, map(probe.objection, candidate.model.nodes()))
    if all(failure.kind is not FailureKind.WRONG_VALUES for failure in failures):
        return candidate
    return dataclasses.replace(candidate, baseline_runtimes=(candidate.runtimes.reference,))


def _always(tolerance: Tolerance, _: str) -> Tolerance:
    return tolerance


def _outside_the_domain(wanted: Any) -> dict[Seen, Any]:
    """Random operands may lie outside an operator's domain, where runtimes need not agree."""
    is_float = isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f"
    return {Seen.NAN_OR_INFINITY: ~np.isfinite(wanted)} if is_float else {}


def _is_special_to_runtimes(value: Value) -> bool:
    """Sizes, fills, whole numbers and sequences, which a runtime treats otherwise than inputs."""
    node, fact = value.producer, value.fact
    assert node is not None
    is_size = fact.value is not None and fact.numbers is None
    return is_size or is_fill(node) or (bool(node.made_by) and is_rounding(node)) or fact.element is not None


def _is_size(node: Node) -> bool:
    """A size is probed with the node that reads it."""
    return all(
        value.fact.value is not None and value.fact.numbers is None and not value.exports for value in node.outputs
    )


def _of_open_size(node: Node) -> Value | None:
    tensors = (value for value in (*node.outputs, *node.inputs) if value and value.fact.shape is not None)
    return next((value for value in tensors if value.fact.static_shape is None), None)


def _in_steps_of_float16(case: Sample) -> Sample:
    """Otherwise a device's rounding of its inputs would flip comparisons."""
    floats = {name: array for name, array in case.feeds.items() if getattr(array, "dtype", None) == np.float32}
    with np.errstate(over="ignore"):
        rounded = {name: np.asarray(array.astype(np.float16), np.float32) for name, array in floats.items()}
    return dataclasses.replace(case, feeds=case.feeds | rounded)

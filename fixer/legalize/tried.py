"""Learns what a target rejects or miscomputes by trying nodes alone in the installed runtime."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.region import Extractor, Region
from ..graph.snapshots import snapshot, wire_into
from ..graph.view import Node, Value
from ..runtimes.runtime import Runs, Runtime
from ..verify import tolerances, trouble
from ..verify.bench import Bench
from ..verify.compare import Mismatch, Tolerance
from ..verify.harsh import MILD, Case, Cases, Values, has_sums
from .demands import Demand, Miscomputed

_CONTEXT_NODES = 200
_TELLING_ELEMENTS = 64
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Tried(Demand):
    """`prepare` applies the target's workarounds to a model, as they will be applied to the whole."""

    is_firm = False

    def __init__(self, bench: Bench, runtime: Runtime, prepare: Callable[[onnx.ModelProto], onnx.ModelProto]) -> None:
        self._bench, self._runtime, self._prepare = bench, runtime, prepare
        self.name, self.owner = runtime.target.refusal, runtime.name
        self.computes_in_float32 = runtime.target.computes_in_float32(runtime)
        self.tries_all = False
        """Until the whole model has failed, only new nodes and suspects are tried."""

    def objection(self, node: Node) -> str | None:
        is_due = self.tries_all or node.made_by or node.op in self._runtime.target.suspects
        results = [value for value in node.outputs if value]
        # A sequence is tried with the node that reads it.
        if not is_due or node.op == "Constant" or any(value.fact.kind != "tensor" for value in results):
            return None
        return self.joint_objection([node], results)

    def joint_objection(self, nodes: Sequence[Node], results: Sequence[Value]) -> str | None:
        taken = [snapshot(node) for node in (*_context(nodes), *nodes) if node.op != "Constant"]
        region = Extractor(self._bench.outcome.model).extract(taken, list(map(wire_into, results)), bare_bodies=False)
        region = region.part(region.outputs)
        if any(region.fact(name).shape is None and not region.fact(name).element for name in region.inputs):
            return None
        key = "tried", region.signature(contents_up_to=_TELLING_ELEMENTS), self._bench.options.verify
        if key not in self._runtime.answers:
            conditions = [condition for node in taken for condition in node.conditions]
            is_suspect = any(node.op in self._runtime.target.suspects for node in nodes)
            cases = Cases([region], conditions).plain([*MILD, *[Values.LARGE] * is_suspect])
            self._runtime.answers[key] = self._answer(region, cases, is_suspect=is_suspect) if cases else None
        answer: str | None = self._runtime.answers[key]
        return answer

    def _answer(self, region: Region, cases: Sequence[Case], *, is_suspect: bool) -> str | None:
        bench, runtime, feeds = self._bench, self._runtime, [case.feeds for case in cases]
        model, load_only = self._prepare(region.model(declare_outputs=True)), not bench.may_run
        runs = bench.try_model(runtime, model, feeds, optimize=True, load_only=load_only)
        if runs.load_error is not None and not runs.results:
            return f"{runtime} does not load it: {runtime.complaint(runs.load_error).cause}"
        is_baseline = runtime is bench.runtimes.baseline
        if not runs.results or (is_baseline and runs.ran and not is_suspect):
            return None
        for judge in bench.runtimes.evaluators[is_baseline:]:
            if (wanted := bench.try_region(judge, region, feeds)).ran:
                return self._difference(region, cases, runs, wanted)
        is_sure = is_baseline and not runs.ran and all(region.fact(n).dtype in dtypes.FLOATS for n in region.inputs)
        return (
            f"{runtime} does not run it: {runtime.complaint(error).cause}"
            if is_sure and (error := runs.error(0))
            else None
        )

    def _difference(self, region: Region, cases: Sequence[Case], runs: Runs, wanted: Runs) -> str | None:
        bench, runtime = self._bench, self._runtime
        tolerance = Tolerance.of({fact.dtype for fact in region.facts.values()} | {dtypes.FLOAT}, same_runtime=True)
        for index, case in enumerate(cases):
            got, expected = runs.outputs(index), wanted.outputs(index)
            if expected is None:
                continue
            if got is None:
                error = runs.error(index)
                return error and f"{runtime} does not run it: {runtime.complaint(error).cause}"  # type: ignore[return-value]
            is_quantizing = any(node.op_type in tolerances.QUANTIZING for node in region.nodes)
            if any(node.op_type.startswith(_RANDOM) for node in region.nodes):
                continue
            pairs = [_comparable(runtime, a, b, is_quantizing=is_quantizing) for a, b in zip(got, expected)]
            rerun = partial(bench.try_region, wanted.runtime, region) if has_sums(region) else None
            allowed = dataclasses.replace(tolerance, relative=0.05) if is_quantizing else tolerance
            for found in trouble.held(
                [a for a, _ in pairs], [b for _, b in pairs], allowed, rerun, case.feeds, floor=0.1
            ):
                if isinstance(found, Mismatch):
                    bench.baseline_miscomputes |= runtime is bench.runtimes.baseline
                    return Miscomputed(f"{runtime} miscomputes it: on {case.values.value}, its output {found}")
        return None


def _comparable(runtime: Runtime, got: object, wanted: object, *, is_quantizing: bool) -> tuple[object, object]:
    """Random operands may lie outside an operator's domain, and a step of a quantizer may round either way."""
    got = runtime.target.conformed(got, wanted, runtime)
    if (
        isinstance(got, np.ndarray)
        and isinstance(wanted, np.ndarray)
        and (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    ):
        if wanted.dtype.kind == "f":
            return np.where(np.isfinite(wanted), got, wanted), wanted
        if is_quantizing:
            return np.where(np.abs(got.astype(float) - wanted) <= 1, wanted, got), wanted
    return got, wanted


def _is_rounding(node: Node) -> bool:
    chosen = [value.producer for value in node.inputs[1:]] if node.is_op("Where") else [node]
    return all(each is not None and each.is_op("Floor", "Ceil", "Round") for each in chosen)


def _context(nodes: Sequence[Node]) -> list[Node]:
    """What computes their sizes, fills, whole numbers and sequences, which a runtime treats otherwise than inputs."""
    inside, found = set(nodes), dict[Node, None]()
    pending = [value for node in nodes for value in (*node.inputs, *node.captured)]
    while pending and len(found) < _CONTEXT_NODES:
        value = pending.pop()
        node, fact = value.producer, value.fact
        is_size = fact.value is not None and fact.numbers is None
        is_fill = node is not None and (
            node.is_op("ConstantOfShape") or (node.is_op("Expand") and node.inputs[0].fact.size == 1)
        )
        is_rounded = node is not None and bool(node.made_by) and _is_rounding(node)
        if (
            node is not None
            and node not in inside
            and node not in found
            and (is_size or is_fill or is_rounded or fact.element is not None)
        ):
            found[node] = None
            pending += [*node.inputs, *node.captured]
    return list(found)

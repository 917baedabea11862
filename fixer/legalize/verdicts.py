"""Says how the result did in each target, and for one that fails, at which node and why."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ..failures import Failure, FailureKind, Step
from ..graph import dtypes
from ..graph.facts import FED
from ..graph.upstream import upstream
from ..graph.view import Node, Value
from ..inference import narrow_integers
from ..report import wording
from ..results import Finding, TargetStatus
from ..sizes import algebra
from ..text import counted
from ..verify.log import Log
from ..verify.target_runs import TargetRun
from . import reproducer, trials
from .fitting import Fitting, Narrowed, TargetState
from .narrowing import Culprit, Narrowing
from .tail import REST_ADVICE, is_in_the_tail

Outcome = Literal["runs", "builds", "loads", "fails", "not tried"]
_PARAMETER_ELEMENTS = 8


class Verdicts:
    """`folder` is where reproducers go."""

    def __init__(self, fitting: Fitting, log: Log, folder: Path | None) -> None:
        self._fitting, self._candidate, self._log, self._folder = fitting, fitting.candidate, log, folder

    def record(self) -> None:
        for target in self._fitting.targets:
            runtime, outcome = target.runtime, self._outcome(target)
            version = runtime.version if outcome != "not tried" else ""
            self._log.targets[runtime.name] = TargetStatus(runtime.name, version, outcome, bool(target.effort))
        if self._fitting.has_failed:
            self._write_unverified(self._folder)
        else:
            self._state_narrow_integers()

    def _state_narrow_integers(self) -> None:
        """Where a target or a repair computes integers in fewer bits, say on which inputs that is exact."""
        runtimes = [target.runtime for target in self._fitting.targets if target.runtime.is_installed]

        @functools.cache
        def bits_of(node: Node) -> int | None:
            limits = [runtime.target.integer_bits(node, runtime) for runtime in runtimes] + [31] * node.is_narrowed
            return min(filter(None, limits), default=None)

        if not any(map(bits_of, self._candidate.model.nodes())):
            return
        narrowing = narrow_integers.needs(self._candidate.model, bits_of)
        self._log.needs += narrowing.conditions
        if (
            narrowing.node is not None
            and narrowing.node.is_narrowed
            and not self._candidate.options.unsafe
            and not any(r.target.integer_bits(narrowing.node, r) for r in runtimes)
        ):
            self._log.refuse(
                "narrow-integers",
                "its integers may outgrow int32, whatever the inputs are",
                "allow int64, or pass --unsafe",
                narrowing.node,
            )
        elif narrowing.node is not None:
            message = (
                f"its integers may outgrow the {bits_of(narrowing.node)} bits that they are computed in, on any input"
            )
            self._log.add_finding(
                Finding("narrow-integers", "note", message, "compare on your own --inputs", *narrowing.node.place)
            )

    def record_unfinished(self) -> None:
        """Where each target failed last. Nothing more is run."""
        for target in self._fitting.targets:
            failure = target.latest and target.latest[1].fails and target.latest[1].worst
            if failure:
                place = failure.node.place if failure.node else ()
                rule, message = target.runtime.target.refusal, wording.of_failure(failure)
                finding = Finding(rule, "refused", message, "a cure was still being looked for", *place)
                self._log.add_finding(finding, summary=wording.summary_of(failure))
        self._write_unverified(self._folder)

    def _write_unverified(self, folder: Path | None) -> None:
        if folder is not None and self._candidate.result is not self._candidate.original:
            said = reproducer.write_unverified(folder, self._candidate)
            self._log.add_finding(Finding("reproducer", "note", said, "do not deploy it"))

    def _outcome(self, target: TargetState) -> Outcome:
        runtime, log = target.runtime, self._log
        if not runtime.is_installed:
            log.unchecked.append(wording.of_absent_runtime(runtime.name))
            return "not tried"
        if not self._fitting.can_run(runtime):
            if runtime is not self._candidate.runtimes.baseline:
                log.unchecked.append(f"{runtime.name} was not tried, so only what its target declares was mended")
            return "not tried"
        run = self._fitting.result_in(target)
        for compared in run.comparisons if self._candidate.options.verify == "run" else ():
            log.add(compared)
        log.add_measurements(run.measurements)
        return self._failed(target, run.worst) if run.fails and run.worst else self._passed(run)

    def _passed(self, run: TargetRun) -> Outcome:
        runtime, log, candidate = run.runtime, self._log, self._candidate
        was_run = candidate.options.verify == "run"
        log.notes += [wording.of_minor_failure(failure) for failure in run.failures[:1]]
        tried = runtime.target.how_it_was_tried(runtime)
        for remark in run.remarks:
            log.add_finding(Finding(runtime.target.refusal, "note", remark, "pass --without for those that are slow"))
        if not runtime.target.runs_whole_models(runtime):
            only = f"; values checked in {candidate.runtimes.evaluators[0].name} only" * was_run
            log.checks.append(f"{runtime.name}: {tried}" if tried and was_run else f"{runtime.name} builds{only}")
            return "builds"
        if not run.samples_run or not was_run:
            log.checks.append(f"loads in {runtime}")
            return "loads"
        optimized = ", with its optimizer off and on" * (runtime is candidate.runtimes.baseline)
        unlike = f", {tried}" if tried else ""
        log.checks.append(f"runs in {runtime} on {counted(run.samples_run, 'input')}{optimized}{unlike}")
        log.has_run = True
        return "runs"

    def _failed(self, target: TargetState, failure: Failure) -> Outcome:
        runtime, log = target.runtime, self._log
        is_baseline = runtime is self._candidate.runtimes.baseline
        if is_baseline and failure.step is Step.LOAD and failure.lacks_custom_operator:
            log.not_run(f"the model was not loaded or run, as {runtime} lacks a custom operator: {failure.cause}")
            return "not tried"
        if failure.is_reordering and failure.node is not None:
            action, caution = "pass --unsafe to accept that", "the order of the results may change"
            log.add_finding(
                Finding(runtime.target.refusal, "unsafe", failure.cause, action, *failure.node.place, caution)
            )
            return "fails"
        if blockers := self._fitting.blockers(target):
            return self._left_behind(target, failure, blockers)
        narrowed = self._narrowed(target, failure)
        node = self._blamed_node(failure, narrowed.culprit)
        if is_baseline and _may_be_the_inputs(failure, node):
            log.not_run(f"no usable input could be generated; pass --inputs. {wording.of_failure(failure)}")
            return "loads"
        finding = self._refusal(target, failure, narrowed.culprit, node)
        if node is None and narrowed.narrowing.is_too_dear:
            message = f"{wording.of_failure(failure)}; no node was seen to fail alone"
            advice = "finding where it starts takes minutes in a model of this size; allow that with --time-limit 1800"
            finding = dataclasses.replace(finding, message=message, action=advice)
        log.add_finding(finding, summary=wording.summary_of(failure))
        self._write_reproducer(target, narrowed, finding)
        return "fails"

    def _left_behind(self, target: TargetState, failure: Failure, blockers: Sequence[Node]) -> Outcome:
        """A device has named the nodes, so nothing is narrowed down unless a reproducer is asked for."""
        unresolved = self._fitting.legalizer.unresolved
        findings = [self._refusal(target, unresolved[node].failure, None, node) for node in blockers]
        for finding in findings:
            self._log.add_finding(finding, summary=wording.summary_of(failure))
        if self._folder is not None:
            narrowing = Narrowing(self._candidate, target.runtime, failure)
            self._write_reproducer(target, Narrowed(narrowing, narrowing.culprit(blockers[0])), findings[0])
        return "fails"

    def _write_reproducer(self, target: TargetState, narrowed: Narrowed, refusal: Finding) -> None:
        if self._folder is None or narrowed.culprit is None:
            return
        folder = self._folder / target.runtime.name if len(self._fitting.targets) > 1 else self._folder
        said = reproducer.write(folder, self._candidate, target.runtime, narrowed.narrowing, narrowed.culprit)
        place = refusal.node, refusal.operator, refusal.scope
        self._log.add_finding(Finding("reproducer", "note", said, "run reproduce.py there", *place))

    def _narrowed(self, target: TargetState, failure: Failure) -> Narrowed:
        """The latest, unless a lowering has replaced one of its nodes since."""
        known = target.narrowed
        if known and (known.is_final or not known.culprit or not any(node.removed for node in known.culprit.nodes)):
            return known
        narrowing = Narrowing(self._candidate, target.runtime, failure)
        return Narrowed(narrowing, narrowing.culprit())

    def _blamed_node(self, failure: Failure, culprit: Culprit | None) -> Node | None:
        """Narrowing stops at a call or a node with bodies. The runtime or the legalizer may know the node inside."""
        named, node = failure.node, culprit.nodes[-1] if culprit else failure.node
        if node is None:
            return None
        if named is not None and (node.function or node.scope.holder(named) is node):
            node = named
        inner = (each for body in node.bodies for scope in body.nested() for each in scope)
        return next((each for each in inner if each in self._fitting.legalizer.unresolved), node)

    def _refusal(self, target: TargetState, failure: Failure, culprit: Culprit | None, node: Node | None) -> Finding:
        rule, advice = target.runtime.target.refusal, self._advice(target, culprit, node)
        misses_a_bound = failure.mismatch is not None and failure.mismatch.aspect == "metric"
        message = wording.of_failure(culprit.failure if culprit and not misses_a_bound else failure)
        if node is None:
            return Finding(rule, "refused", f"{message}; no part of the model fails by itself", advice)
        if culprit is not None and culprit.is_drift:
            message += f"; that takes {len(culprit.nodes)} nodes together, so the model is sensitive to rounding here"
            advice = "export this part in a form that is less so, or pass --tolerance if the outputs are good enough"
        message += f" [{culprit.description if culprit and node.removed else wording.of_node(node)}]"
        place, unresolved = node.place, self._fitting.legalizer.unresolved.get(node)
        if unresolved and (repair := unresolved.problem.repair) and (by := unresolved.problem.by):
            return Finding(by.name, "unsafe", message, f"pass --unsafe to {repair.summary}", *place, repair.unsafe)
        if unresolved and unresolved.conflicting_target:
            message += f"; {wording.of_conflict(target.runtime.name, unresolved.conflicting_target)}"
        return Finding(rule, "refused", message, advice, *place)

    def _advice(self, target: TargetState, culprit: Culprit | None, node: Node | None) -> str:
        advice = f"export the node in another way, or try a newer {target.runtime.name}"
        if culprit is not None and target.probe is not None and self._has_dynamic_inputs(culprit):
            failure = trials.classified(culprit.failure, culprit.region, culprit.feeds[-1], target.probe.takes)
            if failure.kind is FailureKind.DYNAMIC_SIZE:
                advice = "give the inputs the sizes that you use, with --pin or --shape: at fixed sizes this part runs"
        if node is not None and self._falls_back_for_int64(node):
            advice = "pass --without int64, and feed it int32"
        elif node is not None and is_in_the_tail(node):
            advice += f"; {REST_ADVICE}"
        return advice + ("" if self._folder else "; --reproducer FOLDER writes the smallest model that fails")

    def _falls_back_for_int64(self, node: Node) -> bool:
        """Whether it reads an int64 input of the model, which no lowering may retype."""
        unresolved = self._fitting.legalizer.unresolved.get(node)
        falls_back = unresolved is not None and unresolved.failure.kind is FailureKind.FALLBACK
        sources = [
            *node.inputs,
            *(value for each in upstream(node.inputs, _is_int64, set(), 64) for value in each.inputs),
        ]
        return falls_back and any(value.is_input and value.weight is None and _is_int64(value) for value in sources)

    def _has_dynamic_inputs(self, culprit: Culprit) -> bool:
        """Whether pinning the model's inputs would fix every size that the part reads."""
        shapes = [culprit.region.fact(name).shape for name in culprit.region.inputs]
        return bool(culprit.feeds) and all(s is not None and all(map(algebra.on_inputs, s)) for s in shapes)


def _may_be_the_inputs(failure: Failure, node: Node | None) -> bool:
    """Whether a run may have failed only for the values that we generated."""
    sample = failure.sample
    if failure.step is not Step.RUN or sample is None or sample.given:
        return False
    if failure.kind in (FailureKind.OPERATOR, FailureKind.TYPE) or failure.with_optimizer:
        return False
    if node is None or node.bodies or node.function or node.scope.parent:
        return True
    needs_are_unknown = node.schema is None and bool(sample.sizes)
    return needs_are_unknown or any(_steers(node, index, value) for index, value in enumerate(node.inputs) if value)


def _steers(node: Node, index: int, value: Value) -> bool:
    """Whether the input's values, or a size that only a run tells, decide if the node can run."""
    fact = value.fact
    if fact.kind != "tensor" or fact.shape is None or not all(map(algebra.on_inputs, fact.shape)):
        return True
    is_small = fact.size is not None and 0 < fact.size <= _PARAMETER_ELEMENTS
    is_parameter = (index > 0 and (fact.dtype in dtypes.INTEGERS or is_small)) or node.is_op("Range", "ConstantOfShape")
    return bool(fact.marks & FED) and fact.value is None and (is_parameter or fact.dtype == dtypes.STRING)


def _is_int64(value: Value) -> bool:
    return value.fact.dtype == dtypes.INT64

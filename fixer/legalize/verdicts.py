"""Says how the result did in each target, and for one that fails, at which node and why."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..files.staging import Staging
from ..graph import dtypes
from ..graph.facts import FED, Range
from ..graph.view import Node, Value
from ..inference import narrow_integers
from ..judge import wording
from ..judge.claims import IS_VALID, RUNS, runs_in
from ..judge.evidence import Evidence, InputBound, Seen, place_of
from ..judge.failures import Failure, Step
from ..results import TargetOutcome, TargetStatus
from ..running.candidate import Candidate
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Runtime
from ..sizes import algebra
from ..text import counted
from ..verify import floors
from ..verify.target_runs import TargetRun
from . import causes, reproducer
from .advice import Adviser, fixed_sizes
from .narrowing import Culprit, Narrowing
from .target_state import Narrowed, TargetState
from .workbench import Workbench

_PARAMETER_ELEMENTS = 8
_RUNS_ALL = "--inputs or --strict runs it"


def of_a_pass(run: TargetRun, candidate: Candidate) -> Iterator[Evidence]:
    """For a target that takes the result. It holds only as far as something was seen."""
    runtime, claim, was_run = run.runtime, runs_in(run.runtime.name), candidate.options.verify == "run"
    tried = runtime.target.how_it_was_tried(runtime)
    for remark in run.remarks:
        yield Evidence(claim, Seen.REMARK, remark, runtime.target.refusal, "pass --without for those that are slow")
    for note in run.interface_notes:
        yield Evidence(claim, Seen.REMARK, note, "runtime-interface", "have your app feed and read it that way")
    if not runtime.target.runs_whole_models(runtime) and was_run:
        only = f"values checked in {candidate.runtimes.evaluators[0].name} only"
        text = f"{runtime.name}: {tried}" if tried else f"{runtime.name} builds; {only}"
        yield Evidence(
            claim, Seen.ONLY_BUILDS, text, advice="run it where there is the hardware, or leave --strict out"
        )
    elif not was_run:
        yield Evidence(claim, Seen.HOLDS, f"loads in {runtime}" if runtime.target.runs else f"{runtime.name} builds")
    elif run.extent and not run.samples_run:
        yield Evidence(claim, Seen.RAN, f"loads in {runtime}, {tried}; {run.extent}")
        yield Evidence(claim, Seen.HOLDS)
        yield Evidence(
            claim, Seen.REMARK, f"the whole model was not run in {runtime}, as emulating it takes minutes; {_RUNS_ALL}"
        )
    elif not run.samples_run:
        yield Evidence(claim, Seen.RECORDED, f"loads in {runtime}")
    else:
        is_baseline = runtime is candidate.runtimes.baseline
        optimizer = f"with its optimizer {'on' if candidate.precision else 'off and on'}" if is_baseline else ""
        how = ", ".join(filter(None, [optimizer, tried, run.extent and f"and {run.extent}"]))
        yield Evidence(
            claim, Seen.RAN, f"runs in {runtime} on {counted(run.samples_run, 'input')}" + (how and f", {how}")
        )
        if is_baseline:
            yield Evidence(claim, Seen.HOLDS)
        elif not run.matches:
            # Nothing else runs the model, so the target's own word is all that there is.
            yield Evidence(claim, Seen.HOLDS)
            yield Evidence(
                claim, Seen.NOT_COMPARED, f"no baseline runs the model, so its values in {runtime} were not compared"
            )
    if runtime.target.computes_in_float16 and was_run:
        yield from floors.lost_floors(candidate, runtime)


def refusal_by(runtime: Runtime, failure: Failure, advice: str, node: Node | None) -> Evidence:
    text, summary = wording.of_failure(failure), wording.summary_of(failure)
    return Evidence(runs_in(runtime.name), failure.seen, text, runtime.target.refusal, advice, place_of(node), summary)


class Verdicts:
    """`folder` is where reproducers go."""

    def __init__(self, bench: Workbench, staging: Staging, folder: Path | None) -> None:
        self._bench, self._candidate, self._staging, self._folder = bench, bench.candidate, staging, folder

    def evidence(self) -> Iterator[Evidence]:
        for target in self._bench.targets:
            outcome, found = self._judged(target)
            runtime, needed_repairs = target.runtime, target.needed_repairs or target.has_workarounds
            status = TargetStatus(
                runtime.name, runtime.version if outcome != "not tried" else "", outcome, needed_repairs
            )
            yield from (*found, Evidence(runs_in(runtime.name), Seen.RECORDED, detail=status))
        yield from self._unverified() if self._bench.has_failed else self._narrow_integers()

    def _narrow_integers(self) -> Iterator[Evidence]:
        """Where a target or a repair computes integers in fewer bits, say on which inputs that is exact."""
        runtimes = [target.runtime for target in self._bench.targets if target.runtime.is_installed]

        @functools.cache
        def bits_of(node: Node) -> int | None:
            limits = [runtime.integer_bits(node) for runtime in runtimes]
            return min(filter(None, [*limits, narrow_integers.narrowed_bits(node)]), default=None)

        if not any(map(bits_of, self._candidate.model.nodes())):
            return
        stated = {name: Range(*span) for name, span in self._candidate.options.ranges.items()}
        bounds = narrow_integers.needs(self._candidate.model, bits_of, stated)
        for source, bits in bounds.bits.items():
            yield Evidence(RUNS, Seen.NEEDS, detail=InputBound(narrow_integers.name_of(source), 2**bits, is_whole=True))
        if (node := bounds.node) is None:
            return
        is_ours = node.is_narrowed and not any(runtime.integer_bits(node) for runtime in runtimes)
        if is_ours and not self._candidate.options.unsafe:
            message = "its integers may outgrow int32, whatever the inputs are"
            yield Evidence(
                IS_VALID, Seen.FAULT, message, "narrow-integers", "allow int64, or pass --unsafe", node.place
            )
        else:
            message = f"its integers may outgrow the {bits_of(node)} bits that they are computed in, on any input"
            yield Evidence(RUNS, Seen.REMARK, message, "narrow-integers", "compare on your own --inputs", node.place)

    def unfinished(self) -> Iterator[Evidence]:
        """Where each target failed last. Nothing more is run."""
        for target in self._bench.targets:
            if target.latest and (failure := target.latest[1].failure) and failure.refuses:
                advice = ["a cure was still being looked for", *fixed_sizes(self._candidate, target.runtime)]
                yield refusal_by(target.runtime, failure, "; ".join(advice), failure.node)
        yield from self._unverified()

    def _unverified(self) -> Iterator[Evidence]:
        if self._folder is not None and self._candidate.result is not self._candidate.original:
            said = reproducer.write_unverified(self._staging, self._folder, self._candidate)
            yield Evidence(RUNS, Seen.REMARK, said, "reproducer", "do not deploy it")

    def _judged(self, target: TargetState) -> tuple[TargetOutcome, list[Evidence]]:
        runtime, claim, candidate = target.runtime, runs_in(target.runtime.name), self._candidate
        if not runtime.is_installed:
            text, advice = wording.of_absent_runtime(runtime.name), "install it, or leave --strict out"
            return "not tried", [Evidence(claim, Seen.TARGET_ABSENT, text, advice=advice)]
        if not self._bench.can_run(runtime):
            text = f"{runtime.name} was not tried, so only what its target declares was mended"
            return "not tried", [] if runtime is candidate.runtimes.baseline else [Evidence(claim, Seen.REMARK, text)]
        run = self._bench.result_in(target)
        found = (
            [each for match in run.matches for each in match.evidence()] if candidate.options.verify == "run" else []
        )
        if run.failure is not None and run.failure.refuses:
            outcome, why = self._failed(target, run.failure)
            return outcome, [*found, *why]
        # What is said of a pass is said of the model that gets written.
        found += [] if candidate.awaits_conversion else of_a_pass(run, candidate)
        if not runtime.target.runs_whole_models(runtime):
            return "builds", found
        return "runs" if (run.samples_run or run.extent) and candidate.options.verify == "run" else "loads", found

    def _failed(self, target: TargetState, failure: Failure) -> tuple[TargetOutcome, list[Evidence]]:
        runtime, claim = target.runtime, runs_in(target.runtime.name)
        is_baseline = runtime is self._candidate.runtimes.baseline
        if is_baseline and failure.step is Step.LOAD and failure.lacks_custom_operator:
            text = f"the model was not loaded or run, as {runtime} lacks a custom operator: {failure.cause}"
            return "not tried", [Evidence(claim, Seen.CUSTOM_OPERATOR, text, advice="leave --strict out")]
        if failure.seen is Seen.REORDERS:
            refusal = refusal_by(runtime, failure, "pass --unsafe to accept that", failure.node)
            return "fails", [dataclasses.replace(refusal, summary="", caution="the order of the results may change")]
        if failure.seen is Seen.NO_EVIDENCE:
            return "fails", [refusal_by(runtime, failure, "pass real --inputs, with a --metric for your task", None)]
        if blockers := self._bench.blockers(target):
            return "fails", self._left_behind(target, failure, blockers)
        if advice := self._bench.result_in(target).mask_advice:
            return "fails", [refusal_by(runtime, failure, advice, None)]
        narrowed = self._narrowed(target, failure)
        node = self._blamed_node(failure, narrowed.culprit)
        if is_baseline and _may_be_the_inputs(failure, node):
            text = f"no usable input could be generated; pass --inputs. {wording.of_failure(failure)}"
            return "loads", [Evidence(claim, Seen.NOT_RUN, text)]
        refusal = self._refusal(target, failure, narrowed.culprit, node)
        if node is None and narrowed.narrowing.is_too_dear:
            message = f"{wording.of_failure(failure)}; no node was seen to fail alone"
            advice = "finding where it starts takes minutes in a model of this size; allow that with --time-limit 1800"
            advice = "; ".join([*fixed_sizes(self._candidate, runtime), advice])
            refusal = dataclasses.replace(refusal, text=message, advice=advice)
        return "fails", [refusal, *self._reproducer(target, narrowed, refusal)]

    def _left_behind(self, target: TargetState, failure: Failure, blockers: Sequence[Node]) -> list[Evidence]:
        """A device has named the nodes, so nothing is narrowed down unless a reproducer is asked for."""
        unresolved, summary = self._bench.legalizer.unresolved, wording.summary_of(failure)
        refusals = (self._refusal(target, unresolved[node].failure, None, node) for node in blockers)
        found = [dataclasses.replace(refusal, summary=summary) for refusal in refusals]
        if self._folder is not None:
            narrowing = Narrowing(self._candidate, target.runtime, failure)
            found += self._reproducer(target, Narrowed(narrowing, narrowing.culprit(blockers[0])), found[0])
        return found

    def _reproducer(self, target: TargetState, narrowed: Narrowed, refusal: Evidence) -> Iterator[Evidence]:
        if self._folder is None or narrowed.culprit is None:
            return
        folder = self._folder / target.runtime.name if len(self._bench.targets) > 1 else self._folder
        said = reproducer.write(
            self._staging, folder, self._candidate, target.runtime, narrowed.narrowing, narrowed.culprit
        )
        yield Evidence(refusal.claim, Seen.REMARK, said, "reproducer", "run reproduce.py there", refusal.place)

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
        return next((each for each in inner if each in self._bench.legalizer.unresolved), node)

    def _refusal(self, target: TargetState, failure: Failure, culprit: Culprit | None, node: Node | None) -> Evidence:
        runtime, unresolved = target.runtime, self._bench.legalizer.unresolved.get(node) if node else None
        message = wording.of_failure(failure)
        if culprit is not None and failure.seen is not Seen.MISSES_A_BOUND and not culprit.is_drift:
            message = wording.of_failure(dataclasses.replace(culprit.failure, sample=failure.sample))
        if cause := culprit and causes.of_wrong_values(self._candidate, runtime, failure, culprit):
            message += f"; {cause.text}"
            node = cause.node if culprit and node is culprit.nodes[-1] else node
        if culprit is not None and culprit.is_drift:
            message += f"; that takes {len(culprit.nodes)} nodes together, so the model is sensitive to rounding"
        if node is None:
            message += "; no part of the model fails by itself"
        else:
            message += f" [{culprit.description if culprit and node.removed else wording.of_node(node)}]"
        refusal = dataclasses.replace(refusal_by(runtime, failure, "", node), text=message)
        if unresolved and (repair := unresolved.problem.repair) and (by := unresolved.problem.by):
            advice = f"pass --unsafe to {repair.summary}"
            return dataclasses.replace(refusal, rule=by.name, advice=advice, caution=repair.unsafe)
        if unresolved and unresolved.conflicting_target:
            message += f"; {wording.of_conflict(runtime.name, unresolved.conflicting_target)}"
        advice = Adviser(self._bench, target, failure).advice(culprit, node, has_reproducer=self._folder is not None)
        return dataclasses.replace(refusal, text=message, advice=advice)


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
    if fact.kind != "tensor" or not algebra.shape_on_inputs(fact.shape):
        return True
    is_small = fact.size is not None and 0 < fact.size <= _PARAMETER_ELEMENTS
    is_parameter = (index > 0 and (fact.dtype in dtypes.INTEGERS or is_small)) or node.is_op("Range", "ConstantOfShape")
    return bool(fact.marks & FED) and fact.value is None and (is_parameter or fact.dtype == dtypes.STRING)

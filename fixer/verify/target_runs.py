"""Tells whether a target runs the whole result rightly."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..failures import Failure, FailureKind, Step
from ..results import Measurement
from ..runtimes.runtime import Runs, Runtime
from ..runtimes.worker import RunError, RunLimit
from . import tasks, ties, tolerances
from .baseline import Baseline, baseline_for, compare_with
from .candidate import Candidate
from .compare import Mismatch, Tolerance
from .inputs import Sample
from .log import Compared
from .side_by_side import samples_for_optimizer
from .tasks import Pair

_PLAINLY_WRONG = 0.2


@dataclass
class TargetRun:
    """How the result did in a target."""

    runtime: Runtime
    failures: list[Failure] = field(default_factory=list)
    comparisons: list[Compared] = field(default_factory=list)
    samples_run: int = 0
    remarks: list[str] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def worst(self) -> Failure | None:
        return min(self.failures, key=lambda failure: failure.is_minor, default=None)

    @property
    def fails(self) -> bool:
        return any(not failure.is_minor for failure in self.failures)


def stopped(runtime: Runtime, step: Step, error: RunError, candidate: Candidate | None = None) -> Failure:
    """A runtime's error as a failure, with the node of the candidate that it names."""
    complaint = runtime.complaint(error)
    node = candidate.node_named(complaint.node) if candidate else None
    return Failure(
        complaint.kind,
        str(runtime),
        complaint.cause,
        step,
        node,
        left_behind=complaint.left_behind,
        lacks_custom_operator=complaint.lacks_custom_operator,
        is_over_limit=isinstance(error, RunLimit),
    )


def tolerance_in(candidate: Candidate, runtime: Runtime) -> Tolerance:
    in_float32 = runtime.target.computes_in_float32(runtime) or candidate.result is not candidate.repaired
    usual = tolerances.between_runs(candidate.model, same_kernels=False, in_float32=in_float32)
    return tolerances.chosen(candidate.options, tolerances.loosest(usual, runtime, candidate.outcome))


def run_in_target(candidate: Candidate, runtime: Runtime, *, load_only: bool) -> TargetRun:
    candidate.executor.progress(f"trying it in {runtime.name}")
    if load_only or not runtime.target.runs_whole_models(runtime):
        return _loaded(candidate, runtime)
    return _in_baseline(candidate) if runtime is candidate.runtimes.baseline else _in_other(candidate, runtime)


def _loaded(candidate: Candidate, runtime: Runtime) -> TargetRun:
    usual = [sample.feeds for sample in candidate.samples if sample.is_usual]
    error = candidate.run_feeds(runtime, candidate.result, usual, optimize=True, load_only=True).load_error
    return TargetRun(runtime, [stopped(runtime, Step.LOAD, error, candidate)] if error else [])


def _stopped_on(candidate: Candidate, runtime: Runtime, error: RunError, sample: Sample) -> Failure:
    return dataclasses.replace(stopped(runtime, Step.RUN, error, candidate), sample=sample)


def _in_baseline(candidate: Candidate) -> TargetRun:
    """It must run with its optimizer off, as it is compared, and on, as it is used."""
    runtime = candidate.runtimes.baseline
    plain, found = candidate.runs(runtime), TargetRun(runtime)
    if plain.load_error:
        return TargetRun(runtime, [stopped(runtime, Step.LOAD, plain.load_error, candidate)])
    ran = []
    for index, sample in enumerate(candidate.samples):
        error = plain.error(index)
        if sample.must_run and plain.outputs(index) is not None:
            ran.append(sample)
        elif sample.must_run and error and (sample.given or not plain.ran):
            found.failures.append(_stopped_on(candidate, runtime, error, sample))
    found.samples_run = len(ran)
    chosen = samples_for_optimizer(candidate, ran)
    optimized = candidate.runs(runtime, samples=chosen, optimize=True)
    if optimized.load_error:
        return TargetRun(runtime, [stopped(runtime, Step.LOAD, optimized.load_error, candidate)])
    for index, sample in enumerate(chosen):
        if error := optimized.error(index):
            failure = _stopped_on(candidate, runtime, error, sample)
            found.failures.append(dataclasses.replace(failure, with_optimizer=True))
    # Unless the user asks about this runtime or a metric, the result must not depend on this machine's CPU.
    is_asked = candidate.options.has_named_targets or bool(candidate.options.metrics)
    if is_asked and runtime.target.exact_form(candidate.result.skeleton, runtime) is not None:
        _compare_with_exact_form(candidate, found, chosen, optimized)
    return found


def _compare_with_exact_form(candidate: Candidate, found: TargetRun, samples: Sequence[Sample], runs: Runs) -> None:
    """The baseline was run in another form than its users will run it, as it may miscompute this one.

    Both forms are optimized here, so that the optimizer's own rounding is not taken for that fault.
    """
    runtime, feeds = found.runtime, [sample.feeds for sample in samples]
    exact = candidate.run_feeds(runtime, candidate.result, feeds, optimize=True, in_exact_form=True)
    for index, sample in enumerate(samples):
        wanted, outputs = exact.outputs(index), runs.outputs(index)
        if wanted is not None and outputs is not None:
            baseline = Baseline(f"its exact form in {runtime.name}", candidate.result, runtime, sample, wanted)
            compared = compare_with(candidate, baseline, runtime, outputs, tolerance_in(candidate, runtime))
            if compared.wrong_output is not None:
                _record(found, sample, compared)


def _in_other(candidate: Candidate, runtime: Runtime) -> TargetRun:
    baselines = {sample: baseline_for(candidate, sample) for sample in candidate.samples if not sample.is_empty}
    usable = [sample for sample, baseline in baselines.items() if baseline] or list(baselines)
    if runtime.target.computes_in_float16 or candidate.options.metrics:
        # Unusual values would only show the limits of float16, or what the user's metric does not ask about.
        usable = [sample for sample in usable if not sample.is_stress]
    runs, found = candidate.runs(runtime, samples=usable, optimize=True), TargetRun(runtime)
    if runs.load_error and not runs.results:
        return TargetRun(runtime, [stopped(runtime, Step.LOAD, runs.load_error, candidate)])
    tolerance, found.remarks = tolerance_in(candidate, runtime), runtime.target.remarks(runs.printed)
    pairs = []
    for sample, result in zip(usable, runs.results):
        baseline = baselines[sample]
        if isinstance(result, RunError):
            may_be_the_input = baseline is None and not sample.given
            is_minor = sample.is_stress or (sample.is_edge and runs.ran > 0) or may_be_the_input
            found.failures.append(
                dataclasses.replace(_stopped_on(candidate, runtime, result, sample), is_minor=is_minor)
            )
            continue
        found.samples_run += not sample.is_stress
        if baseline is not None:
            _record(found, sample, compare_with(candidate, baseline, runtime, result, tolerance, by_task=True))
            got = [runtime.target.conformed(a, b, runtime) for a, b in zip(result, baseline.outputs)]
            pairs.append(Pair(sample, got, tasks.without_random(candidate, baseline.outputs)))
    _measure(candidate, found, pairs)
    # In float16 so many scores tie that a detector picks other boxes. A cut before the choice would not change that.
    is_accepted = candidate.options.unsafe or candidate.options.is_front or not runtime.target.computes_in_float16
    if not is_accepted and not found.fails and any(compared.has_ties for compared in found.comparisons):
        node = next(node for node in candidate.model.main if ties.chooses(node.op))
        cause = f"in float16, {runtime} settles scores that nearly tie in another way, so other items may be chosen"
        found.failures.append(Failure(FailureKind.WRONG_VALUES, str(runtime), cause, node=node, is_reordering=True))
    return found


def _measure(candidate: Candidate, found: TargetRun, pairs: Sequence[Pair]) -> None:
    if not found.comparisons:
        return
    sides = found.comparisons[0].comparison
    found.measurements = tasks.measured(candidate, sides.subject, sides.baseline, pairs)
    for missed in (each for each in found.measurements if not each.holds):
        failure = miscomputed(found.runtime, repr(missed.output), Mismatch("metric", missed, largest=missed.value))
        found.failures.append(dataclasses.replace(failure, sample=pairs[0].sample))
    # The user's inputs decide, and may lack what ours have, such as padding.
    for pair in (pair for pair in pairs if pairs[0].sample.given and not pair.sample.given and pair.sample.is_usual):
        for output, scores in tasks.scored(candidate, [pair]).items():
            if candidate.options.metrics and scores.value("relative") > _PLAINLY_WRONG:
                mismatch = Mismatch("average", scores.value("relative"), _PLAINLY_WRONG)
                failure = miscomputed(found.runtime, repr(output.name), mismatch)
                found.failures.append(dataclasses.replace(failure, sample=pair.sample, is_minor=True))


def _record(found: TargetRun, sample: Sample, compared: Compared) -> None:
    if not sample.is_stress:
        found.comparisons.append(compared)
    if compared.wrong_output is not None:
        failure = miscomputed(found.runtime, repr(compared.wrong_output.name), compared.mismatch)
        found.failures.append(dataclasses.replace(failure, sample=sample, is_minor=sample.is_stress))


def miscomputed(runtime: Runtime, output: str, mismatch: Mismatch | None) -> Failure:
    return Failure(FailureKind.WRONG_VALUES, str(runtime), output, Step.COMPARE, mismatch=mismatch)

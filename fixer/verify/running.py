"""Holds the result's runs against the original and against the expected outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..report import wording
from ..runtimes.runtime import Runs
from ..runtimes.worker import RunError, RunLimit
from ..text import counted
from . import compare, tasks, tolerances
from .baseline import Baseline, baseline_for, compare_with, may_run_in_reference, recorded
from .candidate import Candidate
from .compare import ANY, Tolerance
from .log import Log
from .tasks import Pair

_ADVICE = "find the repair that causes it with --ignore, and report it"


def refuse_if_over_limit(candidate: Candidate, log: Log) -> None:
    """At once, as every further run would take as long."""
    runs = candidate.own_runs
    for sample, result in zip(candidate.samples, runs.results):
        if isinstance(result, RunLimit):
            message = f"{runs.runtime.name} does not run it on {sample}: {result}"
            log.refuse("run-limit", message, "pass smaller --dim or --inputs, or --verify static")


def verify(candidate: Candidate, log: Log) -> None:
    runs = candidate.own_runs
    _record_runs(candidate, runs, log)
    if candidate.result is not candidate.original:
        _against_earlier(candidate, runs, log)
    _against_expected(candidate, runs, log)


def _record_runs(candidate: Candidate, runs: Runs, log: Log) -> None:
    due = [index for index, sample in enumerate(candidate.samples) if sample.must_run]
    ran = [outputs for index in due if (outputs := runs.outputs(index)) is not None]
    log.has_run |= bool(ran)
    if ran and runs.runtime.name not in log.targets:
        log.checks.append(f"runs in {runs.runtime.name} on {counted(len(ran), 'input')}")
    if ran and not any(map(compare.shows_something, ran)):
        log.unchecked.append("every output is empty, NaN or infinite on the inputs that were tried; pass --inputs")
    if log.says_why_nothing_ran:
        return
    for index in due if ran else due[:1]:
        if error := runs.error(index):
            place = f"on {candidate.samples[index]}" if runs.results else "at all"
            cause = runs.runtime.complaint(error).cause
            log.unchecked.append(f"{runs.runtime.name} does not run the result {place}: {cause}")


def _against_earlier(candidate: Candidate, runs: Runs, log: Log) -> None:
    for index, sample in enumerate(candidate.samples):
        result = runs.error(index) or runs.outputs(index)
        baseline = None if sample.is_stress else baseline_for(candidate, sample, may_be_result=False)
        if baseline is None or result is None:
            continue
        if isinstance(result, RunError):
            _stops_where_the_baseline_ran(candidate, baseline, runs, result, log)
            continue
        is_informative = any(map(compare.is_informative, baseline.outputs))
        if sample.is_empty and candidate.is_lowered and not is_informative:
            continue
        compared = compare_with(candidate, baseline, runs.runtime, result, _tolerance(candidate, baseline, runs))
        if compared.wrong_output is not None and _runtimes_disagree(candidate, baseline, result):
            log.notes.append(f"runtimes differ on what the original gives on {sample}, so that was not compared")
            continue
        if compared.wrong_output is not None:
            log.add(compared)
            message, summary = wording.of_comparison(compared, sample), f"the result does not match {baseline.title}"
            log.refuse("mismatch", message, _ADVICE, compared.wrong_output.producer, summary=summary)
            return
        if is_informative and not sample.is_empty:
            log.add(compared)
    if runs.ran and not log.comparisons and not candidate.outcome.is_requantized:
        where = f"{runs.runtime.name}, or not where the repairs keep its results"
        log.notes.append(f"the original does not run in {where}, so it is no baseline")


def _runtimes_disagree(candidate: Candidate, baseline: Baseline, result: Sequence[Any]) -> bool:
    """On the original, as on a mean over nothing. Unless the input is empty, the other must side with the result."""
    reference, sample = candidate.runtimes.reference, baseline.sample
    if sample.given or baseline.runtime is reference or not may_run_in_reference(candidate, baseline.version):
        return False
    other = candidate.runs(reference, baseline.version, [sample]).outputs(0)
    tolerance = tolerances.between_runs(candidate.model, same_kernels=False)

    def agrees(outputs: Sequence[Any]) -> bool:
        return other is not None and compare.first_mismatch(compare.outputs(other, outputs, tolerance)) is None

    return not agrees(baseline.outputs) and (agrees(result) or (sample.is_empty and other is not None))


def _tolerance(candidate: Candidate, baseline: Baseline, runs: Runs) -> Tolerance:
    loses_precision = any(finding.caution for finding in candidate.outcome.repairs)
    usual = tolerances.between_runs(
        candidate.model,
        same_kernels=baseline.runtime is runs.runtime and not candidate.is_lowered,
        in_float32=candidate.is_lowered or loses_precision,
    )
    return tolerances.chosen(candidate.options, tolerances.loosest(usual, runs.runtime, candidate.outcome))


def _stops_where_the_baseline_ran(
    candidate: Candidate, baseline: Baseline, runs: Runs, error: RunError, log: Log
) -> None:
    sample, complaint = baseline.sample, runs.runtime.complaint(error)
    ends_empty = sample.is_edge and any(getattr(output, "size", 1) == 0 for output in baseline.outputs)
    if (sample.is_empty or ends_empty) and candidate.is_lowered:
        log.notes.append(f"unlike {baseline.title}, the result stops on an empty input ({sample})")
    elif baseline.runtime is runs.runtime:
        message = (
            f"{runs.runtime.name} does not run the result on {sample}, and ran {baseline.title}: {complaint.cause}"
        )
        node = candidate.node_named(complaint.node)
        log.refuse("mismatch", message, _ADVICE, node, summary="the result stops where the original ran")


def _against_expected(candidate: Candidate, runs: Runs, log: Log) -> None:
    subject, baseline, pairs = f"the result in {runs.runtime.name}", "the expected outputs", []
    summary = "the result does not match the expected outputs"
    for index, sample in enumerate(candidate.samples):
        if sample.expected is None:
            continue
        got = runs.outputs(index)
        if got is None:
            advice = "make the model run here, or leave --expect out"
            log.refuse("mismatch", "the expected outputs could not be compared, as the model did not run", advice)
            return
        tolerance = tolerances.chosen(candidate.options, tolerances.against_source(candidate.model))
        wanted = [sample.expected.get(value.name, ANY) for value in candidate.outputs]
        pairs.append(Pair(sample, got, wanted))
        compared = recorded(candidate, subject, baseline, sample, tasks.differences(candidate, pairs[-1], tolerance))
        log.add(compared)
        if compared.wrong_output is not None:
            message, advice = wording.of_comparison(compared, sample), "check the given arrays, or set --tolerance"
            log.refuse("mismatch", message, advice, compared.wrong_output.producer, summary=summary)
    for missed in log.add_measurements(tasks.measured(candidate, subject, baseline, pairs)):
        message = f"{missed.output!r} {wording.of_missed_bound(missed)}"
        log.refuse("mismatch", message, "check the given arrays, or pass the float model as --against", summary=summary)

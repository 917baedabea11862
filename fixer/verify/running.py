"""Holds the result's runs against the original and against the expected outputs."""

from __future__ import annotations

from ..runtimes.runtime import Runs
from ..runtimes.worker import RunLimit
from ..text import counted
from . import compare, tolerances, trouble
from .bench import Bench


def own_runs(bench: Bench) -> Runs:
    """The result in the first runtime that loads it."""
    for runtime in bench.runtimes.evaluators:
        runs = bench.runs(runtime)
        if runs.load_error is None or runs.results:
            break
    return runs


def is_over_limit(bench: Bench) -> bool:
    """Refuse at once, as every further run would take as long."""
    runs = own_runs(bench)
    if errors := [result for result in runs.results if isinstance(result, RunLimit)]:
        message = f"{runs.runtime.name} does not run it on {bench.samples[len(runs.results) - 1]}: {errors[0]}"
        bench.log.refuse("run-limit", message, "pass smaller --dim or --inputs, or --verify static")
    return bool(errors)


def verify(bench: Bench) -> None:
    runs, log = own_runs(bench), bench.log
    usual = [index for index, sample in enumerate(bench.samples) if not sample.is_stress and not sample.is_empty]
    ran = [index for index in usual if runs.outputs(index) is not None]
    log.has_run |= bool(ran)
    if ran and runs.runtime.name not in log.targets:
        log.checks.append(f"runs in {runs.runtime.name} on {counted(len(ran), 'input')}")
    if ran and not any(compare.is_informative(output) for index in ran for output in runs.outputs(index) or [0]):
        log.unchecked.append("every output is empty, NaN or infinite on the inputs that were tried; pass --inputs")
    for index in usual if ran else usual[:1]:
        if error := runs.error(index):
            place = f"on {bench.samples[index]}" if runs.results else "at all"
            said = f"{runs.runtime.name} does not run the result {place}: {runs.runtime.complaint(error).cause}"
            if not log.failures and not any("was not" in note or "no usable" in note for note in log.unchecked):
                log.unchecked.append(said)
    if bench.result is not bench.original:
        _against_earlier(bench, runs)
    _against_expected(bench, runs)


def _against_earlier(bench: Bench, runs: Runs) -> None:
    log, is_lowered = bench.log, bench.result is not bench.repaired or bench.has_lowered
    compared = False
    for index, sample in enumerate(bench.samples):
        baseline = None if sample.is_stress else trouble.baseline_for(bench, index, of_result=False)
        if baseline is None:
            continue
        is_same_runtime = baseline.runs.runtime is runs.runtime
        if error := runs.error(index):
            complaint = runs.runtime.complaint(error)
            said = (
                f"{runs.runtime.name} does not run the result on {sample}, and ran {baseline.title}: {complaint.cause}"
            )
            if sample.is_empty and is_lowered:
                log.notes.append(f"unlike {baseline.title}, the result stops on an empty input ({sample})")
            elif is_same_runtime:
                log.refuse(
                    "mismatch",
                    said,
                    _ADVICE,
                    bench.node_named(complaint.node),
                    summary="the result stops where the original ran",
                )
            continue
        if runs.outputs(index) is None:
            continue
        loses_precision = any(finding.caution for finding in bench.outcome.repairs)
        tolerance = tolerances.between_runs(
            bench.outcome.model,
            same_kernels=is_same_runtime and not is_lowered,
            in_float32=is_lowered or loses_precision,
        )
        tolerance = tolerances.chosen(bench.options, tolerance)
        comparison, wrong = trouble.against_baseline(bench, runs, baseline, tolerance)
        shows = any(map(compare.is_informative, baseline.runs.outputs(index) or ()))
        if sample.is_empty and is_lowered and not shows:
            continue
        log.comparisons += [comparison] if wrong or (shows and not sample.is_empty) else []
        compared |= shows
        if wrong is not None:
            log.refuse(
                "mismatch", wrong[1], _ADVICE, wrong[0].producer, summary=f"the result does not match {baseline.title}"
            )
            return
    if runs.ran and not compared and not log.comparisons:
        log.notes.append(
            f"the original does not run in {runs.runtime.name}, or not where the repairs keep its results, "
            "so it is no baseline"
        )


_ADVICE = "find the repair that causes it with --ignore, and report it"


def _against_expected(bench: Bench, runs: Runs) -> None:
    for index, sample in enumerate(bench.samples):
        if sample.expected is None:
            continue
        got, advice = runs.outputs(index), "check the given arrays, or set --tolerance"
        if got is None:
            advice = "make the model run here, or leave --expect out"
            bench.log.refuse("mismatch", "the expected outputs could not be compared, as the model did not run", advice)
            return
        tolerance = tolerances.against_source(bench.outcome.model)
        tolerance = tolerances.chosen(bench.options, tolerance)
        wanted = [sample.expected.get(value.name, ...) for value in bench.outputs]
        found = trouble.held(got, wanted, tolerance, None, sample.feeds, exact_type=False)
        names = f"the result in {runs.runtime.name}", "the expected outputs"
        comparison, wrong = trouble.mismatch_of(bench, names, sample, found)
        bench.log.comparisons.append(comparison)
        if wrong is not None:
            bench.log.refuse(
                "mismatch",
                wrong[1],
                advice,
                wrong[0].producer,
                summary="the result does not match the expected outputs",
            )

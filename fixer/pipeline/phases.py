"""The phases, each with the state that it needs and the one that it ensures."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ..graph.build import build
from ..judge import tasks
from ..judge.claims import MEETS_METRICS, REWRITES_HOLD, RUNS
from ..judge.evidence import Evidence, Seen
from ..judge.inputs import given
from ..legalize import probing
from ..legalize.fitting import Fitting
from ..legalize.legalizer import in_order
from ..legalize.verdicts import Verdicts
from ..legalize.workbench import Workbench
from ..options import Options, default_targets
from ..precision.converting import stamp
from ..precision.overflow import Float16Overflow
from ..results import Comparison, Measurement
from ..running.candidate import Candidate
from ..runtimes.targets import SPEC
from ..signature import adapting, cutting, interface, rows
from ..verify import coverage, observing, real_rounding, running, sampling, static
from ..verify.rewrite_check import check_rewrites
from .contracts import Done, Phase, Skipped, State
from .work import Work


def for_the_cpu(options: Options) -> Options:
    """Without the demands, which only the front of `--rest` must meet."""
    return dataclasses.replace(
        options,
        targets=default_targets(),
        pythons={},
        target_options={},
        opset=None,
        without=(),
        only_operators=None,
        max_rank=None,
        precision=None,
        has_named_targets=False,
    )


def repair(work: Work, candidate: Candidate) -> Done:
    interface.require_known_names(candidate.model, candidate.options)
    cutting.require_known_names(candidate.model, candidate.options)
    candidate = candidate.after_repairs(work.rewriter.mend(work.repair_rules))
    if candidate.outcome.is_refused:
        interface.require_met_conditions(candidate)
        return Done(candidate)
    return Done(candidate, () if work.job.rest else interface.open_sizes(candidate))


def validate(work: Work, candidate: Candidate) -> Done:
    if static.checker_error(candidate.result):
        # The checker is a target too: it infers branches that never run.
        general = [rule for rule in work.rules if rule.is_workaround and rule.target == SPEC]
        candidate = candidate.after_repairs(work.rewriter.mend(in_order([*work.repair_rules, *general])))
    is_invalid = static.checker_error(candidate.result) and not candidate.outcome.is_refused
    return Done(candidate, static.verify(candidate) if is_invalid else ())


def choose_inputs(work: Work, candidate: Candidate) -> Done | Skipped:
    options, job = candidate.options, work.job
    if options.verify != "run":
        is_asked_for_less = not job.checking or (options.verify == "static" and bool(options.runtime_targets))
        not_run = [Evidence(RUNS, Seen.NOT_RUN if is_asked_for_less else Seen.REMARK, "the model was not run")]
        if options.verify == "static":
            return Skipped(not_run)
        candidate, _ = sampling.choose(candidate, (), has_reference=False)
        return Done(candidate, not_run) if candidate.samples else Skipped(not_run)
    is_measured = job.expect or work.reference or options.has_named_targets or options.precision
    if not options.has_metrics_from_settings or is_measured:
        tasks.require_suited_metrics(candidate)
    samples = given.given_samples(candidate.outcome, options, job.inputs, job.expect, work.former_names)
    candidate, evidence = sampling.choose(candidate, samples, has_reference=work.reference is not None)
    if not candidate.samples:
        return Skipped(evidence)
    return Done(probing.with_trusted_runtimes(candidate), [*evidence, *running.over_the_limit(candidate)])


def check_each_rewrite(work: Work, candidate: Candidate) -> Done | Skipped:
    if candidate.options.verify != "run":
        return Skipped()
    ledger = work.rewriter.ledger
    rewrites = ledger.distinct_rewrites()
    evidence = list(check_rewrites(candidate, rewrites))
    counted = sum(each.count for each in work.evidence if each.seen is Seen.REWRITE_ON_THE_WHOLE)
    on_the_whole = Evidence(REWRITES_HOLD, Seen.REWRITE_ON_THE_WHOLE, count=ledger.checked_on_the_whole - counted)
    return Done(candidate, [*evidence, on_the_whole])


def observe(work: Work, candidate: Candidate) -> Done | Skipped:
    if candidate.options.verify != "run":
        return Skipped()
    reference = work.reference.model if work.reference else None
    # What a conversion has left in float32 stands, and its own verdict follows.
    is_converted = stamp.is_converted(candidate)
    rules = [rule for rule in work.repair_rules if not (is_converted and isinstance(rule, Float16Overflow))]
    return Done(*observing.apply_run_rules(candidate, work.rewriter, rules, reference))


def mend_precision(work: Work, candidate: Candidate) -> Done | Skipped:
    if work.reference is None or not candidate.options.metrics:
        return Skipped()
    # Few runs need it, and it is slow to import.
    from ..precision.mending.mend import Mending

    mending = Mending(candidate, work.reference)
    mended = mending.run()
    if mended is None:
        return Skipped(mending.evidence)
    work.held_out = mended.held_out
    work.rewriter = work.rewriter.requantized(build(mended.model, candidate.executor.stored.filled), mended.findings)
    outcome = work.rewriter.mend([rule for rule in work.rules if not rule.is_workaround])
    return Done(candidate.after_repairs(outcome), mending.evidence)


def legalize(work: Work, candidate: Candidate) -> Done:
    options = for_the_cpu(candidate.options) if work.job.rest else candidate.options
    ports = list(interface.declared(candidate.model))
    work.bench = Workbench(dataclasses.replace(candidate, options=options), work.rewriter, work.rules)
    fitted = dataclasses.replace(Fitting(work.bench).run(), options=candidate.options)
    return Done(fitted, interface.lost_names(ports, fitted.model))


def check_statically(work: Work, candidate: Candidate) -> Done:
    work.job.progress("checking")
    return Done(candidate, static.verify(candidate))


def judge_targets(work: Work, candidate: Candidate) -> Done:
    assert work.bench is not None
    return Done(candidate, Verdicts(work.bench, work.staging, work.job.reproducer).evidence())


def against_the_original(work: Work, candidate: Candidate) -> Iterator[Evidence]:
    if candidate.precision:
        return real_rounding.verify(candidate)
    return running.against_the_original(candidate, work.evidence)


def of_the_interface(work: Work, candidate: Candidate) -> Iterator[Evidence]:
    yield from rows.verify(candidate)
    if work.adapted is not None and work.adapted.proto is not None:
        yield from adapting.verify(candidate, work.adapted)


def compare(work: Work, candidate: Candidate) -> Done | Skipped:
    if candidate.options.verify != "run":
        return Skipped()
    evidence = [*running.of_the_runs(candidate, work.evidence), *against_the_original(work, candidate)]
    # Before a conversion, these were checked in float32.
    exact = () if work.job.options.precision else of_the_interface(work, candidate)
    return Done(candidate, [*evidence, *running.against_the_expected(candidate), *exact])


def compare_with_reference(work: Work, candidate: Candidate) -> Done | Skipped:
    if work.reference is None or (work.job.rest and candidate.parts is None):
        return Skipped()
    from ..precision import against

    return Done(candidate, against.verify(candidate, work.reference, work.held_out))


def note_the_gaps(work: Work, candidate: Candidate) -> Done:
    options, details = candidate.options, [each.detail for each in work.evidence]
    evidence = list(coverage.of_sizes(candidate)) if options.strict else []
    if any(isinstance(detail, Comparison) for detail in details):
        evidence += coverage.of_branches(candidate)
    if options.metrics and not any(isinstance(each, Measurement) and each.bound is not None for each in details):
        text = "no metric was measured: that takes --against, --expect or a run in a named target"
        evidence.append(Evidence(MEETS_METRICS, Seen.REMARK, text))
    return Done(candidate, evidence)


REPAIR = (
    Phase("repair", repair, State.LOADED, State.REPAIRED),
    Phase("validate", validate, State.REPAIRED, State.VALID),
)
CHECK_REPAIRS = Phase("check repairs", check_each_rewrite, State.VALID, State.REPAIRS_CHECKED)
PREPARE = (
    Phase("choose inputs", choose_inputs, State.VALID, State.HAS_INPUTS),
    CHECK_REPAIRS,
    Phase("observe", observe, State.HAS_INPUTS, State.OBSERVED),
    Phase("mend precision", mend_precision, State.OBSERVED, State.PRECISE),
)
FIT = (
    Phase("legalize", legalize, State.VALID, State.LEGALIZED),
    Phase("validate again", check_statically, State.LEGALIZED, State.STILL_VALID),
    Phase("check lowerings", check_each_rewrite, State.STILL_VALID, State.LOWERINGS_CHECKED),
    Phase("judge targets", judge_targets, State.STILL_VALID, State.FITS_TARGETS),
)
COMPARE = (
    Phase("compare", compare, State.FITS_TARGETS, State.MATCHES_BASELINE),
    Phase("compare with reference", compare_with_reference, State.FITS_TARGETS, State.MATCHES_REFERENCE, explains=True),
    Phase("note the gaps", note_the_gaps, State.FITS_TARGETS, State.COVERED),
)

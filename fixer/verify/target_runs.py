"""Tells whether a target runs the whole result rightly."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..graph import dtypes
from ..judge.choices import choices_in
from ..judge.claims import runs_in
from ..judge.elements import Mismatch
from ..judge.evidence import Seen
from ..judge.failures import Failure, Step
from ..judge.matching import Match, Wrong
from ..judge.tasks import Pair
from ..judge.terms import Terms
from ..judge.tolerance import Distance, Standard
from ..rewriter.banned_types import banned_types
from ..running.candidate import Candidate
from ..running.samples import Edge, Sample
from ..running.side_by_side import samples_for_optimizer
from ..running.sides import Side
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Runs, Runtime
from ..runtimes.worker import RunError, RunLimit
from .baseline import Baselines, promised_bits, with_result
from .sampling import is_heavy

# Whoever asks for a half type accepts that a near tie goes the other way now and then.
_REORDERED_BY_CHANCE = 1 / 16


@dataclass
class TargetRun:
    """How the result did in a target."""

    runtime: Runtime
    failure: Failure | None = None
    matches: list[Match] = field(default_factory=list)
    samples_run: int = 0
    remarks: list[str] = field(default_factory=list)
    interface_notes: list[str] = field(default_factory=list)
    extent: str = ""
    """What stood in for the runs that an emulator is too slow for."""

    @property
    def fails(self) -> bool:
        return self.failure is not None and self.failure.refuses

    @property
    def mask_advice(self) -> str:
        return next(filter(None, (match.mask_advice for match in self.matches)), "")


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
        seen=Seen.STOPS,
    )


def miscomputed(runtime: Runtime, output: str, mismatch: Mismatch | None) -> Failure:
    return Failure(FailureKind.WRONG_VALUES, str(runtime), output, Step.COMPARE, mismatch=mismatch, seen=Seen.DIFFERS)


def terms_in(candidate: Candidate, runtime: Runtime) -> Terms:
    distance = Distance.HALF_DEVICE if runtime.target.computes_in_float16 else Distance.OTHER_KERNELS
    if runtime.target.is_baseline:
        distance = Distance.OPTIMIZED
    # A real device also rounds inside its kernels, which counts for little beside the few bits of bfloat16.
    only_rounds = runtime is candidate.rounded or candidate.precision == dtypes.BFLOAT16
    standard = Standard(
        Distance.HALF_DEVICE if candidate.precision else distance,
        in_float32=runtime.target.computes_in_float32(runtime) or candidate.result is not candidate.repaired,
        exact_type=not banned_types(candidate.options),
        stated=candidate.options.tolerance,
        converted_to=candidate.precision if only_rounds else 0,
    )
    subject = Side.of(candidate, runtime, candidate.result, optimize=True)
    return Terms(candidate, runs_in(runtime.name), subject, standard, promised_bits(candidate, runtime))


def run_in_target(
    candidate: Candidate, runtime: Runtime, *, load_only: bool, earlier: Failure | None = None
) -> TargetRun:
    """`earlier` is how the last version failed."""
    candidate.executor.progress(f"trying it in {runtime.name}")
    if load_only or not runtime.target.runs_whole_models(runtime):
        return loaded_in(candidate, runtime)
    if runtime is candidate.runtimes.baseline and candidate.precision and candidate.samples:
        return on_samples(candidate, runtime, _for_its_own_kernels(candidate))
    if runtime is candidate.runtimes.baseline:
        return _in_baseline(candidate)
    if earlier is not None and earlier.sample is not None and runtime.target.computes_in_float16:
        # A run on an emulated device is dear, and most attempts fail where the last one did.
        samples = candidate.samples
        count = max(index + 1 for index, each in enumerate(samples) if each.is_usual or each is earlier.sample)
        failure = (first := on_samples(candidate, runtime, samples[:count])).failure
        if failure is not None and failure.seen in (Seen.DIFFERS, Seen.STOPS):
            return first
    return on_samples(candidate, runtime, candidate.samples)


def _for_its_own_kernels(candidate: Candidate) -> list[Sample]:
    """All samples of a converted model are run under real rounding. A few show that the optimizer does no harm."""
    usual = [sample for sample in candidate.samples if (sample.must_run or sample.switches) and not sample.is_extra]
    if candidate.options.metrics:
        # A metric on fewer samples would be another one.
        return [sample for sample in usual if sample.given] or [s for s in candidate.samples if s.is_usual]
    smallest = sorted(usual, key=lambda sample: (not sample.given, sample.input_bytes))[:1]
    return smallest if any(is_heavy(candidate, each) for each in smallest) else samples_for_optimizer(candidate, usual)


def loaded_in(candidate: Candidate, runtime: Runtime) -> TargetRun:
    feeds = [sample.feeds for sample in candidate.samples if sample.is_usual]
    error = candidate.run_feeds(runtime, candidate.for_the_target, feeds, optimize=True, load_only=True).load_error
    return TargetRun(runtime, stopped(runtime, Step.LOAD, error, candidate) if error else None)


def _stopped_on(candidate: Candidate, runtime: Runtime, error: RunError, sample: Sample) -> Failure:
    return dataclasses.replace(stopped(runtime, Step.RUN, error, candidate), sample=sample)


def _in_baseline(candidate: Candidate) -> TargetRun:
    """It must run with its optimizer off, as it is compared, and on, as it is used."""
    runtime, options = candidate.runtimes.baseline, candidate.options
    plain = candidate.runs(runtime)
    if plain.load_error:
        return TargetRun(runtime, stopped(runtime, Step.LOAD, plain.load_error, candidate))
    ran = [sample for index, sample in enumerate(candidate.samples) if plain.outputs(index) is not None]
    for index, sample in enumerate(candidate.samples):
        if (error := plain.error(index)) and sample.must_run and (sample.given or not ran):
            return TargetRun(runtime, _stopped_on(candidate, runtime, error, sample))
    if candidate.awaits_conversion and not options.has_named_targets:
        return TargetRun(runtime, samples_run=len(ran))
    chosen = samples_for_optimizer(
        candidate, [s for s in ran if s.must_run or s.switches or s.edge is Edge.EMPTY_CACHE]
    )
    optimized = candidate.runs(runtime, samples=chosen, optimize=True)
    if optimized.load_error:
        return TargetRun(runtime, stopped(runtime, Step.LOAD, optimized.load_error, candidate))
    for index, sample in enumerate(chosen):
        if error := optimized.error(index):
            failure = _stopped_on(candidate, runtime, error, sample)
            return TargetRun(runtime, dataclasses.replace(failure, with_optimizer=True))
    found = TargetRun(runtime, samples_run=len(ran))
    # Unless the user asks about this runtime or a metric, the result must not depend on this machine's CPU.
    is_asked = options.has_named_targets or bool(options.metrics)
    if is_asked and candidate.parts is None and runtime.target.exact_form(candidate.result.skeleton, runtime):
        found.failure = _against_its_exact_form(candidate, chosen, optimized)
    if options.metrics and options.has_named_targets and found.failure is None:
        return dataclasses.replace(on_samples(candidate, runtime, candidate.samples), samples_run=len(ran))
    return found


def _against_its_exact_form(candidate: Candidate, samples: Sequence[Sample], runs: Runs) -> Failure | None:
    """The baseline was run in another form than its users will run it, as it may miscompute this one.

    Both forms are optimized here, so that the optimizer's own rounding is not taken for that fault.
    """
    runtime, feeds = runs.runtime, [sample.feeds for sample in samples]
    exact = candidate.run_feeds(runtime, candidate.result, feeds, optimize=True, in_exact_form=True)
    side, title = Side.of(candidate, runtime, candidate.result), f"its exact form in {runtime.name}"
    pairs = [
        Pair(sample, got, wanted, title=title, baseline=side)
        for index, sample in enumerate(samples)
        if (got := runs.outputs(index)) is not None and (wanted := exact.outputs(index)) is not None
    ]
    terms = dataclasses.replace(terms_in(candidate, runtime), by_task=False)
    wrong = Match(terms, pairs).wrong
    return _failure(candidate, runtime, wrong) if wrong else None


def on_samples(candidate: Candidate, runtime: Runtime, samples: Sequence[Sample]) -> TargetRun:
    """Against the baseline."""
    baselines = Baselines(candidate)
    wanted = {sample: baselines.pair(sample) for sample in samples if sample.edge is not Edge.EMPTY}
    # Without a baseline, the target's own runs are all that there is to see.
    usable = [sample for sample, pair in wanted.items() if pair] or [sample for sample in wanted if sample.must_run]
    runs = candidate.runs(runtime, samples=usable, optimize=True)
    if runs.load_error and not runs.results:
        return TargetRun(runtime, stopped(runtime, Step.LOAD, runs.load_error, candidate))
    found = TargetRun(runtime, samples_run=runs.ran, remarks=runtime.target.remarks(runs.printed))
    if candidate.parts is None and (outputs := runs.outputs(0)) is not None:
        found.interface_notes = runtime.target.interface_notes(candidate.result.skeleton, runs.printed, outputs)
    pairs = [with_result(pair, result, runtime) for s, result in zip(usable, runs.results) if (pair := wanted[s])]
    if runs.load_error:
        found.failure = stopped(runtime, Step.LOAD, runs.load_error, candidate)
    if not pairs:
        errors = ((s, result) for s, result in zip(usable, runs.results) if isinstance(result, RunError))
        for sample, error in (each for each in errors if each[0].given or not runs.ran):
            return dataclasses.replace(found, failure=_stopped_on(candidate, runtime, error, sample))
        return found
    match = Match(terms_in(candidate, runtime), pairs)
    found.matches.append(match)
    if wrong := match.wrong or match.worth_mending:
        found.failure = _failure(candidate, runtime, wrong)
    return found if found.fails else dataclasses.replace(found, failure=_reordering(candidate, match) or found.failure)


def _failure(candidate: Candidate, runtime: Runtime, wrong: Wrong) -> Failure:
    if wrong.error is not None:
        failure = stopped(runtime, Step.RUN, wrong.error, candidate)
    else:
        failure = miscomputed(runtime, repr(wrong.output), wrong.mismatch)
    return dataclasses.replace(failure, sample=wrong.sample, seen=wrong.seen, inner_values=wrong.inner_values)


def _reordering(candidate: Candidate, match: Match) -> Failure | None:
    """In float16 so many scores tie that a detector picks other boxes. No cut of the model would change that."""
    runtime, options = match.terms.subject.runtime, candidate.options
    is_too_often = match.reordered_share > (_REORDERED_BY_CHANCE if candidate.precision else 0)
    if not is_too_often or not match.terms.subject.is_in_half or options.unsafe or options.is_split:
        return None
    names = [choice.node.output[0] for choice in choices_in(candidate.repaired_region) if choice.reorders]
    node = next((value.producer for value in candidate.model.main.definitions() if value.name in names), None)
    who = runtime if runtime is candidate.rounded else f"in {options.half_type or 'float16'}, {runtime}"
    cause = f"{who} settles scores that nearly tie in another way, so other items may be chosen"
    return Failure(FailureKind.WRONG_VALUES, str(runtime), cause, node=node, seen=Seen.REORDERS)

"""The way of a model, from its file to OUT. `PHASES` is the list on the architecture page."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from .deadline import OutOfTime
from .errors import LimitError, UsageError
from .files import stored as storage
from .files.staging import staged
from .files.stored import Source
from .graph.build import build
from .legalize import probing
from .legalize.fitting import Fitting, baseline_demands
from .legalize.legalizer import Legalizer, in_order
from .legalize.verdicts import Verdicts
from .options import Options
from .precision import against
from .precision.mending.mend import Mending
from .precision.reference import Reference, opened
from .report.result import Result
from .results import Finding, Verification
from .rewriter import registry
from .rewriter.mend import Rewriter
from .rewriter.rule import BaseRule
from .runtimes.installed import Runtimes
from .runtimes.targets import SPEC
from .signature import cutting, interface, rows, shaping
from .verify import arrays, cost, observing, running, sampling, side_by_side, static, strict, tasks
from .verify.arrays import Arrays
from .verify.candidate import Candidate
from .verify.executor import Executor
from .verify.inputs import Sample
from .verify.log import Log
from .verify.rewrite_check import check_rewrites


@dataclass(frozen=True)
class Job:
    source: Source
    options: Options
    destination: Path | None = None
    inputs: Sequence[Arrays] = ()
    expect: Sequence[Arrays] = ()
    progress: Callable[[str], None] = lambda _: None
    checking: bool = False
    against: Source | None = None
    reproducer: Path | None = None
    before_saving: Callable[[Result], None] = lambda _: None
    """Given the result as it will be. If it raises, nothing is written."""


@dataclass
class Work:
    """What the phases share besides the candidate."""

    job: Job
    rewriter: Rewriter
    rules: Sequence[BaseRule]
    reference: Reference | None
    log: Log
    former_names: frozenset[str]
    """Of the inputs and outputs, before any was cut off."""
    fitting: Fitting | None = None
    held_out: Mapping[Sample, Sequence[int]] = field(default_factory=dict)
    """The rows of the given inputs that the search for precisions has not seen."""

    @functools.cached_property
    def repair_rules(self) -> list[BaseRule]:
        """With the rules for `--shape` and `--pin`, and the lowerings that the baseline's runtime needs."""
        options, general = self.job.options, [rule for rule in self.rules if not rule.is_workaround]
        legalizer = Legalizer(options, baseline_demands(options, self.rewriter.runtimes))
        return in_order(
            [*general, legalizer, *shaping.rules_for(self.rewriter.model, options), *cutting.rules_for(options)]
        )


class State(enum.Enum):
    LOADED = "there is a view of the graph; large weights stay in their file"
    REPAIRED = "no rule finds a fault, and the inputs have the shapes that were asked for"
    VALID = "the ONNX check passes"
    HAS_INPUTS = "there are inputs to run it on, and a runtime to trust"
    REPAIRS_CHECKED = "each repair has passed its own check"
    OBSERVED = "no rule finds a fault in its runs"
    PRECISE = "it meets each `--metric` if a mix of precisions does; this version is the baseline for what follows"
    LEGALIZED = "it fits each demand, as far as lowerings reach"
    STILL_VALID = "the ONNX check and our own inference pass, and every declaration is true"
    LOWERINGS_CHECKED = "each lowering has passed its own check"
    FITS_TARGETS = "each target takes it"
    MATCHES_BASELINE = "it gives what the original gives, and what is expected"
    MATCHES_REFERENCE = "it is near enough to the model of `--against`"
    WELL_KNOWN = "enough is known of it for `--strict`"


@dataclass(frozen=True)
class Phase:
    """It has its turn if the model is in the state that it `needs`. Unless it refuses the model, `ensures` holds."""

    name: str
    step: Callable[[Work, Candidate], Candidate]
    needs: State
    ensures: State
    runs_the_model: bool = False
    """Then it is passed over with `--verify static` and `--check`."""


def repair(work: Work, candidate: Candidate) -> Candidate:
    interface.require_known_names(candidate.model, candidate.options)
    cutting.require_known_names(candidate.model, candidate.options)
    candidate = candidate.after_repairs(work.rewriter.mend(work.repair_rules))
    if candidate.outcome.is_refused:
        interface.require_met_conditions(candidate)
    else:
        interface.refuse_dynamic_sizes(candidate, work.log)
    return candidate


def validate(work: Work, candidate: Candidate) -> Candidate:
    if static.checker_error(candidate.result):
        # The checker is a target too: it infers branches that never run.
        general = [rule for rule in work.rules if rule.is_workaround and rule.target == SPEC]
        candidate = candidate.after_repairs(work.rewriter.mend(in_order([*work.repair_rules, *general])))
    if static.checker_error(candidate.result) and not candidate.outcome.is_refused:
        static.verify(candidate, work.log)
    return candidate


def choose_inputs(work: Work, candidate: Candidate) -> Candidate:
    if candidate.options.verify == "static":
        return candidate
    tasks.require_suited_metrics(candidate)
    given = arrays.given_samples(candidate.outcome, work.job.inputs, work.job.expect, work.former_names)
    candidate = sampling.choose(candidate, given, work.log)
    if candidate.options.verify == "run" and candidate.samples:
        running.refuse_if_over_limit(candidate, work.log)
    return probing.with_trusted_runtimes(candidate) if candidate.options.verify == "run" else candidate


def check_each_rewrite(work: Work, candidate: Candidate) -> Candidate:
    ledger = work.rewriter.ledger
    if rewrites := ledger.distinct_rewrites():
        check_rewrites(candidate.executor, rewrites, candidate.outcome.solution, work.log)
    work.log.whole_model_rewrites = ledger.checked_on_the_whole
    return candidate


def observe(work: Work, candidate: Candidate) -> Candidate:
    reference = work.reference.model if work.reference else None
    return observing.apply_run_rules(candidate, work.rewriter, work.repair_rules, work.log, reference)


def mend_precision(work: Work, candidate: Candidate) -> Candidate:
    if work.reference is None or not candidate.options.metrics:
        return candidate
    mended = Mending(candidate, work.reference, work.log).run()
    if mended is None:
        return candidate
    work.held_out = mended.held_out
    work.rewriter = work.rewriter.requantized(build(mended.model, candidate.executor.stored.filled), mended.findings)
    return candidate.after_repairs(work.rewriter.mend([rule for rule in work.rules if not rule.is_workaround]))


def legalize(work: Work, candidate: Candidate) -> Candidate:
    work.fitting = Fitting(candidate, work.rewriter, work.rules)
    return work.fitting.run()


def check_statically(work: Work, candidate: Candidate) -> Candidate:
    work.job.progress("checking")
    static.verify(candidate, work.log)
    return candidate


def judge_targets(work: Work, candidate: Candidate) -> Candidate:
    assert work.fitting is not None
    Verdicts(work.fitting, work.log, work.job.reproducer).record()
    return candidate


def compare(work: Work, candidate: Candidate) -> Candidate:
    running.verify(candidate, work.log)
    rows.verify(candidate, work.log)
    return candidate


def compare_with_reference(work: Work, candidate: Candidate) -> Candidate:
    if work.reference is not None:
        against.verify(candidate, work.reference, work.log, work.held_out)
    if candidate.options.metrics and all(each.bound is None for each in work.log.measurements):
        work.log.unchecked.append("no metric was measured: that takes --against, --expect or a run in another target")
    return candidate


def be_strict(work: Work, candidate: Candidate) -> Candidate:
    if candidate.options.strict and not work.log.failures:
        strict.verify(candidate, work.log, checking=work.job.checking)
    return candidate


PHASES = (
    Phase("repair", repair, State.LOADED, State.REPAIRED),
    Phase("validate", validate, State.REPAIRED, State.VALID),
    Phase("choose inputs", choose_inputs, State.VALID, State.HAS_INPUTS),
    Phase("check repairs", check_each_rewrite, State.HAS_INPUTS, State.REPAIRS_CHECKED, runs_the_model=True),
    Phase("observe", observe, State.REPAIRS_CHECKED, State.OBSERVED, runs_the_model=True),
    Phase("mend precision", mend_precision, State.OBSERVED, State.PRECISE, runs_the_model=True),
    Phase("legalize", legalize, State.PRECISE, State.LEGALIZED),
    Phase("validate again", check_statically, State.LEGALIZED, State.STILL_VALID),
    Phase("check lowerings", check_each_rewrite, State.STILL_VALID, State.LOWERINGS_CHECKED, runs_the_model=True),
    Phase("judge targets", judge_targets, State.LOWERINGS_CHECKED, State.FITS_TARGETS),
    Phase("compare", compare, State.FITS_TARGETS, State.MATCHES_BASELINE, runs_the_model=True),
    # It also has its turn after a mismatch, as it can name the node that adds the error.
    Phase(
        "compare with reference",
        compare_with_reference,
        State.FITS_TARGETS,
        State.MATCHES_REFERENCE,
        runs_the_model=True,
    ),
    Phase("be strict", be_strict, State.MATCHES_BASELINE, State.WELL_KNOWN),
)


def run(job: Job, runtimes: Runtimes) -> Result:
    """Load the model, take it through the phases, and write it if the result is `ok`."""
    options = job.options
    rules = registry.chosen(options)
    if options.verify != "run" and (job.inputs or job.expect or job.against is not None):
        raise UsageError("inputs, expected outputs and a reference need a run, which static verification does not make")
    job.progress("loading")
    stored = storage.load(job.source)
    with bounded_work(), staged(stored, job.destination) as stage:
        executor = Executor(stored, stage, runtimes, job.progress)
        if options.verify == "run":
            side_by_side.preload_original(executor)
        rewriter = Rewriter(build(stored.proto, stored.filled), options, runtimes, job.progress)
        declared = interface.declared(rewriter.model)
        original = Candidate.of_original(
            options, executor, rewriter.outcome(rewriter.context()), cutting.baseline(stored, options)
        )
        with opened(job.against, runtimes, job.progress) as reference:
            work = Work(job, rewriter, rules, reference, Log(), frozenset(name for _, name in declared))
            try:
                with runtimes.deadline.after(options.time_limit):
                    candidate = _through_the_phases(work, original)
            except OutOfTime:
                return _unfinished(work, original, "time-limit", f"the limit of {options.time_limit:g} s is reached")
            except KeyboardInterrupt:
                _unfinished(work, original, "interrupted", "it was interrupted")
                raise
        return _saved(work, candidate, tuple(interface.changes(declared, candidate.model)))


def _through_the_phases(work: Work, candidate: Candidate) -> Candidate:
    reached = {State.LOADED}
    for phase in PHASES:
        if phase.needs not in reached:
            continue
        failures = len(work.log.failures)
        if candidate.options.verify == "run" or not phase.runs_the_model:
            candidate = phase.step(work, candidate)
        if len(work.log.failures) == failures and not candidate.outcome.is_refused:
            reached.add(phase.ensures)
    return candidate


def _unfinished(work: Work, original: Candidate, rule: str, reason: str) -> Result:
    """What is known so far. The graph may be halfway through an edit, so only finished versions are used."""
    candidate = work.fitting.candidate if work.fitting else original
    if work.fitting is not None:
        Verdicts(work.fitting, work.log, work.job.reproducer).record_unfinished()
    work.log.refuse(rule, f"{reason} before the model was verified", "allow more time", summary=reason)
    outcome = work.rewriter.outcome(candidate.outcome.context)
    return _saved(work, dataclasses.replace(candidate, outcome=outcome), ())


def _verification(candidate: Candidate, log: Log) -> Verification:
    if candidate.outcome.is_refused:
        return Verification()
    if candidate.options.verify == "run":
        return log.closed("run")
    log.unchecked.append("the model was not run")
    return log.closed("static")


def _findings(work: Work, candidate: Candidate) -> list[Finding]:
    """Where a demand is not met, the lowerings that were tried for it helped nobody."""
    findings = work.log.merged(candidate.outcome.findings)
    if work.fitting is None or not work.fitting.has_failed:
        return findings
    made, worth_knowing = candidate.outcome.repairs[candidate.repaired.repairs :], work.fitting.legalizer.miscomputed
    tried = {id(each) for each in made if (each.node, each.operator, each.scope) not in worth_knowing}
    return [finding for finding in findings if id(finding) not in tried]


def _saved(work: Work, candidate: Candidate, interface_changes: tuple[str, ...]) -> Result:
    """OUT is replaced in one step, and only if no fault remains."""
    stored, stage, proto = candidate.executor.stored, candidate.executor.stage, candidate.result.proto
    job, verification, findings = work.job, _verification(candidate, work.log), _findings(work, candidate)
    has_passed = verification.passed and not any(finding.remains for finding in findings)
    job.progress("writing")
    ready = stage.prepare(proto) if has_passed and job.destination is not None else None
    findings += [Finding("external-data", "note", note, "keep the data beside the model") for note in stage.notes]

    def hashes() -> tuple[str, str | None]:
        original = [stored.original_text] if stored.original_text else stored.original
        return storage.sha256(original), None if ready is None else storage.sha256(ready.pieces)

    result = Result(
        stored.label,
        None if ready is None else job.destination,
        tuple(findings),
        (*candidate.outcome.needs, *dict.fromkeys(work.log.needs)),
        verification,
        functools.partial(stored.whole, proto),
        functools.cache(hashes),
        job.checking,
        interface_changes,
        cost.measured(candidate) if has_passed else None,
    )
    job.before_saving(result)
    if ready is not None:
        # On Windows a file that a runtime still maps cannot be renamed.
        candidate.runtimes.release_files()
        ready.publish()
    return result


@contextlib.contextmanager
def bounded_work() -> Iterator[None]:
    """Pause the collector, which would walk the whole graph again and again while it is built."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError as error:
        raise LimitError("the model nests graphs, functions or sizes too deeply") from error
    except MemoryError as error:
        raise LimitError("the model needs more memory than there is") from error
    finally:
        if collecting:
            gc.enable()


def released(result: Result, *, hashes: bool, changes: bool) -> Result:
    """The result without its hold on the model's file and memory."""
    known = result._hashes() if hashes else (None, None)
    findings = result.findings if changes else tuple(dataclasses.replace(f, _change=None) for f in result.findings)
    return dataclasses.replace(result, findings=findings, _model=onnx.ModelProto, _hashes=lambda: known)

"""The way of a model: load, repair, legalize, verify, save."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from . import limits
from .errors import LimitError, UsageError
from .files import stored as storage
from .files.staging import staged
from .files.stored import Source
from .graph.build import build
from .legalize import verdicts
from .legalize.fitting import Fitting, baseline_demands
from .legalize.legalizer import Legalizer
from .options import Options
from .precision import against, overflow
from .report.result import Result
from .results import Finding, Verification
from .rewriter import registry
from .rewriter.mend import Rewriter
from .rewriter.rule import BaseRule, Problem
from .runtimes.runtime import Runtimes
from .signature import interface, rows, shaping
from .verify import arrays, refuted, running, sampling, side_by_side, static, strict
from .verify.arrays import Arrays
from .verify.bench import Bench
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


def run(job: Job, runtimes: Runtimes) -> Result:
    """The result is written only if it is `ok`."""
    options = job.options
    rules = registry.chosen(options)
    if options.verify != "run" and (job.inputs or job.expect or job.against is not None):
        raise UsageError("inputs, expected outputs and a reference need a run, which static verification does not make")
    job.progress("loading")
    stored = storage.load(job.source)
    with bounded_work(), staged(stored, job.destination) as stage:
        bench = Bench(stored, stage, options, runtimes, job.progress)
        side_by_side.preload_original(bench)
        model = build(stored.proto, stored.filled)
        declared = interface.declared(model)
        with against.opened(job.against, bench) as reference:
            verification = _mended(job, bench, Rewriter(model, options, runtimes, job.progress), rules, reference)
        outcome, proto = bench.outcome, bench.result.proto
        findings = bench.log.merged(outcome.findings)
        is_due = verification.passed and job.destination is not None and not any(f.remains for f in findings)
        job.progress("writing")
        ready = stage.prepare(proto) if is_due else None
        findings += [Finding("external-data", "note", note, "keep the data beside the model") for note in stage.notes]

        def hashes() -> tuple[str, str | None]:
            original = [stored.original_text] if stored.original_text else stored.original
            return storage.sha256(original), None if ready is None else storage.sha256(ready.pieces)

        result = Result(
            stored.label,
            None if ready is None else job.destination,
            tuple(findings),
            tuple(dict.fromkeys(condition.brief for condition in outcome.conditions if condition.certain)),
            verification,
            functools.partial(stored.whole, proto),
            functools.cache(hashes),
            job.checking,
            tuple(interface.changes(declared, model)),
        )
        job.before_saving(result)
        if ready is not None:
            # On Windows a file that a runtime still maps cannot be renamed.
            runtimes.close()
            ready.publish()
    return result


def _mended(
    job: Job, bench: Bench, rewriter: Rewriter, rules: Sequence[BaseRule], reference: Bench | None
) -> Verification:
    """Take the model through the phases, as far as each leaves it fit for the next."""
    options, log = bench.options, bench.log
    interface.require_known_names(rewriter.model, options)
    legalizer = Legalizer(options, baseline_demands(options, bench.runtimes))
    own = [legalizer, *shaping.rules_for(rewriter.model, options)]
    repairing = sorted([*(r for r in rules if not r.is_workaround), *own], key=lambda rule: (rule.order, rule.name))
    bench.update(rewriter.mend(repairing))
    if bench.outcome.is_refused:
        interface.require_met_conditions(bench)
        return Verification()
    bench.repaired, bench.has_lowered = bench.result, legalizer.has_lowered
    if options.verify != "static" and not static.checker_error(bench, bench.result):
        sampling.choose(bench, arrays.given_samples(bench.outcome, job.inputs, job.expect))
    if options.verify == "run" and bench.samples and running.is_over_limit(bench):
        return log.closed("run")
    if options.verify == "run" and not static.checker_error(bench, bench.result):
        check_rewrites(bench, rewriter.ledger.distinct_rewrites())
        if not log.failures:
            _mend_what_runs_show(bench, rewriter, repairing, reference)
    fitting = Fitting(bench, rewriter, rules)
    if not log.failures and not bench.outcome.is_refused and not static.checker_error(bench, bench.result):
        fitting.run()
    if bench.outcome.is_refused:
        return Verification()
    job.progress("checking")
    static.verify(bench)
    if options.verify == "run" and not log.failures:
        check_rewrites(bench, rewriter.ledger.distinct_rewrites())
    if not log.failures:
        verdicts.record(bench, fitting, job.reproducer)
    if options.verify != "run":
        log.unchecked.append("the model was not run")
    elif not log.failures:
        running.verify(bench)
        rows.verify(bench)
    if reference is not None and (not log.failures or log.has_run):
        against.verify(bench, reference)
    if options.strict and not log.failures:
        strict.verify(bench, checking=job.checking)
    return log.closed("run" if options.verify == "run" else "static")


def _mend_what_runs_show(bench: Bench, rewriter: Rewriter, rules: Sequence[BaseRule], reference: Bench | None) -> None:
    finders: dict[str, Callable[[Bench], Iterator[Problem]]] = {
        "float16-overflow": functools.partial(overflow.problems, reference=reference),
        "stale-annotation": refuted.refuted_declarations,
    }
    for rule in (rule for name in finders for rule in rules if rule.name == name):
        for last in reversed(range(limits.ROUNDS_OF_RUNS)):
            problems = list(finders[rule.name](bench))
            for problem in problems:
                if problem.repair is not None and last:
                    rewriter.ledger.apply(rule, problem, None)
                    continue
                finding = rewriter.ledger.finding_for(rule, dataclasses.replace(problem, repair=None), None)
                bench.log.findings.append(finding)
                bench.log.failures += [finding.message] * finding.remains
            if not last or not any(problem.repair for problem in problems):
                break
            bench.update(rewriter.mend(rules))
            bench.repaired = bench.result


def released(result: Result, *, hashes: bool, changes: bool) -> Result:
    """The result without its hold on the model's file and memory."""
    known = result._hashes() if hashes else (None, None)
    findings = result.findings if changes else tuple(dataclasses.replace(f, _change=None) for f in result.findings)
    return dataclasses.replace(result, findings=findings, _model=onnx.ModelProto, _hashes=lambda: known)

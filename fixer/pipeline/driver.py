"""Loads a model, takes it through the phases, and writes it if the policy passes the evidence."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import os
from collections.abc import Iterator, Sequence

import onnx

from ..deadline import OutOfTime
from ..errors import LimitError, UsageError
from ..files import stored as storage
from ..files.model_files import ModelFiles
from ..files.staging import Staging, staged
from ..files.stored import StoredModel
from ..files.wire import Piece
from ..graph.build import build
from ..judge import claims, policy
from ..judge.claims import RUNS
from ..judge.evidence import Evidence, Seen
from ..judge.inputs import given
from ..legalize.verdicts import Verdicts
from ..options import Options, default_targets
from ..report import cells
from ..report.rendering import Rendering
from ..report.result import Result
from ..results import Finding, Verification
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..running import side_by_side
from ..running.candidate import Candidate
from ..running.executor import Executor
from ..runtimes.installed import Runtimes
from ..signature import adapting, cutting, interface
from ..verify import cost
from . import converting, exporting, phases, splitting
from .contracts import is_refused, through
from .position import Position
from .reference import opened
from .work import Job, Work

PHASES = (
    *phases.REPAIR,
    *phases.PREPARE,
    *phases.FIT,
    *converting.CONVERT,
    splitting.SPLIT,
    *phases.COMPARE,
    exporting.EXPORT,
)
"""The list on the architecture page."""
# What the runs that are made only for the `cost` line may take: this long, or this share of the work so far.
_SPARE_SECONDS, _SPARE_SHARE = 0.15, 0.05


def run(job: Job, runtimes: Runtimes) -> Result:
    """An interrupt leaves with a note on where it came."""
    position = Position([runtimes.of(name) for name in job.options.runtime_targets], job.progress)
    try:
        return _run(dataclasses.replace(job, progress=position.report), runtimes, position)
    except KeyboardInterrupt as interrupt:
        _note_once(interrupt, job, position)
        raise


def _note_once(interrupt: KeyboardInterrupt, job: Job, position: Position) -> None:
    if not hasattr(interrupt, "__notes__"):
        subject = os.fspath(job.source) if isinstance(job.source, str | os.PathLike) else "the model"
        interrupt.add_note(f"after {position.seconds:.0f} s on {subject}, {position}")


def _run(job: Job, runtimes: Runtimes, position: Position) -> Result:
    with bounded_work(), staged(job.destination or "a temporary file") as staging:
        with position.phase("load"):
            _require_runs(job)
            asked = claims.asked_for(
                job.options, runtimes, has_expected=bool(job.expect), has_reference=job.against is not None
            )
            work, original, rest_files, declared = _loaded(job, runtimes, position, staging)
            asked += (claims.IS_EXPORTED,) if work.export else ()
        try:
            with runtimes.deadline.after(job.options.time_limit):
                candidate = through(PHASES, work, original)
        except OutOfTime:
            reason = f"the time limit of {job.options.time_limit:g} s was reached {position}"
            return _unfinished(work, original, "time-limit", reason, "allow more time with --time-limit")
        except KeyboardInterrupt as interrupt:
            _note_once(interrupt, job, position)
            _unfinished(work, original, "interrupted", f"it was interrupted {position}", "run it again")
            raise
        if not is_refused(work, candidate):
            work.evidence += tuple(policy.without_evidence(asked, work.evidence))
        interface_changes = tuple(interface.changes(declared, *(part.model for part in candidate.parts or [candidate])))
        with position.phase("write"):
            return _saved(work, candidate, interface_changes, rest_files)


def _loaded(
    job: Job, runtimes: Runtimes, position: Position, staging: Staging
) -> tuple[Work, Candidate, ModelFiles | None, interface.Declared]:
    """What the first phase starts from, the files of the rest, and the inputs and outputs as they were declared."""
    options = _for_the_whole(job)
    rules = registry.chosen(options)
    job.progress("loading")
    stored = storage.load(job.source)
    source = None if job.against is None else storage.load(job.against)
    _protect_inputs(staging, job, stored, source)
    files, rest_files = _claimed(staging, job, stored)
    export = None if job.export is None else exporting.claimed(staging, job.export, job.options)
    if not options.precision:
        files.copy_data_ahead()
    executor = Executor(stored, files, runtimes, job.progress)
    if options.verify == "run":
        side_by_side.preload_original(executor)
    rewriter = Rewriter(build(stored.proto, stored.filled), options, runtimes, job.progress)
    declared = interface.declared(rewriter.model)
    adapted = adapting.adapted(rewriter, job.options)
    job = dataclasses.replace(job, options=adapted.options)
    rewriter.follow(options := _for_the_whole(job))
    declared = {(side, options.renames.get(name, name)): each for (side, name), each in declared.items()}
    reference = None if source is None else opened(source, adapted, staging, runtimes, job.progress)
    own_options = dataclasses.replace(job.options, is_split=job.rest is not None)
    outcome = rewriter.outcome(rewriter.context())
    cut = cutting.baseline(stored, rewriter, options, adapted.proto)
    original = Candidate.of_original(own_options, executor, outcome, adapted.proto if cut is None else cut)
    names = frozenset(name for _, name in declared)
    return (
        Work(job, position, staging, rewriter, rules, reference, names, adapted, adapted.notes, export=export),
        original,
        rest_files,
        declared,
    )


def _for_the_whole(job: Job) -> Options:
    """The tail of `--rest` runs on the CPU, so the whole is mended for that too."""
    if job.rest is None:
        return job.options
    return dataclasses.replace(job.options, targets=tuple(dict.fromkeys([*job.options.targets, *default_targets()])))


def _require_runs(job: Job) -> None:
    if job.export is not None:
        exporting.offer(job.export, job.options)
    if job.rest is not None and job.destination is None:
        raise UsageError("the rest needs a file of its own, beside one for the front")
    if job.options.verify == "run":
        return
    if job.inputs or job.expect or job.against is not None:
        raise UsageError("inputs, expected outputs and a reference need a run, which static verification does not make")
    if job.rest is not None:
        raise UsageError("the two parts are verified by a run, which static verification does not make")


def _protect_inputs(staging: Staging, job: Job, stored: StoredModel, reference: StoredModel | None) -> None:
    staging.protect_model(stored, "is the model to mend")
    if reference is not None:
        staging.protect_model(reference, "is the reference of --against")
    for path in (
        *given.files_of(job.inputs, takes_images=bool(job.options.pixels)),
        *given.files_of(job.expect),
        *job.other_inputs,
    ):
        staging.protect(path, "is an input of this run")


def _claimed(staging: Staging, job: Job, stored: StoredModel) -> tuple[ModelFiles, ModelFiles | None]:
    """For OUT and for the rest, before any work is done."""
    destination, rest = (path and staging.claim_model(path, stored) for path in (job.destination, job.rest))
    if job.page is not None:
        staging.claim(job.page)
    return ModelFiles(stored, staging, destination), ModelFiles(stored, staging, rest) if rest else None


def _unfinished(work: Work, original: Candidate, rule: str, reason: str, advice: str) -> Result:
    """What is known so far. The graph may be halfway through an edit, so only finished versions are used."""
    candidate = work.bench.candidate if work.bench else original
    if work.bench is not None:
        work.evidence += tuple(Verdicts(work.bench, work.staging, work.job.reproducer).unfinished())
    message = f"{reason}, so the model is not verified"
    work.evidence += (Evidence(RUNS, Seen.UNFINISHED, message, rule, advice, summary=reason),)
    outcome = work.rewriter.outcome(candidate.outcome.context)
    return _saved(work, dataclasses.replace(candidate, outcome=outcome), (), None)


def _saved(
    work: Work, candidate: Candidate, interface_changes: tuple[str, ...], rest_files: ModelFiles | None
) -> Result:
    """All files are put in place in one step, and the models only if the policy passes them."""
    job, stored, strict = work.job, candidate.executor.stored, candidate.options.strict
    front, rest = candidate.parts or (candidate, None)
    has_passed, rendering = not is_refused(work, candidate, strict=strict), Rendering(work.evidence, strict=strict)
    job.progress("writing")
    pieces, findings = None, work.findings(candidate)
    if has_passed and job.destination is not None:
        pieces = candidate.executor.files.stage(front.result.proto)
        if rest is not None and rest_files is not None:
            rest_files.stage(rest.result.proto)
    export = work.export if has_passed else None
    if export is not None:
        exporting.stage(export, work.staging)
    notes = dict.fromkeys([*candidate.executor.files.notes, *(rest_files.notes if rest_files else ())])
    findings += [Finding("external-data", "note", note, "keep the data beside the model") for note in notes]
    is_verified = not any(finding.remains for finding in findings)
    spare_seconds = 0 if job.checking else max(_SPARE_SECONDS, _SPARE_SHARE * work.position.seconds)
    result = Result(
        stored.label,
        None if pieces is None else job.destination,
        rendering.findings(findings),
        (*dict.fromkeys([*candidate.outcome.needs, *front.outcome.needs]), *rendering.conditions()),
        rendering.verification("run" if candidate.options.verify == "run" else "static")
        if is_verified
        else Verification(),
        has_passed,
        functools.partial(stored.whole, front.result.proto),
        functools.cache(functools.partial(_hashes, stored, pieces)),
        job.checking,
        interface_changes,
        cost.measured(candidate, spare_seconds) if has_passed else None,
        parts=tuple(cost.of_parts(candidate, (str(job.destination), str(job.rest)))) if has_passed else (),
        precision=converting.shares(front) if has_passed else None,
        exported=tuple(export.files.values()) if export else (),
    )
    if job.checking:
        is_unfinished = any(each.seen is Seen.UNFINISHED for each in work.evidence)
        options = candidate.options
        checks = (
            cells.target_check(result, name, options.verify, is_unfinished=is_unfinished)
            for name in options.runtime_targets
        )
        result = dataclasses.replace(result, target_checks=tuple(checks))
    job.before_saving(result)
    if pieces is not None:
        # On Windows a file that a runtime still maps cannot be renamed.
        candidate.runtimes.release_files()
    work.staging.publish()
    return result


def _hashes(stored: StoredModel, written: Sequence[Piece] | None) -> tuple[str, str | None]:
    original = [stored.original_text] if stored.original_text else stored.original
    return storage.sha256(original), None if written is None else storage.sha256(written)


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


def released(result: Result, *, hashes: bool, changes: bool, pictures: bool) -> Result:
    """The result without its hold on the model's file and memory. It keeps what the reports will ask for."""
    from ..report import html

    known = result._hashes() if hashes else (None, None)
    findings = tuple(
        dataclasses.replace(each, _change=None, _shown=html.shown_change(each, pictures=pictures) if changes else None)
        for each in result.findings
    )
    return dataclasses.replace(result, findings=findings, _model=onnx.ModelProto, _hashes=lambda: known)

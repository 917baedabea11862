"""The way of a model: load, mend, verify, save."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from .engine import registry
from .engine.mend import Outcome, mend
from .errors import LimitError, UsageError
from .files import stored as storage
from .files.staging import staged
from .files.stored import Source, StoredModel
from .graph.build import build
from .graph.commit import commit
from .options import Options
from .results import Finding, Result, Verification
from .runtimes.worker import Workers, is_installed
from .verify import arrays, inputs, running
from .verify.arrays import Arrays
from .verify.bench import Bench
from .verify.log import Log
from .verify.static import checker_error


@dataclass(frozen=True)
class Job:
    source: Source
    options: Options
    destination: Path | None = None
    inputs: Arrays | None = None
    expect: Arrays | None = None
    progress: Callable[[str], None] = lambda _: None
    checking: bool = False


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


def run(job: Job, workers: Workers) -> Result:
    """The result is written only if it is `ok`."""
    options = job.options
    rules = registry.chosen(options)
    if options.verify == "static" and (job.inputs is not None or job.expect is not None):
        raise UsageError("inputs and expected outputs need a run, which static verification does not make")
    job.progress("loading")
    stored = storage.load(job.source)
    with bounded_work(), staged(stored, job.destination) as stage:
        outcome = mend(build(stored.proto, stored.filled), rules, options, workers, job.progress)
        proto = commit(outcome.model) if outcome.repairs else None
        findings, verification, written = list(outcome.findings), Verification(), None
        if not any(finding.remains for finding in findings):
            job.progress("checking")
            log = _verify_statically(stored, proto, outcome, options)
            if options.verify == "run" and not log.failures:
                given, expected = _user_arrays(job, outcome)
                running.verify(
                    Bench(stored, stage, proto, outcome, options, workers, log, job.progress), given, expected
                )
            verification = log.closed("run" if options.verify == "run" else "static")
            findings += log.findings
        if verification.passed and job.destination is not None:
            job.progress("writing")
            written = stage.publish(proto)
            findings += [
                Finding("external-data", "note", note, "keep the data beside the model") for note in stage.notes
            ]

    def hashes() -> tuple[str, str | None]:
        original = [stored.original_text] if stored.original_text else stored.original
        return storage.sha256(original), None if written is None else storage.sha256(written)

    return Result(
        stored.label,
        None if written is None else job.destination,
        tuple(findings),
        tuple(str(condition) for condition in outcome.conditions if condition.certain),
        verification,
        functools.partial(stored.whole, proto),
        functools.cache(hashes),
        job.checking,
    )


def released(result: Result, *, hashes: bool, changes: bool) -> Result:
    """The result without its hold on the model's file and memory."""
    known = result._hashes() if hashes else (None, None)
    findings = result.findings if changes else tuple(dataclasses.replace(f, _change=None) for f in result.findings)
    return dataclasses.replace(result, findings=findings, _model=onnx.ModelProto, _hashes=lambda: known)


def _verify_statically(stored: StoredModel, proto: onnx.ModelProto | None, outcome: Outcome, options: Options) -> Log:
    log = Log()
    # These remain only where the rules for them were turned off.
    log.failures += [
        f"node {node.label!r} is still broken: {node.fault.message}" for node in outcome.faulty if node.fault
    ]
    if not log.failures:
        for _, port, _ in outcome.context.claims.corrections():
            log.failures.append(f"the declaration of {port.value.name!r} is false: it is {port.value.fact}")
    if not log.failures:
        log.checks.append("our own inference")
    if error := checker_error(stored, proto):
        log.failures.append(f"the ONNX check fails: {error}")
    else:
        log.checks.append("the full ONNX check")
    for target in options.targets:
        if target != "spec" and not is_installed(target):
            log.unchecked.append(f"{target} is not installed, so it was not run and that target was not checked")
    if options.verify == "static":
        log.unchecked.append("the model was not run")
    return log


def _user_arrays(job: Job, outcome: Outcome) -> tuple[Mapping[str, Any] | None, Mapping[str, Any] | None]:
    main = outcome.model.main
    needed = [value.name for value in inputs.fed_values(outcome)]
    given = expected = None
    if job.inputs is not None:
        values = {port.value.name: port.value for port in main.inputs}
        given = arrays.by_name(job.inputs, needed, list(values), "input")
        if missing := [name for name in needed if name not in given]:
            raise UsageError(f"the given inputs lack {', '.join(map(repr, missing))}")
        given = {name: arrays.fitted(array, values[name]) for name, array in given.items()}
    if job.expect is not None:
        if given is None and needed:
            raise UsageError("expected outputs need the inputs that give them")
        names = [port.value.name for port in main.outputs]
        expected = arrays.by_name(job.expect, names, names, "output")
        if not expected:
            raise UsageError("the expected outputs hold no array")
    return given, expected

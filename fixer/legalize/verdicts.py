"""Says how the result did in each target, and for one that fails, at which node and why."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from ..graph import dtypes
from ..graph.facts import FED
from ..graph.view import Node
from ..results import Finding, TargetStatus
from ..runtimes.runtime import Runtime
from ..runtimes.worker import RunError
from ..sizes import algebra
from ..text import counted
from ..verify.bench import Bench
from ..verify.trouble import Trial, Trouble
from . import reproducer
from .fitting import Fitting
from .narrowing import Narrowing, signature


def record(bench: Bench, fitting: Fitting, folder: Path | None) -> None:
    log = bench.log
    for runtime in fitting.runtimes:
        outcome: Any = "not tried"
        if not runtime.is_installed:
            log.unchecked.append(f"{runtime.name} is not installed, so it was not run and that target was not checked")
        elif fitting.can_try(runtime):
            outcome = _outcome(bench, fitting, fitting.trial(runtime), folder)
        elif runtime is not bench.runtimes.baseline:
            log.unchecked.append(f"{runtime.name} was not tried, so only what its target declares was mended")
        version = runtime.version if outcome != "not tried" else ""
        log.targets[runtime.name] = TargetStatus(runtime.name, version, outcome, runtime in fitting.troubled)


def _outcome(bench: Bench, fitting: Fitting, trial: Trial, folder: Path | None) -> str:
    log, runtime = bench.log, trial.runtime
    log.comparisons += trial.comparisons if bench.options.verify == "run" else []
    if trial.fails and trial.worst is not None:
        return _failed(bench, fitting, runtime, trial.worst, folder)
    log.notes += [f"{runtime.name} {_deed(minor)}" for minor in trial.troubles[:1]]
    if not runtime.target.runs:
        only = f"; values checked in {bench.runtimes.evaluators[0].name} only" * (bench.options.verify == "run")
        log.checks.append(f"{runtime.name} builds{only}")
        return "builds"
    if not trial.ran or bench.options.verify != "run":
        log.checks.append(f"loads in {runtime}")
        return "loads"
    optimized = ", with its optimizer off and on" * (runtime is bench.runtimes.baseline)
    log.checks.append(f"runs in {runtime} on {counted(trial.ran, 'input')}{optimized}")
    log.has_run = True
    return "runs"


def _deed(found: Trouble) -> str:
    if found.verb == "compute":
        return f"differs on unusual values: {found.cause}"
    return f"stops on {found.sample}: {found.cause}"


def _failed(bench: Bench, fitting: Fitting, runtime: Runtime, found: Trouble, folder: Path | None) -> str:
    log, is_baseline = bench.log, runtime is bench.runtimes.baseline
    if is_baseline and found.verb == "load" and runtime.complaint(RunError(found.cause)).lacks_custom_operator:
        log.unchecked.append(f"the model was not loaded or run, as {runtime} lacks a custom operator: {found.cause}")
        return "not tried"
    narrowing, failure = fitting.failures.get(runtime) or (None, None)
    is_outdated = failure and runtime not in fitting.given_up and any(node.removed for node in failure.nodes)
    if narrowing is None or is_outdated:
        narrowing = Narrowing(bench, runtime, found)
        failure = narrowing.failure()
    named = bench.node_named(found.node)
    node = failure.nodes[-1] if failure else named
    if named is not None and node is not None and (node.function or node.scope.holder(named) is node):
        node = named
    inner = (each for body in (node.bodies if node else ()) for scope in body.nested() for each in scope)
    node = next((each for each in inner if each in fitting.legalizer.left), node)
    if (
        is_baseline
        and found.verb == "run"
        and found.sample
        and not found.sample.given
        and _may_be_the_inputs(node, found)
    ):
        said = f"{runtime} does not run the result on {found.sample}: {found.cause}"
        log.unchecked.append(f"no usable input could be generated; pass --inputs. {said}")
        return "loads"
    on = f" on {found.sample}" if found.sample else ""
    whole = found.cause if found.verb == "compute" else f"{runtime} does not {found.verb} it{on}: {found.cause}"
    whole += "; no part of the model fails by itself" * (node is None)
    message, advice = failure.cause if failure else whole, _advice(bench, runtime, folder)
    if failure is not None and failure.is_drift:
        message += f"; that takes {len(failure.nodes)} nodes together, so the model is sensitive to rounding here"
        advice = "export this part in a form that is less so, or pass --tolerance if the outputs are good enough"
    summary = f"{runtime} does not {found.verb if found.verb != 'compute' else 'match the baseline with'} the result"
    if node is not None:
        message = f"{message} [{failure.signature if failure and node.removed else signature(node)}]"
    left = fitting.legalizer.left.get(node) if node else None
    if node is not None and left is not None and left.repair is not None and left.by is not None:
        action, place = f"pass --unsafe to {left.repair.summary}", (node.label, node.op, node.scope.path)
        log.findings.append(Finding(left.by.name, "unsafe", message, action, *place, left.repair.unsafe))
        log.failures.append(summary)
    else:
        why = (
            left.message.rpartition(" (")[2]
            if left and left.message.endswith(")") and "conflict" in left.message
            else ""
        )
        conflict = left.message[left.message.rindex("the targets") : -1] if left and why else ""
        log.refuse(runtime.target.refusal, message + (conflict and f"; {conflict}"), advice, node, summary=summary)
    if folder is not None and failure is not None:
        own = folder / runtime.name if len(fitting.runtimes) > 1 else folder
        said = reproducer.write(own, bench, runtime, narrowing, failure)
        log.findings.append(
            dataclasses.replace(
                log.findings[-1],
                rule="reproducer",
                status="note",
                message=said,
                action="run reproduce.py there",
                caution="",
            )
        )
    return "fails"


def _advice(bench: Bench, runtime: Runtime, folder: Path | None) -> str:
    steps = ["export the node in another way", f"try a newer {runtime.name}"]
    if symbols := list(bench.outcome.symbols.inputs):
        steps.insert(0, f"fix the dynamic sizes, as with --pin {symbols[0]}=1")
    return ", or ".join(steps) + ("" if folder else "; --reproducer FOLDER writes the smallest model that fails")


def _may_be_the_inputs(node: Node | None, found: Trouble) -> bool:
    """Whether the failure can depend on the generated values: through an index, a size, a branch or an unknown need."""
    if node is None or any(sign in found.cause for sign in ("NOT_IMPLEMENTED", "not supported", "optimizer on")):
        return node is None and "NOT_IMPLEMENTED" not in found.cause and "optimizer on" not in found.cause
    if (
        node.bodies
        or node.function
        or node.scope.parent
        or (node.schema is None and found.sample and found.sample.sizes)
    ):
        return True
    for index, value in enumerate(node.inputs):
        fact = value.fact
        if value and (fact.kind != "tensor" or fact.shape is None or not all(map(algebra.on_inputs, fact.shape))):
            return True
        is_parameter = index > 0 and (fact.dtype in dtypes.INTEGERS or (fact.size or 99) <= 8)
        if (
            fact.marks & FED
            and fact.value is None
            and (is_parameter or node.is_op("Range", "ConstantOfShape") or fact.dtype == dtypes.STRING)
        ):
            return True
    return False

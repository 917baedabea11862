"""Runs the result in an engine other than the one that compared it with the original."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph import dtypes
from ..results import Finding
from ..runtimes import errors
from ..runtimes.worker import is_installed
from ..text import counted
from . import compare
from .bench import REFERENCE, TRACT, Bench
from .inputs import Sample
from .runs import Budget, Runs

_SECOND_OPINION_SECONDS = 15.0
_SECOND_OPINION_BYTES = 1 << 26


def in_tract(bench: Bench, runs: Runs, original: Runs | None) -> None:
    log = bench.log
    usable = [index for index in range(len(bench.samples)) if runs.outputs(index) is not None or not runs.ran]
    found = bench.run(TRACT, bench.stage.runnable(bench.result), [bench.samples[index] for index in usable])
    refusals = []
    for index, result in zip(usable, found.results):
        if isinstance(result, list):
            continue
        if found.ran and not bench.samples[index].given and "for slicing" in str(result):
            log.unchecked.append(f"tract does not cut a Slice to a short axis, and so stops on {bench.samples[index]}")
        else:
            refusals.append(result)
    error = found.load_error or (refusals[0] if refusals and runs.ran else None)
    if error is not None:
        verb = "load" if found.load_error else "run"
        log.failures.append(f"tract does not {verb} the result")
        log.findings.append(_finding(bench, verb, errors.read(TRACT, str(error))))
        return
    log.checks.append(f"loads in tract with symbolic dimensions, and runs on {counted(found.ran, 'input')}")
    for place, index in enumerate(usable):
        sample, baseline = bench.samples[index], bench.baseline(original, index)
        got, wanted = found.outputs(place), baseline or runs.outputs(index)
        if got is None or wanted is None:
            continue
        names = (
            "the result in tract",
            f"the {'original' if baseline or not bench.result else 'result'} in {runs.engine}",
        )
        mismatches = bench.mismatches(names, sample, got, wanted, same_engine=False)
        if mismatches and (tied := _tie(bench, runs.engine, sample)):
            log.comparisons.pop()
            decided = [... if np.asarray(array).dtype.kind != "f" else array for array in wanted]
            mismatches = bench.mismatches(names, sample, got, decided, same_engine=False)
            log.unchecked.append(f"on {sample}, rounding decides {tied}, so only floats were held against tract's")
        log.failures += mismatches


def _tie(bench: Bench, engine: str, sample: Sample) -> str | None:
    """The ArgMax or ArgMin, if any, whose two best candidates differ by less than two engines may."""
    model = bench.outcome.model
    nodes = [
        node for node in model.main if node.is_op("ArgMax", "ArgMin") and node.inputs[0].fact.dtype in dtypes.FLOATS
    ]
    if not nodes:
        return None
    names = list(dict.fromkeys(node.inputs[0].name for node in nodes))
    probe = bench.stored.skeleton(bench.result)
    probe.graph.ClearField("output")
    for name in names:
        probe.graph.output.add(name=name)
    scores: list[Any] = bench.run(engine, bench.stage.runnable(probe), [sample]).outputs(0) or []
    allowed = compare.tolerance(model, same_engine=True)
    for node in nodes if scores else ():
        ranked = np.sort(np.moveaxis(scores[names.index(node.inputs[0].name)], node.attr("axis"), -1))
        best = ranked[..., -2:] if node.op == "ArgMax" else ranked[..., :2]
        if best.shape[-1] == 2 and np.isclose(best[..., 0], best[..., 1], allowed, 0).any():
            return f"{node.op} {node.label!r}"
    return None


def _finding(bench: Bench, verb: str, complaint: errors.Complaint) -> Finding:
    """tract names a node after its ONNX name or its first output, and adds suffixes as it lowers it."""
    named = [node for node in bench.outcome.model.nodes() if node.label and complaint.node.startswith(node.label)]
    node = max(named, key=lambda node: len(node.label), default=None)
    place = (node.label, node.op, node.scope.path) if node else (complaint.node, complaint.operator, "")
    advice = "no rule mends this; export the node another way, or try a newer tract"
    return Finding("tract-rejects", "refused", f"tract does not {verb} the model: {complaint.cause}", advice, *place)


def second_opinion(bench: Bench, runs: Runs) -> None:
    """Both engines run the same file, so where they differ one of them is wrong, not the repair."""
    index = next(index for index in range(len(bench.samples)) if runs.outputs(index) is not None)
    sample, budget = bench.samples[index], Budget(_SECOND_OPINION_SECONDS, bench.budget.memory)
    engines = (TRACT, REFERENCE) if is_installed(TRACT) else (REFERENCE,)
    for engine in engines if bench.stored.size <= _SECOND_OPINION_BYTES else ():
        if engine != runs.engine:
            wanted = bench.run(engine, bench.stage.runnable(bench.result), [sample], budget).outputs(0)
            if wanted is not None:
                names = f"the result in {runs.engine}", f"the result in {engine}"
                got = runs.outputs(index) or []
                bench.log.unchecked += bench.mismatches(names, sample, got, wanted, same_engine=False)
                return
    bench.log.unchecked.append("the values were compared with nothing; pass --inputs and --expect")

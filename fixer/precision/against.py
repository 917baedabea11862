"""Compares the result with a reference model, and finds the node that adds the error."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import UsageError
from ..files import stored as storage
from ..files.protos import copied
from ..files.staging import staged
from ..files.stored import Source
from ..graph import dtypes
from ..graph.build import build
from ..graph.dtypes import Array
from ..graph.facts import FED, RANDOM
from ..graph.region import Region
from ..graph.view import Node, Value
from ..options import Options
from ..results import Divergence, ValueDrift
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..runtimes.runtime import Feeds
from ..verify import inputs, running, tolerances, trouble
from ..verify.bench import Bench, in_parts
from ..verify.inputs import Sample
from . import twins
from .branches import as_taken
from .twins import Twin

_CULPRITS = 5
# A node is the first to add the error if it adds at least this share of the most that any does.
_SHARE = 0.4
_MASK, _CONVERTED_MASK = 1e9, 1e3


@contextlib.contextmanager
def opened(source: Source | None, bench: Bench) -> Iterator[Bench | None]:
    """The reference, with the repairs that it needs to run."""
    if source is None:
        yield None
        return
    stored, options = storage.load(source), Options(verify="static")
    with staged(stored, None) as stage:
        reference = Bench(stored, stage, options, bench.runtimes, bench.progress)
        rewriter = Rewriter(build(stored.proto, stored.filled), options, bench.runtimes)
        reference.update(rewriter.mend([rule for rule in registry.chosen(options) if not rule.is_workaround]))
        yield reference


def verify(bench: Bench, reference: Bench) -> None:
    log, runs, label = bench.log, running.own_runs(bench), reference.stored.label
    places = _paired([v.name for v in bench.outputs], [v.name for v in reference.outputs], "outputs", label)
    usual = [
        i for i, s in enumerate(bench.samples) if not s.is_edge and not s.is_stress and runs.outputs(i) is not None
    ]
    usual = [index for index in usual if bench.samples[index].given] or usual
    feeds = [_for_reference(reference, bench.samples[index].feeds) for index in usual]
    expected = reference.run(runs.runtime, reference.result, feeds)
    if not expected.ran:
        error = expected.error(0)
        why = f"it does not run: {runs.runtime.complaint(error).cause}" if error and usual else "the model did not run"
        log.refuse("mismatch", f"{label} could not be compared, as {why}", "pass --inputs that both models take")
        return
    usual_tolerance = max(
        (tolerances.against_source(each.outcome.model) for each in (bench, reference)), key=lambda t: t.relative
    )
    tolerance, worst = tolerances.chosen(bench.options, usual_tolerance), None
    for number, index in enumerate(usual):
        if (outputs := expected.outputs(number)) is None:
            continue
        sample, got = bench.samples[index], runs.outputs(index) or []
        wanted: list[Any] = [
            ... if p is None or v.fact.marks & RANDOM else outputs[p] for v, p in zip(bench.outputs, places)
        ]
        found = trouble.held(
            list(map(_with_masks_of, got, wanted)), wanted, tolerance, None, sample.feeds, exact_type=False
        )
        comparison, wrong = trouble.mismatch_of(bench, (f"the result in {runs.runtime.name}", label), sample, found)
        log.comparisons.append(comparison)
        if worst is None or (wrong and not worst[0]):
            worst = (
                wrong,
                sample,
                feeds[number],
                [_drift(v, a, b) for v, a, b in zip(bench.outputs, got, wanted) if _is_numeric(a, b)],
            )
    assert worst is not None
    wrong, sample, own_feeds, outputs = worst
    inner = dict(_Inner(bench, reference, sample, own_feeds).drifts())
    culprits = _culprits(list(inner.values())) if wrong else []
    log.divergence = Divergence(label, tuple(outputs), tuple(inner.values()), tuple(culprits))
    if wrong is not None:
        node = next(
            (_maker(value, inner) for value, drift in inner.items() if [drift] == culprits[:1]), wrong[0].producer
        )
        advice = "keep this node in the reference's type, or check its weights and scales"
        message = f"it is the first to add the error: {wrong[1]}" if culprits else wrong[1]
        log.refuse("mismatch", message, advice, node, summary=f"the result does not match {label}")


def _paired(own: Sequence[str], others: Sequence[str], kind: str, label: str) -> list[int | None]:
    """For each of `own`, its place among `others`: by name, or by order where no name is shared."""
    if not set(own).isdisjoint(others) or not own:
        return [others.index(name) if name in others else None for name in own]
    if len(own) != len(others):
        raise UsageError(f"{label} has the {kind} {', '.join(others) or 'none'}, and the model has {', '.join(own)}")
    return list(range(len(own)))


def _for_reference(reference: Bench, feeds: Feeds) -> Feeds:
    theirs, names, label = inputs.fed_values(reference.outcome), list(feeds), reference.stored.label
    found = {}
    for value, place in zip(theirs, _paired([value.name for value in theirs], names, "inputs", "the model")):
        if place is None:
            raise UsageError(f"{label} has the input {value.name!r}, which the model lacks")
        array = feeds[names[place]]
        found[value.name] = dtypes.converted(array, value.fact.dtype) if value.fact.dtype in dtypes.NUMBERS else array
    return found


def _is_numeric(got: Any, wanted: Any) -> bool:
    return (
        all(isinstance(a, np.ndarray) and a.dtype.kind in "biufV" for a in (got, wanted)) and got.shape == wanted.shape
    )


def _with_masks_of(got: Any, wanted: Any) -> Any:
    """A converter shrinks the huge number of a mask, and it still masks."""
    if not _is_numeric(got, wanted) or wanted.dtype.kind != "f":
        return got
    return np.where((wanted <= -_MASK) & (got <= -_CONVERTED_MASK), wanted, got)


def _errors(got: Array, wanted: Array) -> tuple[float | None, float | None, float | None]:
    """The largest error, the error's norm over that of `wanted`, and the cosine."""
    got = _with_masks_of(got, wanted)
    counted = np.isfinite(wanted) & (wanted > -_MASK)
    a, b = got[counted].astype(np.float64), wanted[counted].astype(np.float64)
    if not np.isfinite(a).all():
        return None, None, None
    error, norms = a - b, (float(np.linalg.norm(a)), float(np.linalg.norm(b)))
    cosine = float(a @ b) / math.prod(norms) if all(norms) else float(norms[0] == norms[1])
    return float(np.abs(error).max(initial=0)), float(np.linalg.norm(error)) / (norms[1] or norms[0] or 1), cosine


def _drift(value: Value, got: Array, wanted: Array, alone: Array | None = None, node: Node | None = None) -> ValueDrift:
    node = node or value.producer
    added = 0.0 if alone is None or alone.shape != wanted.shape else _errors(alone, wanted)[1]
    return ValueDrift(value.name, node.label if node else "", node.op if node else "", *_errors(got, wanted), added)


def _maker(value: Value, matched: Mapping[Value, Any]) -> Node | None:
    """Of the nodes between a value and the matched ones before it, the one that the conversion replaced."""
    nodes = list(value.inputs)
    for node in nodes:
        sources = (
            each for each in node.inputs if each not in matched and each.fact.marks & FED and each.fact.value is None
        )
        nodes += [each.producer for each in sources if each.producer and each.producer not in nodes and len(nodes) < 16]

    def weight(node: Node) -> tuple[bool, int]:
        sizes = (each.fact.size or 0 for each in node.inputs if not each.fact.marks & FED)
        return node.op not in twins.PASSING, max(sizes, default=0)

    return max(nodes, key=weight, default=None)


def _culprits(drifts: Sequence[ValueDrift]) -> list[ValueDrift]:
    def share(drift: ValueDrift) -> float:
        return 1 if drift.added_error is None else min(drift.added_error, 1)

    most = max(map(share, drifts), default=0)
    first = next((drift for drift in drifts if share(drift) >= _SHARE * most > 0), None)
    rest = sorted(
        (drift for drift in drifts if drift is not first and share(drift) > most / 100), key=share, reverse=True
    )
    return [first, *rest][:_CULPRITS] if first else []


class _Inner:
    """Each value is computed twice: in the whole model, and alone from the reference's values before it."""

    def __init__(self, bench: Bench, reference: Bench, sample: Sample, feeds: Feeds) -> None:
        self._bench, self._reference, self._sample, self._feeds = bench, reference, sample, feeds
        self._region, own = as_taken(bench, sample.feeds)
        self._theirs, others = as_taken(reference, feeds)
        self._twins = twins.matched(own, others)
        self._cut = _cut_at(self._region, self._twins)

    def drifts(self) -> Iterator[tuple[Value, ValueDrift]]:
        bench, feeds = self._bench, self._sample.feeds
        matched = dict.fromkeys(twin.value for twin in self._twins.values())
        for names in in_parts(self._region, list(self._twins), self._sample.sizes):
            bench.progress(f"comparing {names[0]!r} and the values after it")
            part = self._cut.part(f"{name}/alone" for name in names)
            read = [name for name in part.inputs if name in self._twins]
            needed = list(dict.fromkeys(self._twins[name].name for name in (*names, *read)))
            wanted = self._reference.probe(self._theirs, needed, self._feeds) or {}
            got = bench.probe(self._region, names, feeds) or {}
            given = {name: self._twins[name].as_stored(wanted[self._twins[name].name]) for name in read if wanted}
            alone = bench.probe(part, part.outputs, {**feeds, **given}) or {}
            for name in names if wanted and got else ():
                twin = self._twins[name]
                if got[name].shape == wanted[twin.name].shape:
                    own = twin.as_real(alone[f"{name}/alone"]) if alone else None
                    node = _maker(twin.value, matched)
                    yield twin.value, _drift(twin.value, twin.as_real(got[name]), wanted[twin.name], own, node)


def _cut_at(region: Region, matched: Mapping[str, Twin]) -> Region:
    """The readers of each matched value read it as an input."""
    nodes = list(map(copied, region.nodes))
    for node in nodes:
        node.output[:] = [f"{name}/alone" if name in matched else name for name in node.output]
    return dataclasses.replace(region, nodes=nodes)

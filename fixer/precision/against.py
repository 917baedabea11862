"""Compares the result with a reference model, and finds the node that adds the error."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..files.protos import copied
from ..graph.dtypes import Array
from ..graph.facts import FED
from ..graph.region import Region
from ..graph.view import Node, Value
from ..report import wording
from ..results import Divergence, ValueDrift
from ..runtimes.runtime import Feeds
from ..verify import masks, scores, tasks, tolerances
from ..verify.baseline import recorded
from ..verify.candidate import Candidate
from ..verify.compare import Mismatch
from ..verify.executor import in_parts
from ..verify.inputs import Sample
from ..verify.log import Compared, Log
from ..verify.tasks import Pair
from . import twins
from .branches import as_taken
from .reference import Reference
from .twins import Twin

_CULPRITS = 5
# A node is the first to add the error if it adds at least this share of the most that any does.
_SHARE = 0.4


def verify(candidate: Candidate, reference: Reference, log: Log, held_out: Mapping[Sample, Sequence[int]]) -> None:
    """After a search, only the rows that it has not seen are measured."""
    runtime, label = candidate.own_runs.runtime, reference.label
    pairs, subject = reference.pairs(candidate), f"the result in {runtime.name}"
    if not pairs:
        error = reference.error
        why = f"it does not run: {runtime.complaint(error).cause}" if error else "the model did not run"
        log.refuse("mismatch", f"{label} could not be compared, as {why}", "pass --inputs that both models take")
        return
    both = (tolerances.against_source(each.model) for each in (candidate, reference.model))
    tolerance = tolerances.chosen(candidate.options, max(both, key=lambda each: each.relative))
    outcomes = [
        (pair, recorded(candidate, subject, label, pair.sample, tasks.differences(candidate, pair, tolerance)))
        for pair in pairs
    ]
    for _, compared in outcomes:
        log.add(compared)
    pair, compared = next((outcome for outcome in outcomes if outcome[1].mismatch), outcomes[0])
    unseen = [dataclasses.replace(each, rows=held_out[each.sample]) for each in pairs if each.sample in held_out]
    for missed in log.add_measurements(tasks.measured(candidate, subject, label, unseen or pairs))[:1]:
        output = next(value for value in candidate.outputs if value.name == missed.output)
        compared = Compared(compared.comparison, output, Mismatch("metric", missed))
    _explain(candidate, reference, pair, compared, log)


def _explain(candidate: Candidate, reference: Reference, pair: Pair, compared: Compared, log: Log) -> None:
    """Record how far each value is off, and on a mismatch name the node that adds the error."""
    label, feeds, outputs = reference.label, pair.sample.feeds, []
    for value, got, wanted in zip(candidate.outputs, pair.got, pair.wanted):
        if tasks.is_numeric(got, wanted):
            padding = masks.left_out(candidate.outcome, feeds, value, wanted)
            kept = ... if padding is None else ~np.broadcast_to(padding, wanted.shape)
            outputs.append(_drift(value, got[kept], wanted[kept]))
    inner = dict(_Inner(candidate, reference.model, pair.sample, reference.feeds(feeds)).drifts())
    culprits = _culprits(list(inner.values())) if compared.mismatch else []
    log.divergence = Divergence(label, tuple(outputs), tuple(inner.values()), tuple(culprits))
    if compared.wrong_output is None:
        return
    makers = (_maker(value, inner) for value, drift in inner.items() if [drift] == culprits[:1])
    node = next(makers, compared.wrong_output.producer)
    message = "it is the first to add the error: " * bool(culprits) + wording.of_comparison(compared, pair.sample)
    advice = "check its weights and scales"
    if not candidate.options.metrics:
        advice += "; with --inputs and a --metric, such as cosine=0.99, a lost precision is mended"
    log.refuse("mismatch", message, advice, node, summary=f"the result does not match {label}")


def _drift(value: Value, got: Array, wanted: Array, alone: Array | None = None, node: Node | None = None) -> ValueDrift:
    node, not_finite = node or value.producer, (None, None, None)
    added = 0.0 if alone is None or alone.shape != wanted.shape else (scores.errors(alone, wanted) or not_finite)[1]
    largest, relative, cosine = scores.errors(got, wanted) or not_finite
    return ValueDrift(value.name, node.label if node else "", node.op if node else "", largest, relative, cosine, added)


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

    def __init__(self, candidate: Candidate, reference: Candidate, sample: Sample, feeds: Feeds) -> None:
        self._candidate, self._reference, self._sample, self._feeds = candidate, reference, sample, feeds
        self._region, own = as_taken(candidate, sample.feeds)
        self._theirs, others = as_taken(reference, feeds)
        self._twins = twins.matched(own, others)
        self._cut = _cut_at(self._region, self._twins)

    def drifts(self) -> Iterator[tuple[Value, ValueDrift]]:
        executor, feeds = self._candidate.executor, self._sample.feeds
        matched = dict.fromkeys(twin.value for twin in self._twins.values())
        for names in in_parts(self._region, list(self._twins), self._sample.sizes):
            executor.progress(f"comparing {names[0]!r} and the values after it")
            part = self._cut.part(f"{name}/alone" for name in names)
            read = [name for name in part.inputs if name in self._twins]
            needed = list(dict.fromkeys(self._twins[name].name for name in (*names, *read)))
            wanted = self._reference.executor.inner_values(self._theirs, needed, self._feeds) or {}
            got = executor.inner_values(self._region, names, feeds) or {}
            given = {name: self._twins[name].as_stored(wanted[self._twins[name].name]) for name in read if wanted}
            alone = executor.inner_values(part, part.outputs, {**feeds, **given}) or {}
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

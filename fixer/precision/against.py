"""Compares the result with a reference model, and finds the node that adds the error."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from ..report import wording
from ..results import Divergence, ValueDrift
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Feeds
from ..verify import compare, inputs, tolerances
from ..verify.baseline import recorded
from ..verify.candidate import Candidate
from ..verify.compare import ANY
from ..verify.executor import Executor, in_parts
from ..verify.inputs import Sample
from ..verify.log import Compared, Log
from . import twins
from .branches import as_taken
from .twins import Twin

_CULPRITS = 5
# A node is the first to add the error if it adds at least this share of the most that any does.
_SHARE = 0.4
_MASK, _CONVERTED_MASK = 1e9, 1e3


@contextlib.contextmanager
def opened(source: Source | None, runtimes: Runtimes, progress: Callable[[str], None]) -> Iterator[Candidate | None]:
    """The reference, with the repairs that it needs to run."""
    if source is None:
        yield None
        return
    stored, options = storage.load(source), Options(verify="static")
    with staged(stored, None) as stage:
        rewriter = Rewriter(build(stored.proto, stored.filled), options, runtimes)
        outcome = rewriter.mend([rule for rule in registry.chosen(options) if not rule.is_workaround])
        executor = Executor(stored, stage, runtimes, progress)
        yield Candidate.of_original(options, executor, outcome).after_repairs(outcome)


@dataclass(frozen=True)
class _Pair:
    """What both models gave on one sample."""

    sample: Sample
    reference_feeds: Feeds
    got: Sequence[Any]
    wanted: Sequence[Any]
    """In the order of the result's outputs."""


def verify(candidate: Candidate, reference: Candidate, log: Log) -> None:
    label, subject = reference.executor.stored.label, f"the result in {candidate.own_runs.runtime.name}"
    pairs = _run_both(candidate, reference, log)
    if not pairs:
        return
    coarsest = max((tolerances.against_source(each.model) for each in (candidate, reference)), key=lambda t: t.relative)
    tolerance, outcomes = tolerances.chosen(candidate.options, coarsest).in_any_type, []
    for pair in pairs:
        found = compare.outputs(list(map(_with_masks_of, pair.got, pair.wanted)), pair.wanted, tolerance)
        compared = recorded(candidate, subject, label, pair.sample, found)
        log.add(compared)
        outcomes.append((pair, compared))
    pair, compared = next((outcome for outcome in outcomes if outcome[1].mismatch), outcomes[0])
    _explain(candidate, reference, pair, compared, log)


def _run_both(candidate: Candidate, reference: Candidate, log: Log) -> list[_Pair]:
    """On the user's inputs, or else on the usual ones. It refuses where there is nothing to compare."""
    runs, label = candidate.own_runs, reference.executor.stored.label
    places = _paired([v.name for v in candidate.outputs], [v.name for v in reference.outputs], "outputs", label)
    ran = {s: result for s, result in zip(candidate.samples, runs.results) if s.is_usual and isinstance(result, list)}
    chosen = [sample for sample in ran if sample.given] or list(ran)
    feeds = [_for_reference(reference, sample.feeds) for sample in chosen]
    expected = reference.run_feeds(runs.runtime, reference.result, feeds)
    if not expected.ran:
        error = expected.error(0)
        why = f"it does not run: {runs.runtime.complaint(error).cause}" if error and chosen else "the model did not run"
        log.refuse("mismatch", f"{label} could not be compared, as {why}", "pass --inputs that both models take")
    return [
        _Pair(sample, fed, ran[sample], _in_order(candidate.outputs, places, outputs))
        for sample, fed, outputs in zip(chosen, feeds, expected.results)
        if isinstance(outputs, list)
    ]


def _in_order(values: Sequence[Value], places: Sequence[int | None], outputs: Sequence[Any]) -> list[Any]:
    return [ANY if place is None or v.fact.marks & RANDOM else outputs[place] for v, place in zip(values, places)]


def _explain(candidate: Candidate, reference: Candidate, pair: _Pair, compared: Compared, log: Log) -> None:
    """Record how far each value is off, and on a mismatch name the node that adds the error."""
    label = reference.executor.stored.label
    outputs = [_drift(v, a, b) for v, a, b in zip(candidate.outputs, pair.got, pair.wanted) if _is_numeric(a, b)]
    inner = dict(_Inner(candidate, reference, pair.sample, pair.reference_feeds).drifts())
    culprits = _culprits(list(inner.values())) if compared.mismatch else []
    log.divergence = Divergence(label, tuple(outputs), tuple(inner.values()), tuple(culprits))
    if compared.wrong_output is None:
        return
    makers = (_maker(value, inner) for value, drift in inner.items() if [drift] == culprits[:1])
    node = next(makers, compared.wrong_output.producer)
    message = "it is the first to add the error: " * bool(culprits) + wording.of_comparison(compared, pair.sample)
    advice = "keep this node in the reference's type, or check its weights and scales"
    log.refuse("mismatch", message, advice, node, summary=f"the result does not match {label}")


def _paired(own: Sequence[str], others: Sequence[str], kind: str, label: str) -> list[int | None]:
    """For each of `own`, its place among `others`: by name, or by order where no name is shared."""
    if not set(own).isdisjoint(others) or not own:
        return [others.index(name) if name in others else None for name in own]
    if len(own) != len(others):
        raise UsageError(f"{label} has the {kind} {', '.join(others) or 'none'}, and the model has {', '.join(own)}")
    return list(range(len(own)))


def _for_reference(reference: Candidate, feeds: Feeds) -> Feeds:
    theirs, names, label = inputs.fed_values(reference.outcome), list(feeds), reference.executor.stored.label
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

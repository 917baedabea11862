"""Compares the result with a reference model, and finds the node that adds the error."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..files.protos import copied
from ..graph.dtypes import Array
from ..graph.facts import FED
from ..graph.region import Region
from ..graph.view import Node, Value
from ..judge import masks, scores, tasks
from ..judge.claims import MATCHES_REFERENCE
from ..judge.elements import is_numeric
from ..judge.evidence import Evidence, Seen, place_of
from ..judge.inputs.ports import NoInput
from ..judge.inputs.whole import ModelInputs
from ..judge.matching import Match
from ..options import Options
from ..results import Divergence, ValueDrift
from ..running.branches import as_taken
from ..running.candidate import Candidate, fed_values
from ..running.executor import in_parts
from ..running.samples import Edge, Sample
from ..runtimes.runtime import Feeds
from ..verify import running
from . import batches, twins
from .reference import Reference
from .twins import Twin

_CULPRITS = 5
_SHOWN_ROWS = 2
# A node is the first to add the error if it adds at least this share of the most that any does.
_SHARE = 0.4


def matches(
    candidate: Candidate,
    reference: Reference,
    held_out: Mapping[Sample, Sequence[int]] | None = None,
    also: Sequence[Sample] = (),
) -> list[Match]:
    samples = [sample for sample in candidate.samples if sample.edge is not Edge.EMPTY]
    pairs = reference.pairs(candidate, [*samples, *also])
    return list(running.against_a_source(candidate, MATCHES_REFERENCE, pairs, reference.lineages(candidate), held_out))


def verify(candidate: Candidate, reference: Reference, held_out: Mapping[Sample, Sequence[int]]) -> Iterator[Evidence]:
    """After a search, only the rows that it has not seen are measured."""
    found = matches(candidate, reference, held_out, _for_the_reference(candidate, reference))
    usual = tasks.to_measure([pair for pair, _ in found[0].compared])
    lacking = [sample for sample in candidate.samples if sample.given and sample in reference.errors]
    if not usual or lacking or candidate.own_runs.load_error:
        error = next((reference.errors[each] for each in (*lacking, *reference.errors)), None)
        why = (
            f"it does not run: {candidate.own_runs.runtime.complaint(error).cause}"
            if error
            else "the model did not run"
        )
        message, advice = f"{reference.label} could not be compared, as {why}", "pass --inputs that both models take"
        yield Evidence(MATCHES_REFERENCE, Seen.NO_EVIDENCE, message, "mismatch", advice)
        return
    for match in found:
        yield from match.evidence()
    for text in reference.unpaired_outputs(candidate):
        yield Evidence(MATCHES_REFERENCE, Seen.OUTPUT_UNPAIRED, text, advice="name those to compare with --outputs")
    yield from _explained(candidate, reference, found[-1], usual[0].sample)


def _for_the_reference(candidate: Candidate, reference: Reference) -> list[Sample]:
    """A conversion must not lose a size or a row of a table that the reference takes, which may take one size only."""
    options, given = candidate.options, [each for each in candidate.samples if each.given]
    base = next((sample for sample in candidate.samples if sample.is_usual and not sample.given), None)
    if base is None:
        return []
    inputs = ModelInputs(candidate.outcome, options, given)
    found = list(inputs.outside_its_conditions(base))
    sizes = {name: size for name, size in reference.fixed_sizes(candidate).items() if name not in options.dims}
    if sizes:
        inputs = ModelInputs(candidate.outcome, dataclasses.replace(options, dims={**options.dims, **sizes}), given)
        with contextlib.suppress(NoInput):
            base, *others = inputs.usual()
            found += [base, *others, *inputs.switched(base), *inputs.varied(base, is_thorough=False)]
    if all(value.name in base.feeds for value in fed_values(reference.model.outcome)):
        theirs = ModelInputs(reference.model.outcome, Options(ranges=options.ranges), given)
        found += inputs.past_its_tables(base, theirs)
    return found


def _explained(candidate: Candidate, reference: Reference, match: Match, usual: Sample) -> Iterator[Evidence]:
    """How far each value is off, and on a mismatch the node that adds the error."""
    sample = match.wrong.sample if match.wrong else usual
    pair, outputs = next(pair for pair in match.pairs if pair.sample is sample), []
    for value, got, wanted in zip(candidate.outputs, pair.got, pair.wanted):
        if is_numeric(got, wanted):
            padding = masks.left_out(candidate, sample.feeds, value, wanted)
            kept = ... if padding is None else ~np.broadcast_to(padding, wanted.shape)
            outputs.append(_drift(value, got[kept], wanted[kept]))
    shown = sample if match.wrong else _shortened(candidate, reference, sample)
    inner = dict(_Inner(candidate, reference.model, shown, reference.feeds(shown.feeds)).drifts())
    culprits = _culprits(list(inner.values())) if match.wrong and match.wrong.error is None else []
    divergence = Divergence(reference.label, tuple(outputs), tuple(inner.values()), tuple(culprits))
    yield Evidence(MATCHES_REFERENCE, Seen.RECORDED, detail=divergence)
    advice = "check its weights and scales"
    if not candidate.options.metrics:
        advice += "; with --inputs and a --metric, such as cosine=0.99, a lost precision is mended"
    for refusal in running.refusal(match, advice):
        maker = next((_maker(value, inner) for value, drift in inner.items() if [drift] == culprits[:1]), None)
        first = dataclasses.replace(
            refusal, text=f"it is the first to add the error: {refusal.text}", place=place_of(maker)
        )
        yield refusal if maker is None else first


def _shortened(candidate: Candidate, reference: Reference, sample: Sample) -> Sample:
    """Where nothing is wrong, a few rows show the error along the graph as well as a batch that outgrows memory."""
    rows = tasks.row_count(candidate, sample.feeds)
    if rows <= _SHOWN_ROWS or not batches.takes_any_batch(reference.model):
        return sample
    names = [value.name for value in candidate.model.main.definitions() if value.fact.marks & FED]
    is_large = len(list(in_parts(candidate.region, names, sample.sizes))) > 1
    return (is_large and batches.with_rows(candidate, sample, range(_SHOWN_ROWS))) or sample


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

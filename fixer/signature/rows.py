"""Checks a freed batch: new rows must give what the model gave for them at its traced size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..freeing.planner import Freeing
from ..graph.facts import RANDOM
from ..graph.view import Node, Value
from ..judge import lineage, policy, wording
from ..judge.claims import MATCHES_ORIGINAL
from ..judge.compare import Compared, Expected, Witnesses, compare
from ..judge.elements import ANY
from ..judge.evidence import Evidence, Seen, place_of
from ..judge.inputs.whole import ModelInputs
from ..judge.matching import comparison
from ..judge.tolerance import Distance, Standard, Tolerance
from ..running.candidate import Candidate
from ..running.executor import Version, in_parts
from ..running.samples import Sample, Values
from ..running.sides import Side
from ..runtimes.runtime import Feeds, Runs
from ..sizes import algebra, samples


def verify(candidate: Candidate) -> Iterator[Evidence]:
    for freeing in candidate.model.freeings:
        if freeing.batch is not None:
            yield from _Rows(candidate, freeing).verify()
        if lengths := [str(freeing.pinned.get(symbol, symbol)) for symbol in freeing.traced if symbol != freeing.batch]:
            yield from _verify_lengths(candidate, freeing, ", ".join(lengths))


def _refusal(seen: Seen, message: str, advice: str, node: Node | None = None, summary: str = "") -> Evidence:
    return Evidence(MATCHES_ORIGINAL, seen, message, "input-shape", advice, place_of(node), summary)


def _verify_lengths(candidate: Candidate, freeing: Freeing, names: str) -> Iterator[Evidence]:
    runs = candidate.own_runs
    others = [
        s for s in candidate.samples if not all(condition.met_by(s.sizes) for condition in freeing.at_traced_sizes)
    ]
    for index, sample in enumerate(candidate.samples):
        if sample in others and sample.is_usual and (error := runs.error(index)):
            complaint = runs.runtime.complaint(error)
            message = f"with {names} dynamic, it stops on {sample}: {complaint.cause}"
            yield _refusal(Seen.STOPS, message, "export it with that size", candidate.node_named(complaint.node))
            return
    if any(sample.expected for sample in others):
        return
    guesses = (node for node, patch in freeing.patches.items() if patch.is_guess and _holds_a_length(freeing, node))
    if guess := next(guesses, None):
        message = f"it is ambiguous what this node should compute at other sizes of {names}"
        yield _refusal(Seen.NO_EVIDENCE, message, "pass --inputs and --expect of another size", guess)
    else:
        message = f"{names} is not a batch, so outputs were compared at its traced size only; pass --expect for others"
        yield Evidence(MATCHES_ORIGINAL, Seen.NOT_COMPARED, message)


def _holds_a_length(freeing: Freeing, node: Node) -> bool:
    factors = (factor for value in node.inputs for factor in freeing.factors.get(value, ()))
    lengths = [factor for factor in factors if factor.size != freeing.batch]
    return any(freeing.patches[node].factors is None or factor.traced == 1 for factor in lengths)


class _Rows:
    def __init__(self, candidate: Candidate, freeing: Freeing) -> None:
        self._candidate, self._freeing = candidate, freeing
        self._traced = freeing.traced[freeing.batch]
        self._runtime = candidate.own_runs.runtime
        given = [sample for sample in candidate.samples if sample.given]
        self._inputs = ModelInputs(candidate.outcome, candidate.options, given)

    def verify(self) -> Iterator[Evidence]:
        candidate, freeing = self._candidate, self._freeing
        usual = next((sample for sample in candidate.samples if sample.is_usual), None)
        if usual is None or any(symbol != freeing.batch for symbol in freeing.pinned):
            message = "the rows of the new batch were not compared with the original; pass --expect"
            yield Evidence(MATCHES_ORIGINAL, Seen.NOT_COMPARED, message)
            return
        counts = [2 * self._traced + 1, 1] if self._traced > 1 else [3]
        for count in list(freeing.pinned.values()) or counts:
            sizes = usual.sizes | dict(freeing.traced) | {freeing.batch: count}
            for feeds in self._feeds(sizes, count):
                yield from (found := list(self._compare(feeds, count, sizes)))
                if policy.refuses(found):
                    return

    def _feeds(self, sizes: samples.Sizes, count: int) -> list[Feeds]:
        """Generated rows, which take each way of a switch. Where the model takes only the given ones, those."""
        candidate = self._candidate
        seeds = (7, 8) if "If" in candidate.model.operators else (7,)
        made = [self._inputs.plain(sizes, seed).feeds for seed in seeds]
        given = next((sample.feeds for sample in candidate.samples if sample.given), None)
        for choice in ([self._inputs.with_unlike_rows(feeds, self._freeing.input_axes) for feeds in made], made):
            if candidate.run_feeds(self._runtime, candidate.result, choice).ran == len(choice):
                return list(choice)
        return list(made) if given is None else [self._taken(given, range(count))]

    def _taken(self, feeds: Feeds, rows: range) -> Feeds:
        axes = self._freeing.input_axes
        return {
            name: array.take(rows, axes[name], mode="wrap") if name in axes else array for name, array in feeds.items()
        }

    def _compare(self, feeds: Feeds, count: int, sizes: samples.Sizes) -> Iterator[Evidence]:
        candidate, runtime = self._candidate, self._runtime
        parts = [self._taken(feeds, range(start, start + self._traced)) for start in range(0, count, self._traced)]
        earlier = self._earlier_runs(parts)
        if earlier is None:
            yield _refusal(
                Seen.NO_EVIDENCE, "the original does not run, so the new batch has no baseline", "pass --inputs"
            )
            return
        runs = candidate.run_feeds(runtime, candidate.result, [feeds])
        if error := runs.error(0):
            complaint = runtime.complaint(error)
            message = f"it stops on a batch of {count}: {complaint.cause}"
            yield _refusal(Seen.STOPS, message, _ADVICE, candidate.node_named(complaint.node))
            return
        title, version, wanted = earlier
        named = {symbol: size for symbol, size in sizes.items() if symbol not in self._freeing.pinned}
        for number, part in enumerate(parts):
            rows = range(number * self._traced, (number + 1) * self._traced)
            outputs = zip(candidate.outputs, runs.outputs(0) or ())
            got = [self._rows_of(value, array, count, rows, sizes) for value, array in outputs]
            # As for given inputs, chaos excuses nothing: these are all the rows that are tried.
            compared = self._compared(
                Sample(dict(part), named, Values.GIVEN), got, wanted.outputs(number) or (), version
            )
            found = comparison(
                f"the result in {runtime}", f"{title}, a traced batch at a time", compared, not compared.is_refused
            )
            yield Evidence(MATCHES_ORIGINAL, Seen.RECORDED, detail=found)
            for seen, values in compared.excused.items():
                yield Evidence(MATCHES_ORIGINAL, seen, count=values)
            if compared.mismatch is not None and compared.is_refused:
                output = next(value for value in candidate.outputs if value.name == compared.output)
                node = next(self._mixers(feeds, parts[0], count, sizes), None) or output.producer
                difference = f"against {title}, {output.name!r} {wording.of_mismatch(compared.mismatch)}"
                message = f"it mixes the rows of a batch of {count}: {difference}"
                yield _refusal(Seen.DIFFERS, message, _ADVICE, node, "the rows of the new batch do not match")
                return

    def _earlier_runs(self, parts: Sequence[Feeds]) -> tuple[str, Version, Runs] | None:
        """The first version before the freeing that runs on each traced batch."""
        candidate = self._candidate
        before = Version(candidate.executor.stored, self._freeing.before)
        for title, version in (("the original", candidate.original), ("the repaired model", before)):
            if (runs := candidate.run_feeds(self._runtime, version, parts)).ran == len(parts):
                return title, version, runs
        return None

    def _tolerance_of(self, name: str) -> Tolerance:
        standard = Standard(Distance.OTHER_KERNELS, stated=self._candidate.options.tolerance)
        return standard.tolerance(lineage.of_result(self._candidate).get(name, lineage.Lineage()))

    def _compared(self, sample: Sample, got: Sequence[Any], wanted: Sequence[Any], version: Version) -> Compared:
        expected = [
            Expected(value.name, ANY if value.fact.marks & RANDOM else array, self._tolerance_of(value.name))
            for value, array in zip(self._candidate.outputs, wanted)
        ]
        baseline = Side.of(self._candidate, self._runtime, version)
        return compare(sample, got, expected, Witnesses(baseline, tolerance_of=self._tolerance_of))

    def _rows_of(self, value: Value, array: Any, count: int, rows: range, sizes: samples.Sizes) -> Any:
        factor = next((f for f in self._freeing.factors.get(value, ()) if f.size == self._freeing.batch), None)
        if isinstance(array, list):
            return [array[row % count] for row in rows] if len(array) == count else array
        outer = factor and algebra.evaluate(factor.outer, sizes)
        if factor is None or not outer or array.ndim <= factor.axis or array.shape[factor.axis] % (outer * count):
            return array
        front, back = array.shape[: factor.axis], array.shape[factor.axis + 1 :]
        length = array.shape[factor.axis] // count
        split = array.reshape(math.prod(front) * outer, count, length // outer * math.prod(back))
        return split.take(rows, 1, mode="wrap").reshape(*front, length * len(rows), *back)

    def _mixers(self, feeds: Feeds, first: Feeds, count: int, sizes: samples.Sizes) -> Iterator[Node]:
        """The nodes whose first rows depend on what else is in the batch."""
        candidate, region = self._candidate, self._candidate.region
        values = {value.name: value for node in candidate.model.main for value in node.outputs if _is_data(value)}
        sample = Sample(dict(first), sizes, Values.PLAIN)
        for names in in_parts(region, list(values), sizes) if not self._freeing.pinned else ():
            whole, alone = (candidate.executor.inner_values(region, names, each) or {} for each in (feeds, first))
            for name in (name for name in names if name in whole and name in alone):
                value = values[name]
                rows = self._rows_of(value, whole[name], count, range(self._traced), sizes)
                is_comparable = np.shape(rows) == np.shape(alone[name])
                if (
                    is_comparable
                    and compare(sample, [rows], [Expected(name, alone[name], self._tolerance_of(name))]).is_refused
                ):
                    yield from value.inputs


_ADVICE = "export it with a dynamic batch, or run it a traced batch at a time"


def _is_data(value: Value) -> bool:
    nodes: Sequence[Node] = value.inputs
    return bool(value) and value.fact.kind == "tensor" and value.fact.value is None and not nodes[0].is_op("Constant")

"""Checks a freed batch: new rows must give what the model gave for them at its traced size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..freeing.planner import Freeing
from ..graph.facts import RANDOM
from ..graph.view import Node, Value
from ..report import wording
from ..results import Comparison
from ..runtimes.runtime import Feeds, Runs
from ..sizes import algebra, samples
from ..verify import compare, inputs, noise, tolerances
from ..verify.candidate import Candidate
from ..verify.compare import ANY, Difference
from ..verify.executor import Version, in_parts
from ..verify.log import Log


def verify(candidate: Candidate, log: Log) -> None:
    for freeing in candidate.model.freeings:
        if freeing.batch is not None:
            _Rows(candidate, freeing, log).verify()
        if lengths := [str(freeing.pinned.get(symbol, symbol)) for symbol in freeing.traced if symbol != freeing.batch]:
            _verify_lengths(candidate, freeing, ", ".join(lengths), log)


def _verify_lengths(candidate: Candidate, freeing: Freeing, names: str, log: Log) -> None:
    runs = candidate.own_runs
    others = [
        s for s in candidate.samples if not all(condition.met_by(s.sizes) for condition in freeing.at_traced_sizes)
    ]
    for index, sample in enumerate(candidate.samples):
        if sample in others and sample.is_usual and (error := runs.error(index)):
            complaint = runs.runtime.complaint(error)
            message = f"with {names} free, it stops on {sample}: {complaint.cause}"
            log.refuse("input-shape", message, "export it with that size", candidate.node_named(complaint.node))
            return
    if any(sample.expected for sample in others):
        return
    guesses = (node for node, patch in freeing.patches.items() if patch.is_guess and _holds_a_length(freeing, node))
    if guess := next(guesses, None):
        message = f"the graph does not settle what this node means at other sizes of {names}"
        log.refuse("input-shape", message, "pass --inputs and --expect of another size", guess)
    else:
        log.notes.append(
            f"{names} is no batch, so values were compared at its traced size only; --expect compares others"
        )


def _holds_a_length(freeing: Freeing, node: Node) -> bool:
    factors = (factor for value in node.inputs for factor in freeing.factors.get(value, ()))
    lengths = [factor for factor in factors if factor.size != freeing.batch]
    return any(freeing.patches[node].factors is None or factor.traced == 1 for factor in lengths)


class _Rows:
    def __init__(self, candidate: Candidate, freeing: Freeing, log: Log) -> None:
        self._candidate, self._freeing, self._log = candidate, freeing, log
        self._traced = freeing.traced[freeing.batch]
        self._runtime = candidate.own_runs.runtime

    def verify(self) -> None:
        candidate, freeing, log = self._candidate, self._freeing, self._log
        usual = next((sample for sample in candidate.samples if sample.is_usual), None)
        if usual is None or any(symbol != freeing.batch for symbol in freeing.pinned):
            log.unchecked.append("the rows of the new batch were not compared with the original; pass --expect")
            return
        counts = list(freeing.pinned.values()) or [2 * self._traced + 1, *[1] * (self._traced > 1)]
        for count in counts:
            sizes = usual.sizes | dict(freeing.traced) | {freeing.batch: count}
            if not all(self._compare(feeds, count, sizes) for feeds in self._feeds(sizes, count)):
                return

    def _feeds(self, sizes: samples.Sizes, count: int) -> list[Feeds]:
        """Generated rows, which take each way of a switch. Where the model takes only the given ones, those."""
        candidate = self._candidate
        seeds = (7, 8) if "If" in candidate.model.operators else (7,)
        made = [inputs.generate(candidate.outcome, sizes, seed).feeds for seed in seeds]
        given = next((sample.feeds for sample in candidate.samples if sample.given), None)
        for choice in (list(map(self._unlike, made)), made):
            if candidate.run_feeds(self._runtime, candidate.result, choice).ran == len(choice):
                return list(choice)
        return list(made) if given is None else [self._taken(given, range(count))]

    def _unlike(self, feeds: Feeds) -> Feeds:
        """With rows that differ in scale, length and mask, as those of like statistics hide a mean or a maximum."""
        values = {value.name: value for value in inputs.fed_values(self._candidate.outcome)}
        axes = self._freeing.input_axes
        return {
            name: inputs.unlike_rows(values[name], array, axes[name]) if name in axes else array
            for name, array in feeds.items()
        }

    def _taken(self, feeds: Feeds, rows: range) -> Feeds:
        axes = self._freeing.input_axes
        return {
            name: array.take(rows, axes[name], mode="wrap") if name in axes else array for name, array in feeds.items()
        }

    def _compare(self, feeds: Feeds, count: int, sizes: samples.Sizes) -> bool:
        candidate, log, runtime = self._candidate, self._log, self._runtime
        parts = [self._taken(feeds, range(start, start + self._traced)) for start in range(0, count, self._traced)]
        earlier = self._earlier_runs(parts)
        if earlier is None:
            log.refuse("input-shape", "the original does not run, so the new batch has no baseline", "pass --inputs")
            return False
        runs = candidate.run_feeds(runtime, candidate.result, [feeds])
        if error := runs.error(0):
            complaint = runtime.complaint(error)
            message = f"it stops on a batch of {count}: {complaint.cause}"
            log.refuse("input-shape", message, _ADVICE, candidate.node_named(complaint.node))
            return False
        title, version, wanted = earlier
        found: list[Difference] = []
        for number, part in enumerate(parts):
            rows = range(number * self._traced, (number + 1) * self._traced)
            got = [
                self._rows_of(v, array, count, rows, sizes)
                for v, array in zip(candidate.outputs, runs.outputs(0) or ())
            ]
            found += self._differences(got, wanted.outputs(number) or (), version, part)
        wrong = compare.first_mismatch(found)
        named = {str(symbol): size for symbol, size in sizes.items() if symbol not in self._freeing.pinned}
        baseline = f"{title}, a traced batch at a time"
        log.comparisons.append(
            Comparison(f"the result in {runtime}", baseline, named, compare.largest(found), not wrong)
        )
        if wrong is not None:
            output = candidate.outputs[wrong[0] % len(candidate.outputs)]
            node = next(self._mixers(feeds, parts[0], count, sizes), None) or output.producer
            difference = f"against {title}, {output.name!r} {wording.of_mismatch(wrong[1])}"
            message = f"it mixes the rows of a batch of {count}: {difference}"
            log.refuse("input-shape", message, _ADVICE, node, summary="the rows of the new batch do not match")
        return wrong is None

    def _earlier_runs(self, parts: Sequence[Feeds]) -> tuple[str, Version, Runs] | None:
        """The first version before the freeing that runs on each traced batch."""
        candidate = self._candidate
        before = Version(candidate.executor.stored, self._freeing.before)
        for title, version in (("the original", candidate.original), ("the repaired model", before)):
            if (runs := candidate.run_feeds(self._runtime, version, parts)).ran == len(parts):
                return title, version, runs
        return None

    def _differences(
        self, got: Sequence[Any], wanted: Sequence[Any], version: Version, feeds: Feeds
    ) -> list[Difference]:
        candidate = self._candidate
        tolerance = tolerances.chosen(candidate.options, tolerances.between_runs(candidate.model, same_kernels=False))
        expected = [ANY if value.fact.marks & RANDOM else array for value, array in zip(candidate.outputs, wanted)]
        rerun = partial(candidate.run_feeds, self._runtime, version)
        return compare.outputs(got, expected, tolerance, noise=partial(noise.measured, rerun, feeds))

    def _rows_of(self, value: Value, array: Any, count: int, rows: range, sizes: samples.Sizes) -> Any:
        factor = next((f for f in self._freeing.factors.get(value, ()) if f.size == self._freeing.batch), None)
        if isinstance(array, list):
            return [array[row % count] for row in rows] if len(array) == count else array
        outer = factor and algebra.evaluate(factor.outer, sizes)
        if factor is None or not outer or array.ndim <= factor.axis or array.shape[factor.axis] % (outer * count):
            return array
        front, back = array.shape[: factor.axis], array.shape[factor.axis + 1 :]
        split = array.reshape(math.prod(front) * outer, count, -1)
        return split.take(rows, 1, mode="wrap").reshape(*front, -1, *back)

    def _mixers(self, feeds: Feeds, first: Feeds, count: int, sizes: samples.Sizes) -> Iterator[Node]:
        """The nodes whose first rows depend on what else is in the batch."""
        candidate, region = self._candidate, self._candidate.region
        values = {value.name: value for node in candidate.model.main for value in node.outputs if _is_data(value)}
        tolerance = tolerances.between_runs(candidate.model, same_kernels=False)
        for names in in_parts(region, list(values), sizes) if not self._freeing.pinned else ():
            whole, alone = (candidate.executor.inner_values(region, names, each) or {} for each in (feeds, first))
            for name in (name for name in names if name in whole and name in alone):
                value = values[name]
                rows = self._rows_of(value, whole[name], count, range(self._traced), sizes)
                is_comparable = np.shape(rows) == np.shape(alone[name])
                if is_comparable and compare.first_mismatch(compare.outputs([rows], [alone[name]], tolerance)):
                    yield from value.inputs


_ADVICE = "export it with a dynamic batch, or run it a traced batch at a time"


def _is_data(value: Value) -> bool:
    nodes: Sequence[Node] = value.inputs
    return bool(value) and value.fact.kind == "tensor" and value.fact.value is None and not nodes[0].is_op("Constant")

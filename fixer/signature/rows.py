"""Checks a freed batch: new rows must give what the model gave for them at its traced size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph.facts import RANDOM
from ..graph.view import Node, Value
from ..results import Comparison
from ..runtimes.runtime import Feeds
from ..sizes import algebra, samples
from ..verify import compare, inputs, running, tolerances, trouble
from ..verify.bench import Bench, Version, in_parts
from ..verify.compare import Mismatch
from .freeing import Freeing


def verify(bench: Bench) -> None:
    for freeing in bench.outcome.model.freeings:
        if freeing.batch is not None:
            _Rows(bench, freeing).verify()
        if lengths := [str(freeing.pinned.get(symbol, symbol)) for symbol in freeing.traced if symbol != freeing.batch]:
            _verify_lengths(bench, freeing, ", ".join(lengths))


def _verify_lengths(bench: Bench, freeing: Freeing, names: str) -> None:
    log, runs = bench.log, running.own_runs(bench)
    others = [s for s in bench.samples if not all(condition.met_by(s.sizes) for condition in freeing.at_traced_sizes)]
    for index, sample in enumerate(bench.samples):
        if sample in others and not sample.is_edge and not sample.is_stress and (error := runs.error(index)):
            complaint = runs.runtime.complaint(error)
            message = f"with {names} free, it stops on {sample}: {complaint.cause}"
            log.refuse("input-shape", message, "export it with that size", bench.node_named(complaint.node))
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
    def __init__(self, bench: Bench, freeing: Freeing) -> None:
        self._bench, self._freeing = bench, freeing
        self._traced = freeing.traced[freeing.batch]
        self._runtime = running.own_runs(bench).runtime

    def verify(self) -> None:
        bench, freeing, log = self._bench, self._freeing, self._bench.log
        usual = next((sample for sample in bench.samples if not sample.is_edge and not sample.is_stress), None)
        if usual is None or any(symbol != freeing.batch for symbol in freeing.pinned):
            log.unchecked.append("the rows of the new batch were not compared with the original; pass --expect")
            return
        counts = list(freeing.pinned.values()) or [2 * self._traced + 1, *[1] * (self._traced > 1)]
        for count in counts:
            sizes = usual.sizes | dict(freeing.traced) | {freeing.batch: count}
            if not self._compare(self._feeds(sizes, count), count, sizes):
                return

    def _feeds(self, sizes: samples.Sizes, count: int) -> Feeds:
        """Generated rows. Where the model takes only the given ones, those, which then must differ."""
        bench = self._bench
        feeds = inputs.generate(bench.outcome, sizes, 7).feeds
        given = next((sample.feeds for sample in bench.samples if sample.given), None)
        if given is None or bench.run(self._runtime, bench.result, [feeds]).ran:
            return feeds
        return self._taken(given, range(count))

    def _taken(self, feeds: Feeds, rows: range) -> Feeds:
        axes = self._freeing.input_axes
        return {
            name: array.take(rows, axes[name], mode="wrap") if name in axes else array for name, array in feeds.items()
        }

    def _compare(self, feeds: Feeds, count: int, sizes: samples.Sizes) -> bool:
        bench, log, runtime = self._bench, self._bench.log, self._runtime
        parts = [self._taken(feeds, range(start, start + self._traced)) for start in range(0, count, self._traced)]
        versions = {"the original": bench.original, "the repaired model": Version(bench.stored, self._freeing.before)}
        tried = ((title, version, bench.run(runtime, version, parts)) for title, version in versions.items())
        title, version, wanted = next((row for row in tried if row[2].ran == len(parts)), ("", None, None))
        if version is None or wanted is None:
            log.refuse("input-shape", "the original does not run, so the new batch has no baseline", "pass --inputs")
            return False
        runs = bench.run(runtime, bench.result, [feeds])
        if error := runs.error(0):
            complaint = runtime.complaint(error)
            message = f"it stops on a batch of {count}: {complaint.cause}"
            log.refuse("input-shape", message, _ADVICE, bench.node_named(complaint.node) or self._freeing.mixer)
            return False
        tolerance = tolerances.chosen(bench.options, tolerances.between_runs(bench.outcome.model, same_kernels=False))
        found: list[Any] = []
        for number, part in enumerate(parts):
            rows = range(number * self._traced, (number + 1) * self._traced)
            got = [
                self._rows_of(value, array, count, rows, sizes)
                for value, array in zip(bench.outputs, runs.outputs(0) or ())
            ]
            expected = [
                ... if v.fact.marks & RANDOM else a for v, a in zip(bench.outputs, wanted.outputs(number) or ())
            ]
            found += trouble.held(got, expected, tolerance, lambda many: bench.run(runtime, version, many), part)
        wrong = next((each for each in found if isinstance(each, Mismatch)), None)
        largest = max(
            (d for each in found if (d := each.difference if isinstance(each, Mismatch) else each) is not None),
            default=None,
        )
        named = {str(symbol): size for symbol, size in sizes.items() if symbol not in self._freeing.pinned}
        log.comparisons.append(
            Comparison(f"the result in {runtime}", f"{title}, a traced batch at a time", named, largest, wrong is None)
        )
        if wrong is not None:
            output = bench.outputs[found.index(wrong) % len(bench.outputs)]
            node = next(self._mixers(feeds, parts[0], count, sizes), None) or self._freeing.mixer or output.producer
            message = f"it mixes the rows of a batch of {count}: against {title}, {output.name!r} {wrong}"
            log.refuse("input-shape", message, _ADVICE, node, summary="the rows of the new batch do not match")
        return wrong is None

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
        bench, region = self._bench, self._bench.region
        values = {value.name: value for node in bench.outcome.model.main for value in node.outputs if _is_data(value)}
        tolerance = tolerances.between_runs(bench.outcome.model, same_kernels=False)
        for names in in_parts(region, list(values), sizes) if not self._freeing.pinned else ():
            whole, alone = (bench.probe(region, names, each) or {} for each in (feeds, first))
            for name in (name for name in names if name in whole and name in alone):
                value = values[name]
                rows = self._rows_of(value, whole[name], count, range(self._traced), sizes)
                try:
                    if np.shape(rows) == np.shape(alone[name]):
                        compare.difference(rows, alone[name], tolerance)
                except Mismatch:
                    yield from value.inputs


_ADVICE = "export it with a dynamic batch, or run it a traced batch at a time"


def _is_data(value: Value) -> bool:
    nodes: Sequence[Node] = value.inputs
    return bool(value) and value.fact.kind == "tensor" and value.fact.value is None and not nodes[0].is_op("Constant")

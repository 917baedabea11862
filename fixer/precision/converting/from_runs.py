"""The nodes whose values leave the range of float16 in runs of the float32 model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...graph.facts import FED
from ...graph.view import Node, Value
from ...judge.elements import shows_something
from ...judge.inputs.whole import LARGE_SCALES
from ...running import peaks
from ...running.candidate import Candidate
from ...running.samples import Edge, Sample, Values
from ...running.simulation import LARGEST
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product
from .from_graph import small_values_before
from .operators import INNER_SUMS, NORMS, magnified, summed_count

HEADROOM = 4
"""A value must fit float16 even if it gets this many times larger than in any run."""
# Below this, a float16 has fewer than 8 bits left.
_FAINT = 2.0**-17
_SQUARING = (*NORMS, "MeanVarianceNormalization", "LRN", "LpPool")
_LAYOUTS = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand")
_LIMIT = f"float16 ends at {LARGEST:,.0f}, and should have room for {HEADROOM} times as much"


class Magnitudes:
    """How large each value gets on each sample, and how small each divisor."""

    def __init__(self, candidate: Candidate, flow: Flow) -> None:
        runs, self._flow = candidate.own_runs, flow
        self._stated = candidate.options.ranges
        ran = (sample for index, sample in enumerate(candidate.samples) if shows_something(runs.outputs(index)))
        samples = [sample for sample in ran if sample.edge is not Edge.EMPTY and sample.values is not Values.MISSING]
        values = [value for value in flow.values if value.weight is None and value.stored_tensor is None]
        self._divisors = list(filter(None, map(magnified, flow.nodes)))
        found = peaks.measured(
            candidate.executor,
            candidate.region,
            [sample.feeds for sample in samples],
            largest={value.name for value in values if self._is_measured(value)},
            smallest={value.name for value in set(values).intersection(self._divisors)},
        )
        self._peaks = {sample: each for sample, each in zip(samples, found) if each is not None}

    def __bool__(self) -> bool:
        return any(not sample.large_inputs for sample in self._peaks)

    def selections(self) -> set[Node]:
        """The products with zeros and ones that only pick elements, as an alignment of sounds to letters does."""
        runs = [peaks.largest for sample, peaks in self._peaks.items() if not sample.large_inputs]

        def only_picks(node: Node) -> bool:
            left, right, result = (_same_numbers(value).name for value in (*node.inputs, *node.outputs))
            seen = [(each.get(left, 0), each.get(right, 0), each[result]) for each in runs if result in each]
            has_ones = all(a == 1 for a, _, _ in seen) or all(b == 1 for _, b, _ in seen)
            return bool(seen) and has_ones and all(size <= a * b for a, b, size in seen)

        return {node for node in self._flow.nodes if node.is_op("MatMul") and only_picks(node)}

    def needing_float32(self, already: Kept) -> tuple[Kept, list[Sample]]:
        """Inputs on a larger scale than was stated are provided for too, as far as that costs no product.

        The samples of the other scales are returned. Nothing is promised on those, even if they happen to pass.
        """
        kept = self._on([sample for sample in self._peaks if not sample.large_inputs])
        kept |= self._never_run()
        scales: dict[object, list[Sample]] = {}
        for sample in (sample for sample in self._peaks if sample.large_inputs):
            scales.setdefault(
                (sample.values, sample.large_inputs) if sample.values in LARGE_SCALES else sample, []
            ).append(sample)
        left_out = []
        for samples in scales.values():
            more = self._on(samples)
            if any(is_product(node) for node in more.keys() - kept.keys() - already.keys()):
                left_out += samples
            else:
                kept = more | kept
        return kept, left_out

    def _never_run(self) -> Kept:
        """The nodes of the branches and loops that no input has entered."""
        seen = {name for sample, peaks in self._peaks.items() if not sample.large_inputs for name in peaks.largest}
        kept: Kept = {}
        for scope in self._flow.model.main.nested():
            computed = [value for node in scope for value in floats(*node.outputs) if self._is_measured(value)]
            if scope.owner is not None and computed and seen.isdisjoint(value.name for value in computed):
                text = f"no input entered its {scope.title}, so nothing shows that the values there fit float16"
                kept |= dict.fromkeys(scope, kept.get(scope.owner) or Reason(Cause.UNMEASURED, scope.owner, text))
        return kept

    @staticmethod
    def _is_measured(value: Value) -> bool:
        is_stored = value.weight is not None or value.stored_tensor is not None
        return not is_stored and value.fact.size != 0 and _same_numbers(value) is value

    def _on(self, samples: Sequence[Sample]) -> Kept:
        largest, smallest = dict[str, tuple[float, Sample]](), dict[str, tuple[float, Sample]]()
        for sample in samples:
            for name, size in self._peaks[sample].largest.items():
                if size > largest.get(name, (0.0,))[0]:
                    largest[name] = size, sample
            for name, size in self._peaks[sample].smallest.items():
                if size < smallest.get(name, (math.inf,))[0]:
                    smallest[name] = size, sample
        kept: Kept = {}
        for value in self._flow.values:
            if (source := _same_numbers(value).name) in largest:
                largest[value.name] = largest[source]
            size, sample = largest.get(value.name, (0.0, samples[0]))
            if size * (1 if value.is_input and value.name in self._stated else HEADROOM) > LARGEST:
                self._keep_large(kept, value, f"on {sample}, {value.name!r} reaches {size:.3g}")
        for node in self._flow.nodes:
            if size := _inner_sum(node, {v: largest.get(v.name, (0.0,))[0] for v in (*node.inputs, *node.outputs)}):
                text = f"the sum inside it reaches {size:.3g}; {_LIMIT}"
                kept.setdefault(node, Reason(Cause.INNER_SUM, node, text))
        for value in self._divisors:
            size, sample = smallest.get(value.name, (math.inf, samples[0]))
            if size < _FAINT and (readers := [node for node in value.readers if magnified(node) is value]):
                text = f"on {sample}, {value.name!r} falls to {size:.3g}, where float16 loses it"
                reason = Reason(Cause.RANGE, readers[0], text)
                kept = dict.fromkeys([*readers, *small_values_before(self._flow, value)], reason) | kept
        return kept

    def _keep_large(self, kept: Kept, value: Value, found: str) -> None:
        """Values that follow from each other make one part."""
        holders = self._flow.holders(value)
        if holders:
            own = Reason(Cause.RANGE, holders[0], f"{found}; {_LIMIT}")
            reason = kept.get(holders[0], own)
            kept.update({node: kept.get(node, reason) for node in holders})


def _same_numbers(value: Value) -> Value:
    """The value that it is only another layout of, and which is measured in its place."""
    while value.producer is not None and value.producer.is_op(*_LAYOUTS) and value.producer.inputs[0].fact.marks & FED:
        value = value.producer.inputs[0]
    return value


def _inner_sum(node: Node, largest: Mapping[Value, float]) -> float:
    """Its size if it is too large, and else 0. A GPU may keep it in float16, although the result is small."""
    if not node.inputs or not floats(*node.outputs[:1]):
        return 0.0
    operand, result, size = largest[node.inputs[0]], largest[node.outputs[0]], 0.0
    if node.is_op("ReduceL2", "GlobalLpPool"):
        size = result**2
    elif node.is_op("ReduceLogSum"):
        size = math.exp(min(result, 88))
    elif node.is_op(*INNER_SUMS, "AveragePool"):
        size = result * (summed_count(node) or 1)
    elif node.is_op("LpNormalization"):
        size = operand**2 * (summed_count(node) or math.inf)
    elif node.is_op("Softmax", "LogSoftmax"):
        size = summed_count(node) or 0
    elif node.is_op(*_SQUARING):
        size = operand**2
    return size if size * HEADROOM > LARGEST else 0.0

"""Finds the values that leave the range of float16, and computes them in float32."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..building.builder import Builder
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.edit import Edit
from ..graph.facts import FED, RANDOM
from ..graph.view import Node, Value
from ..inference.operators import Trait, has_trait
from ..judge import lineage, reach, wording
from ..judge.claims import MATCHES_ORIGINAL, RUNS
from ..judge.compare import Compared, Expected, compare
from ..judge.elements import ANY, is_informative
from ..judge.evidence import Evidence, Seen
from ..judge.matching import comparison
from ..judge.tolerance import Distance, Standard
from ..retyping.retyper import Retyper
from ..rewriter.rule import Meaning, Problem, Repair, RunContext, RunRule
from ..running.branches import as_taken
from ..running.candidate import Candidate, fed_values
from ..running.executor import in_parts
from ..running.samples import Edge, Sample, Values
from ..sizes.conditions import Condition
from ..verify.observing import Observations
from . import sums, widened

_NEVER = Condition("==", 0, 1)
_HALF = lineage.Lineage(computed_in=frozenset([dtypes.FLOAT16]))
_LARGEST_CONSTANT = 1 << 20


class Float16Overflow(RunRule):
    """A value overflows or vanishes in real float16 arithmetic, and the outputs suffer.

    A CPU hides this by computing in float32. So the model is run in float32, and again with the range of float16 on
    the values that leave it. The sum inside an operator, such as a ReduceMean, counts as such a value. It must hold
    on `--inputs` and over each `--range`, or else on zeros, on 0 to 1 and on standard normal values. The nodes that
    make and read those values then compute in float32, with Casts at the edges. Weights, inputs and outputs keep their
    types. A constant that the conversion turned into infinity or zero is taken from `--against`.

        before: s = Sqrt(ReduceMean(Pow(h, 2))), all in float16
        after:  s = Cast<to = float16>(Sqrt(ReduceMean(Pow(Cast<to = float>(h), 2))))

    Safety: safe. The result must give what the model gives when all of it is computed in float32.
    """

    name = "float16-overflow"

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        assert isinstance(runs, Observations)
        # A repair is compared even if it has left no float16.
        if not runs.candidate.has_float16 and not runs.memory:
            return
        held, failed = list[Sample](), list[Sample]()
        usual_overflows: set[str] = set()
        for sample in _surveyed(runs.candidate):
            runs.candidate.executor.progress("following the range of float16")
            survey = _Survey(runs, sample)
            if sample.large_inputs:
                # An overflow that only large inputs cause may be harmless on these by chance.
                holds = survey.is_finite and usual_overflows.issuperset(survey.overflows) and not survey.is_harmed
                (held if holds else failed).append(sample)
            elif harmful := survey.harmful():
                yield survey.problem(harmful)
                return
            else:
                runs.evidence += survey.evidence()
                usual_overflows.update(survey.overflows)
                held += [sample] if survey.has_run else []
        open_ended = {name for sample in (*held, *failed) for name in sample.large_inputs}
        floats = (value.name for value in fed_values(runs.candidate.outcome) if value.fact.dtype in dtypes.FLOATS)
        bounds = reach.bounds(held, failed, [name for name in floats if name in open_ended])
        runs.evidence += [Evidence(RUNS, Seen.NEEDS, detail=bound) for bound in bounds]


def _surveyed(candidate: Candidate) -> list[Sample]:
    """The given samples, one of each other kind, and one for each way of a switch."""
    kinds: dict[object, Sample] = {}
    for sample in candidate.samples:
        if sample.edge is Edge.NONE and sample.values not in (Values.TIES, Values.MISSING):
            is_unique = sample.given or sample.switches or sample.values in (Values.APART, Values.PADDED)
            kinds.setdefault(sample if is_unique else (sample.values, sample.large_inputs), sample)
    return list(kinds.values())


def _is_finite(output: Any) -> bool:
    return not isinstance(output, np.ndarray) or output.dtype.kind != "f" or bool(np.isfinite(output).all())


class _Survey:
    def __init__(self, runs: Observations, sample: Sample) -> None:
        self._runs, self._sample = runs, sample
        self._executor = executor = runs.candidate.executor
        region, self._values = as_taken(runs.candidate, sample.feeds)
        reference = runs.reference
        self._restored = dict(_lost_constants(self._values, reference)) if reference else {}
        self._region = widened.widened(executor, region, self._restored)
        self._feeds = widened.widened_feeds(sample.feeds)
        (self._exact,) = executor.evaluate(self._region, [self._feeds])
        if sample.is_usual and self._exact:
            runs.memory.setdefault(Values.PLAIN, self._exact)
        self._extremes: dict[str, float] = {}
        """For each value that leaves the range, the magnitude by which it does."""
        computed = [name for name, value in self._values.items() if _is_computed_in_half(value)]
        for names in in_parts(self._region, computed if self._exact else (), sample.sizes):
            self._note(executor.inner_values(self._region, names, self._feeds) or {})
        self._sums = sums.overflowing(executor, self._region, computed if self._exact else (), self._feeds)
        """For each result of a sum that overflows on its way, how large that sum gets."""
        self._extremes |= {name: size for name, size in self._sums.items() if name not in self._extremes}
        self._note(self._restored)
        for name, array in self._restored.items():
            self._extremes.setdefault(name, float(np.abs(array[array != 0]).min()))

    def _note(self, arrays: Mapping[str, Any]) -> None:
        for name, array in arrays.items():
            sizes = np.where(np.isfinite(array), np.abs(array), 0).reshape(
                -1, array.shape[-1] if array.ndim and array.size else 1
            )
            # A small element among large ones matters only to a reader that magnifies it.
            rows = (
                sizes.ravel()
                if any(_magnifies(node, name) for node in self._values[name].readers)
                else sizes.max(1, initial=0)
            )
            if rows.max(initial=0) >= widened.ROUNDS_TO_INFINITY:
                self._extremes[name] = float(rows.max())
            elif (least := rows[rows > 0].min(initial=1)) < widened.SMALLEST_NORMAL:
                self._extremes[name] = float(least)

    @property
    def has_run(self) -> bool:
        """An input on which the model fails in float32 too shows nothing."""
        return bool(self._exact) and any(map(is_informative, self._exact))

    @property
    def is_finite(self) -> bool:
        """As far as the usual inputs give finite outputs. Where float32 overflows too, nothing was seen to hold."""
        usual = self._runs.memory.get(Values.PLAIN) or self._exact or ()
        pairs = zip(self._exact or (), usual)
        return self.has_run and all(_is_finite(own) or not _is_finite(other) for own, other in pairs)

    @property
    def overflows(self) -> list[str]:
        return [name for name, size in self._extremes.items() if size > 1]

    @property
    def is_harmed(self) -> bool:
        return self.has_run and self._effect(self._extremes) is not None

    def _compared(self, got: Sequence[Any], wanted: Sequence[Any], distance: Distance) -> Compared:
        candidate, standard = self._runs.candidate, Standard(distance, exact_type=False)
        lineages = lineage.of_result(candidate)
        # On zeros an output may be too small to matter, which only its size on other inputs shows.
        peers = self._runs.memory.get(Values.PLAIN, ()) if self._sample.is_silent else ()
        expected = [
            Expected(
                value.name,
                ANY if value.fact.marks & RANDOM else array,
                standard.tolerance(lineages[value.name] | _HALF),
                peers=peers[place : place + 1],
                share_of_peers=1.0,
                may_shrink_masks=True,
            )
            for place, (value, array) in enumerate(zip(candidate.outputs, wanted))
        ]
        return compare(self._sample, got, expected)

    def _effect(self, names: Collection[str]) -> Compared | None:
        """How the outputs change where these values have the range of float16, if they do."""
        if not names:
            return None
        region = widened.with_half_range(sums.with_overflows(self._region, self._sums.keys() & set(names)), names)
        (got,) = self._executor.evaluate(region, [self._feeds])
        compared = self._compared(got or self._exact, self._exact, Distance.SAME_KERNELS)
        return compared if compared.is_refused else None

    def harmful(self) -> list[str]:
        """Once the outputs suffer, every overflow counts. Small values count only where they do the harm."""
        if not self.is_harmed:
            return []
        large = self.overflows
        small = self._doing_harm(_groups([self._values[name] for name in self._extremes if name not in large]))
        found = {*large, *small} or self._extremes.keys()
        return [name for name in self._values if name in found]

    def _doing_harm(self, groups: Sequence[Sequence[str]]) -> list[str]:
        names = [name for group in groups for name in group]
        if not self._effect(names):
            return []
        half = len(groups) // 2
        return (self._doing_harm(groups[:half]) + self._doing_harm(groups[half:]) if half else []) or names

    def problem(self, names: Sequence[str]) -> Problem:
        values, size = [self._values[name] for name in names], self._extremes[names[0]]
        extreme = (
            f"reaches {size:.3g}, past the largest float16"
            if size > 1
            else f"falls to {size:.3g}, where float16 loses it"
        )
        others = f", like {len(names) - 1} more" if len(names) > 1 else ""
        subject = f"the sum inside {names[0]!r}" if self._sums.get(names[0]) == size else repr(names[0])
        message = f"on {self._sample}, {subject} {extreme}{others}"
        if (effect := self._effect(names)) and effect.mismatch:
            message += f"; in real float16 {effect.output!r} {wording.of_mismatch(effect.mismatch)}"
        node = values[0].producer or values[0].readers[0]
        nodes = _region_of(values)
        otherwise = "" if self._sample.given else "; or state what the inputs hold, with --range or --inputs"
        if stuck := next(
            (value for value in values if value.exports and self._sums.get(value.name) != self._extremes[value.name]),
            None,
        ):
            message = f"{message}; {stuck.name!r} is an output in float16, which cannot hold it"
            return Problem(
                message, advice=f"convert the model with that output in float32{otherwise}", node=stuck.producer
            )
        apply = partial(
            _in_float32, nodes, {self._values[name]: self._restored[name] for name in names if name in self._restored}
        )
        repair = Repair(
            f"compute {len(nodes)} nodes in float32", apply, same_results_if=(_NEVER,), meaning=Meaning.WHOLE_MODEL
        )
        self._runs.memory[self._sample] = self._exact
        return Problem(message, repair, node=node)

    def evidence(self) -> Iterator[Evidence]:
        """After a repair, the result must give what the model before it gave in float32."""
        candidate, sample = self._runs.candidate, self._sample
        if not self._exact:
            if sample.is_usual:
                yield Evidence(
                    RUNS,
                    Seen.REMARK,
                    f"the range of its float16 values was not followed on {sample}, as it does not run in float32",
                )
            return
        yield Evidence(RUNS, Seen.RECORDED, "the range of float16")
        wanted = self._runs.memory.get(sample)
        if wanted is None or (got := self._executor.evaluate(candidate.region, [sample.feeds])[0]) is None:
            return
        compared, sides = (
            self._compared(got, wanted, Distance.SOURCE),
            ("the result", "the original computed in float32"),
        )
        yield Evidence(MATCHES_ORIGINAL, Seen.RECORDED, detail=comparison(*sides, compared, not compared.is_refused))
        if compared.mismatch is not None and compared.is_refused:
            message = f"after the repair, {wording.of_difference(*sides, sample, compared.output, compared.mismatch)}"
            yield Evidence(
                MATCHES_ORIGINAL, Seen.DIFFERS, message, "float16-overflow", "convert fewer operators to float16"
            )


def _magnifies(node: Node, name: str) -> bool:
    return node.is_op("Log", "Sqrt", "Reciprocal") or (node.is_op("Div") and node.inputs[1].name == name)


def _is_computed_in_half(value: Value) -> bool:
    fact, node = value.fact, value.producer
    if node is None or fact.dtype != dtypes.FLOAT16 or fact.kind != "tensor" or node.is_op("Constant", "If"):
        return False
    return bool(fact.marks & FED) or (fact.size or 0) <= _LARGEST_CONSTANT


def _lost_constants(values: Mapping[str, Value], reference: Candidate) -> Iterator[tuple[str, Array]]:
    """The reference's constants that the conversion turned into infinity, or into nothing but zeros."""
    twins = {value.name: value for scope in reference.model.main.nested() for value in scope.definitions()}
    for name, value in values.items():
        twin = twins.get(name)
        if (
            twin is None
            or value.stored_tensor is None
            or (value.fact.dtype, value.fact.shape) != (dtypes.FLOAT16, twin.fact.shape)
        ):
            continue
        own, true = value.constant, twin.constant
        if own is None or true is None or true.dtype.kind != "f":
            continue
        if (np.isinf(own) & np.isfinite(true)).any() or (true.any() and not own.any()):
            yield name, true


def _groups(values: Sequence[Value]) -> list[list[str]]:
    """The values that feed each other, as they are mended together."""
    groups = {value: [value] for value in values}
    for value in values:
        for source in value.producer.inputs if value.producer else ():
            if source in groups and groups[source] is not groups[value]:
                joined = groups[source] + groups[value]
                groups.update(dict.fromkeys(joined, joined))
    return [[value.name for value in group] for group in {id(group): group for group in groups.values()}.values()]


def _region_of(values: Sequence[Value]) -> list[Node]:
    """Their producers and readers. It does not end before a node that would amplify the rounding."""
    nodes = {node: None for value in values for node in (*value.inputs, *value.readers) if not node.is_op("Constant")}
    following = (reader for node in nodes for value in node.outputs for reader in value.readers)
    return list(nodes | dict.fromkeys(reader for reader in following if has_trait(reader.op, Trait.AMPLIFIES)))


def _in_float32(nodes: Sequence[Node], restored: Mapping[Value, Array], edit: Edit) -> None:
    """With the nodes of their bodies, and those of their functions in the place of the calls."""
    due, pending = set[Node](), list(nodes)
    for node in pending:
        if node.function is None:
            due.add(node)
            pending += [inner for body in node.bodies for inner in body]
            continue
        checkpoint, inputs = edit.checkpoint(node), [node.input(index) for index in range(len(node.inputs))]
        edit.infer(node)
        results = Builder(edit, node).inline(node.function, inputs, node.function.bindings)
        pending += checkpoint.new_nodes()
        edit.replace(node, *results)
    Retyper(edit, dtypes.FLOAT, restored).nodes(due, dtypes.FLOAT16)

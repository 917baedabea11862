"""Finds the values that leave the range of float16, and computes them in float32."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..files.protos import copied
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.edit import Edit
from ..graph.facts import FED, RANDOM
from ..graph.view import Node, Value
from ..inference.operators import Trait, has_trait
from ..report import wording
from ..rewriter.rule import Meaning, Problem, Repair, RunContext, RunRule
from ..sizes.conditions import Condition
from ..verify import compare
from ..verify.baseline import recorded
from ..verify.candidate import Candidate
from ..verify.compare import ANY, Mismatch, Tolerance
from ..verify.executor import in_parts
from ..verify.inputs import Sample
from ..verify.observing import Observations
from . import widened
from .branches import as_taken

_NEVER = Condition("==", 0, 1)
_TOLERANCE = Tolerance.of({dtypes.FLOAT16}, same_runtime=True)
_LARGEST_CONSTANT = 1 << 20


class Float16Overflow(RunRule):
    """A value overflows or vanishes in real float16 arithmetic, and the outputs suffer.

    A CPU hides this by computing in float32. So the model is run in float32, and again with the range of float16 on
    the values that leave it. On given `--inputs` a harm is a fault, and on generated ones a note. The nodes that make
    and read those values then compute in float32, with Casts at the edges. Weights, inputs and outputs keep their
    types. A constant that the conversion turned into infinity or zero is taken from `--against`.

        before: s = Sqrt(ReduceMean(Pow(h, 2))), all in float16
        after:  s = Cast<to = float16>(Sqrt(ReduceMean(Pow(Cast<to = float>(h), 2))))

    Safety: safe. The result must give what the model gives when all of it is computed in float32.
    """

    name = "float16-overflow"

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        assert isinstance(runs, Observations)
        samples = runs.candidate.samples
        if not any(value.fact.dtype == dtypes.FLOAT16 for node in runs.model.nodes() for value in node.outputs):
            return
        for sample in [s for s in samples if s.given] or [s for s in samples if s.is_usual][:1]:
            runs.candidate.executor.progress("following the range of float16")
            survey = _Survey(runs, sample)
            if harmful := survey.harmful():
                yield survey.problem(harmful)
                return
            survey.record()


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
        self._extremes: dict[str, float] = {}
        """For each value that leaves the range, the magnitude by which it does."""
        computed = [name for name, value in self._values.items() if _is_computed_in_half(value)]
        for names in in_parts(self._region, computed if self._exact else (), sample.sizes):
            self._note(executor.inner_values(self._region, names, self._feeds) or {})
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

    def _without_random(self, outputs: Sequence[Any]) -> list[Any]:
        return [
            ANY if value.fact.marks & RANDOM else array for value, array in zip(self._runs.candidate.outputs, outputs)
        ]

    def _effect(self, names: Collection[str]) -> tuple[Value, Mismatch] | None:
        """The first output that changes where these values have the range of float16."""
        if not names:
            return None
        (got,) = self._executor.evaluate(widened.with_half_range(self._region, names), [self._feeds])
        wrong = compare.first_mismatch(compare.outputs(got or (), self._without_random(self._exact), _TOLERANCE))
        return wrong and (self._runs.candidate.outputs[wrong[0]], wrong[1])

    def harmful(self) -> list[str]:
        """Once the outputs suffer, every overflow counts. Small values count only where they do the harm."""
        if not self._exact or not self._effect(self._extremes):
            return []
        large = [name for name, size in self._extremes.items() if size > 1]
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
        others = f", like {len(names) - 1} more" * (len(names) > 1)
        message = f"on {self._sample}, {names[0]!r} {extreme}{others}"
        if effect := self._effect(names):
            message += f"; in real float16 {effect[0].name!r} {wording.of_mismatch(effect[1])}"
        node = values[0].producer or values[0].readers[0]
        if not self._sample.given and not all(name in self._restored for name in names):
            return Problem(
                message, advice="pass real --inputs, to learn whether it happens there too", note=True, node=node
            )
        nodes = _region_of(values)
        if stuck := next((value for value in values if value.exports), None):
            message = f"{message}; {stuck.name!r} is an output in float16, which cannot hold it"
            return Problem(message, advice="convert the model with that output in float32", node=stuck.producer)
        if blocked := next(
            (each for each in nodes if each.bodies or each.function or each.scope.root.is_function), None
        ):
            return Problem(message, advice="convert the model with this node in float32", node=blocked)
        apply = partial(
            _in_float32, nodes, {self._values[name]: self._restored[name] for name in names if name in self._restored}
        )
        repair = Repair(
            f"compute {len(nodes)} nodes in float32", apply, same_results_if=(_NEVER,), meaning=Meaning.WHOLE_MODEL
        )
        self._runs.memory[self._sample] = self._exact
        return Problem(message, repair, node=node)

    def record(self) -> None:
        """After a repair, the result must give what the model before it gave in float32."""
        candidate, log = self._runs.candidate, self._runs.log
        if not self._exact:
            log.notes.append("the range of its float16 values was not followed, as it does not run in float32")
            return
        log.checks.append("the range of float16")
        wanted = self._runs.memory.get(self._sample)
        if wanted is None or (got := self._executor.evaluate(candidate.region, [self._sample.feeds])[0]) is None:
            return
        tolerance = Tolerance.of({dtypes.FLOAT16}, same_runtime=False).in_any_type
        found = compare.outputs(got, self._without_random(wanted), tolerance)
        compared = recorded(candidate, "the result", "the original computed in float32", self._sample, found)
        log.add(compared)
        if compared.wrong_output is not None:
            message = f"after the repair, {wording.of_comparison(compared, self._sample)}"
            log.refuse("float16-overflow", message, "convert fewer operators to float16")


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
    inside = set(nodes)
    halves = {value for node in nodes for value in (*node.inputs, *node.outputs) if value.fact.dtype == dtypes.FLOAT16}
    wide = _cast_results_back(edit, nodes, halves)
    for node in (node for node in list(edit.model.nodes()) if node in inside):
        if node.is_op("Cast") and node.attr("to") == dtypes.FLOAT16:
            edit.set_attr(node, "to", dtypes.FLOAT)
        for index, value in enumerate(node.inputs):
            if value not in halves or (value not in wide and node.is_op("Cast")):
                continue
            if value not in wide or (wide[value].scope is not node.scope and value.producer not in inside):
                edit.before(node)
                is_restored = value in restored
                wide[value] = (
                    edit.constant(restored[value], dtypes.FLOAT) if is_restored else edit.cast(value, dtypes.FLOAT)
                )
            edit.set_input(node, index, wide[value])
    _declare_as_float32(edit, nodes, halves)


def _cast_results_back(edit: Edit, nodes: Sequence[Node], halves: Collection[Value]) -> dict[Value, Value]:
    """Readers outside keep their float16. Returns, for each result, the value that the readers inside take."""
    inside, wide = set(nodes), {}
    for node in nodes:
        for index, value in enumerate(node.outputs):
            if value in halves and (value.exports or not inside.issuperset(value.readers)):
                edit.cast_output(node, index, dtypes.FLOAT16)
            wide[value] = node.outputs[index]
    return wide


def _declare_as_float32(edit: Edit, nodes: Sequence[Node], halves: Collection[Value]) -> None:
    inside = set(nodes)
    for scope in dict.fromkeys(node.scope for node in nodes):
        for port in scope.annotations:
            if port.info and port.value in halves and port.value.producer in inside:
                declared = copied(port.info.type)
                declared.tensor_type.elem_type = dtypes.FLOAT
                edit.declare(port, declared)

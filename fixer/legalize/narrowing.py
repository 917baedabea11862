"""Finds the smallest part of a model on which a target fails."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .. import limits
from ..graph import dtypes
from ..graph.facts import FED, RANDOM
from ..graph.region import Region, reads
from ..graph.view import Node
from ..judge import wording
from ..judge.compare import Expected, Witnesses, compare
from ..judge.elements import ANY
from ..judge.evidence import Seen
from ..judge.failures import Failure, Step
from ..judge.tolerance import Tolerance
from ..running.candidate import Candidate
from ..running.samples import Sample, Values
from ..running.sides import Side
from ..running.simulation import Simulation
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Feeds, Runtime
from ..verify.target_runs import miscomputed, stopped, terms_in
from . import costs, excerpt

_GREEDY_NODES = 24
_SECONDS_OF_A_QUICK_RUN = 1
_MOSTLY = 0.6
_AS_FLOAT = "/as float"
_GROSS = Tolerance(0.25)


@dataclass(frozen=True)
class Culprit:
    """A small part on which the target fails. Its last node is the first of the model at which it does."""

    nodes: list[Node]
    region: Region
    feeds: list[Feeds]
    failure: Failure
    description: str
    """Of the last node, which a lowering may replace later."""
    results: tuple[str, ...]
    """The outputs of the last node, which keep their names."""
    has_no_failing_half: bool = False

    @property
    def is_drift(self) -> bool:
        """Wrong values that no short run of nodes shows are rounding that adds up, and no lowering cures them."""
        is_long = self.has_no_failing_half or len(self.nodes) > limits.DRIFT_NODES
        return self.failure.kind is FailureKind.WRONG_VALUES and is_long


class Narrowing:
    def __init__(self, candidate: Candidate, runtime: Runtime, failure: Failure) -> None:
        """`failure` is that of the whole model, or of some of its inner values."""
        runtime = Simulation.of(candidate) if failure.is_from_float16 else runtime
        self._candidate, self._executor, self._runtime, self._failure = candidate, candidate.executor, runtime, failure
        self._whole = candidate.region.part(failure.inner_values) if failure.inner_values else candidate.region
        usual = [sample for sample in candidate.samples if sample.is_usual]
        # A runtime may fail only on the second of two sizes.
        earlier = usual[: 2 if failure.step is Step.LOAD else 1]
        if failure.sample is not None and not failure.sample.sizes:
            earlier = []
        self._feeds: list[Feeds] = [sample.feeds for sample in earlier if sample is not failure.sample]
        self._feeds += [failure.sample.feeds] if failure.sample else []
        self._terms, self._is_gross = terms_in(candidate, runtime), False
        self._nodes = {value.name: node for node in candidate.model.main for value in node.outputs if value}

    def tolerance_of(self, name: str) -> Tolerance:
        """Inner values are held to what the whole is, and not column by column."""
        own = self._terms.tolerance_of(name.removesuffix(_AS_FLOAT))
        if self._is_gross:
            return _GROSS
        return own if name in self._whole.outputs else dataclasses.replace(own, by_columns=False)

    def fails(self) -> bool:
        return self.failure_on(self._whole, self._feeds) is not None

    def fails_up_to(self, names: Iterable[str]) -> bool:
        """Whether the target fails on what computes these values."""
        front = self._for_runtime(self._whole.part(filter(self._is_data, names)))
        return self.failure_on(front, self._feeds) is not None

    @property
    def is_too_dear(self) -> bool:
        """Whether a bisection, each step of which runs about half of the model, would take minutes.

        It is made anyway where the user has said how long it may take.
        """
        if self._candidate.options.time_limit is not None:
            return False
        if costs.has_searched_enough(self._candidate, self._runtime):
            return True
        nodes, megabytes = len(self._whole.nodes), self._executor.stored.size / (1 << 20)
        if self._failure.is_over_limit and nodes > limits.NARROWED_NODES_OF_A_HANG:
            # Each step that fails waits out the runtime's limit.
            return True
        work = nodes / 2 * math.log2(max(nodes, 2)) * megabytes
        return self._failure.step is not Step.LOAD and work > limits.NARROWED_NODES_TIMES_MIB

    def culprit(self, blocker: Node | None = None) -> Culprit | None:
        """None where no part fails by itself. `blocker` is a node that is known to fail."""
        self._executor.progress(f"narrowing down where {self._runtime.name} fails")
        whole = self._whole.part(self._whole.outputs)
        if blocker is not None and blocker in self._nodes.values():
            own = self._for_runtime(whole.part(value.name for value in blocker.outputs if value))
            if self.failure_on(own, self._feeds):
                return self._smallest(own, self._feeds, blocker)
        if self.is_too_dear:
            return None
        first = self._first(whole)
        if first is not None and first.is_drift and self.tolerance_of(first.results[0]).relative < _GROSS.relative:
            # Rounding may hide a later node that is plainly wrong.
            self._is_gross = True
            if gross := self._first(whole):
                return gross
            self._is_gross = False
        return first

    def _first(self, whole: Region) -> Culprit | None:
        whole, feeds = self._failing_stretch(whole, self._feeds)
        if self._is_slow(whole) and len(nodes := self._data_nodes(whole)) > 2 * _GREEDY_NODES:
            culprit = self._culprit(whole, feeds, self._nodes[nodes[-1].output[0]], self._failure)
            return dataclasses.replace(culprit, has_no_failing_half=True)
        steps = [index for index, node in enumerate(whole.nodes) if node.op_type != "Constant"]
        place = bisect.bisect_left(
            steps, True, key=lambda index: bool(self.failure_on(self._prefix(whole, index), feeds))
        )
        if place == len(steps):
            return None
        names = list(filter(None, whole.nodes[steps[place]].output))
        own = self._for_runtime(whole.part(names))
        region = own if self.failure_on(own, feeds) else self._prefix(whole, steps[place])
        return self._smallest(region, feeds, self._nodes[names[0]])

    def _is_slow(self, region: Region) -> bool:
        is_compared = self._failure.step is Step.COMPARE
        return is_compared and self._seconds(region) > _SECONDS_OF_A_QUICK_RUN

    def _seconds(self, region: Region) -> float:
        return costs.seconds_to_emulate(region, self._runtime, self._failure.sample)

    def _failing_stretch(self, region: Region, feeds: list[Feeds]) -> tuple[Region, list[Feeds]]:
        """For a slow emulator: halve the region while one half fails on exact inputs. That costs two runs in all."""
        while self._is_slow(region) and len(nodes := self._data_nodes(region)) > _GREEDY_NODES:
            half, quarter = len(nodes) // 2, len(nodes) // 4
            halves = (self._alone(region, nodes[start:][: half + 1], feeds) for start in (0, half, quarter))
            failing = next(
                (each for each in halves if each and self.failure_on(self._for_runtime(each[0]), each[1])), None
            )
            if failing is None:
                break
            region, feeds = failing
        return region, feeds

    def _data_nodes(self, region: Region) -> list[onnx.NodeProto]:
        return [node for node in self._own_nodes(region) if all(map(self._is_data, filter(None, node.output)))]

    def _alone(
        self, region: Region, kept: Sequence[onnx.NodeProto], feeds: Sequence[Feeds]
    ) -> tuple[Region, list[Feeds]] | None:
        """These nodes of the region, with what its others compute for them as inputs."""
        made = {name: None for node in kept for name in node.output if name}
        others = [node for node in region.nodes if made.keys().isdisjoint(node.output)]
        read = {name for node in others for name in reads(node)}.union(region.outputs)
        given = {name for node in others for name in node.output if name and self._is_data(name)}
        return self._fed(region, region.part(filter(read.__contains__, made), given), feeds)

    def _fed(self, region: Region, part: Region, feeds: Sequence[Feeds]) -> tuple[Region, list[Feeds]] | None:
        """A part of the region, with the inputs that it has there."""
        fresh = [name for name in part.inputs if name not in region.inputs]
        values = [self._executor.inner_values(region, fresh, each) for each in feeds]
        if any(found is None for found in values):
            return None
        return part, [
            {name: {**each, **(found or {})}[name] for name in part.inputs} for each, found in zip(feeds, values)
        ]

    def holds_on_an_excerpt(self) -> bool:
        """Whether the target is right on one node of each kind, with its true inputs. False where that saves little."""
        whole = self._whole
        for long in (excerpt.lengths(whole), set[int]()):
            found = self._alone(whole, excerpt.distinct(whole, self._data_nodes(whole), long), self._feeds)
            if found is None or (not long and self._seconds(found[0]) > _MOSTLY * self._seconds(whole)):
                return False
            region, feeds = excerpt.shortened(self._for_runtime(found[0]), found[1][-1], long)
            if self._executor.run_region(self._executor.runtimes.baseline, region, [feeds]).ran:
                runs = self._executor.run_model(
                    self._runtime, region.model(declare_outputs=True), [feeds], optimize=True
                )
                return (got := runs.outputs(0)) is not None and self._wrong_values(region, feeds, got) is None
        return False

    def _smallest(self, region: Region, feeds: list[Feeds], last: Node) -> Culprit:
        region, feeds = self._without_idle_nodes(*self._without_front(region, feeds))
        return self._culprit(region, feeds, last, self.failure_on(region, feeds) or self._failure)

    def _culprit(self, region: Region, feeds: list[Feeds], last: Node, failure: Failure) -> Culprit:
        nodes = [self._nodes[name] for node in region.nodes for name in node.output if name in self._nodes]
        nodes = [node for node in dict.fromkeys(nodes) if node is not last and node.op != "Constant"] + [last]
        failure = dataclasses.replace(failure, node=last)
        return Culprit(
            nodes, region, feeds, failure, wording.of_node(last), tuple(value.name for value in last.outputs if value)
        )

    def _own_nodes(self, region: Region) -> list[onnx.NodeProto]:
        return [node for node in region.nodes if node.op_type != "Constant" and node.output[0] in self._nodes]

    def _without_front(self, region: Region, feeds: list[Feeds]) -> tuple[Region, list[Feeds]]:
        """Cut off as many of the first nodes as leaves it failing."""
        order = self._own_nodes(region)
        # Most culprits are short, and a short region is quick to run.
        for kept in (kept for kept in (1, 2, 4, 8) if kept < len(order)):
            if found := self._cut(region, order[:-kept], feeds):
                return found
        count = bisect.bisect_left(range(1, len(order)), True, key=lambda n: not self._cut(region, order[:n], feeds))
        return (count and self._cut(region, order[:count], feeds)) or (region, feeds)

    def _without_idle_nodes(self, region: Region, feeds: list[Feeds]) -> tuple[Region, list[Feeds]]:
        """Cut off, one by one, the nodes that it fails without."""
        earlier = self._own_nodes(region)[:-1]
        for node in earlier[:_GREEDY_NODES] if len(earlier) <= limits.DRIFT_NODES else ():
            if node in region.nodes:
                region, feeds = self._cut(region, [node], feeds) or (region, feeds)
        return region, feeds

    def _prefix(self, whole: Region, last: int) -> Region:
        """The nodes up to one, with the tensors that the rest would read."""
        later = {name for node in whole.nodes[last + 1 :] for name in reads(node)} | set(whole.outputs)
        made = [name for node in whole.nodes[: last + 1] for name in node.output if name in later]
        live = [name for name in made if self._is_data(name) or name in whole.outputs]
        return self._for_runtime(whole.part(live))

    def _is_data(self, name: str) -> bool:
        fact = self._whole.fact(name)
        return (
            fact.kind == "tensor"
            and fact.value is None
            and bool(fact.marks & (FED | RANDOM))
            and fact.shape is not None
            and not (fact.rank == 0 and self._runtime.target.needs_tensor_inputs)
        )

    def _for_runtime(self, region: Region) -> Region:
        """Some runtimes compute with integers that they cannot return, so inner ones leave as floats."""
        inner = [n for n in region.outputs if n not in self._whole.outputs and region.fact(n).dtype == dtypes.INT64]
        casts = {n: onnx.helper.make_node("Cast", [n], [n + _AS_FLOAT], to=dtypes.FLOAT) for n in inner}
        facts = {cast.output[0]: region.fact(name).with_dtype(dtypes.FLOAT) for name, cast in casts.items()}
        return dataclasses.replace(
            region,
            nodes=[*region.nodes, *casts.values()],
            outputs=[casts[name].output[0] if name in casts else name for name in region.outputs],
            facts={**region.facts, **facts},
        )

    def _cut(
        self, region: Region, nodes: Sequence[onnx.NodeProto], feeds: Sequence[Feeds]
    ) -> tuple[Region, list[Feeds]] | None:
        """The region with the results of these nodes as inputs, if it still fails."""
        given = {name for node in nodes for name in node.output if name and self._is_data(name)}
        smaller = region.part(region.outputs, given.difference(region.outputs))
        if len(smaller.nodes) == len(region.nodes):
            return region, list(feeds)
        found = self._fed(region, smaller, feeds)
        return found if found and self.failure_on(*found) else None

    def failure_on(self, region: Region, feeds: Sequence[Feeds]) -> Failure | None:
        """How the target fails on the region, if it does."""
        executor, runtime = self._executor, self._runtime
        if not region.nodes or not region.outputs:
            return None
        model = region.model(declare_outputs=True)
        self._restore_dimension_names(model, region)
        runs = executor.run_model(runtime, model, feeds, optimize=True, load_only=self._failure.step is Step.LOAD)
        if error := runs.error(len(feeds) - 1):
            # Where a target loads the whole model, a part fails to load only for how it was cut out.
            if runs.load_error and self._failure.step in (Step.RUN, Step.COMPARE):
                return None
            return stopped(runtime, Step.LOAD if runs.load_error else Step.RUN, error)
        got = runs.outputs(len(feeds) - 1)
        if got is None or (runtime is executor.runtimes.baseline and self._failure.step is not Step.COMPARE):
            return None
        return self._wrong_values(region, feeds[-1], got)

    def _wrong_values(self, region: Region, feeds: Feeds, got: Sequence[Any]) -> Failure | None:
        executor, runtime, whole = self._executor, self._runtime, self._failure.sample
        runs = (executor.run_region(evaluator, region, [feeds]) for evaluator in executor.runtimes.evaluators)
        baseline = next((each for each in runs if each.ran), None)
        if baseline is None or (wanted := baseline.outputs(0)) is None:
            return None
        sample = Sample(dict(feeds), {}, whole.values if whole else Values.PLAIN)
        got = [runtime.target.conformed(a, b, runtime) for a, b in zip(got, wanted)]
        expected = [
            Expected(
                name,
                ANY if region.fact(name).marks & RANDOM else array,
                (tolerance := self.tolerance_of(name)),
                _where_it_fails(array) if sample.values is not Values.MISSING and not sample.given else {},
                may_shrink_masks=tolerance.is_coarse or name not in self._candidate.region.outputs,
            )
            for name, array in zip(region.outputs, wanted)
        ]
        sides = Side(executor, baseline.runtime, region), Side(executor, runtime, region, optimize=True)
        compared = compare(sample, got, expected, Witnesses(*sides, self.tolerance_of))
        return miscomputed(runtime, repr(compared.output), compared.mismatch) if compared.is_refused else None

    def _restore_dimension_names(self, model: onnx.ModelProto, region: Region) -> None:
        """A runtime may hold the declarations in a subgraph against the names of the inputs."""
        declared = {info.name: info for info in self._candidate.result.skeleton.graph.input}
        if all(info.name in declared for info in model.graph.input):
            for info in model.graph.input:
                info.CopyFrom(declared[info.name])
        elif any(attribute.HasField("g") for node in region.nodes for attribute in node.attribute):
            names = {stated.dim_param for info in declared.values() for stated in info.type.tensor_type.shape.dim}
            for info in model.graph.input:
                for stated, dim in zip(info.type.tensor_type.shape.dim, region.fact(info.name).shape or ()):
                    if stated.dim_param and str(dim) in names:
                        stated.dim_param = str(dim)


def _where_it_fails(wanted: Any) -> dict[Seen, Any]:
    is_float = isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f"
    return {Seen.NAN_OR_INFINITY: np.isnan(wanted)} if is_float else {}

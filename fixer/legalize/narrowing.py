"""Finds the smallest part of a model on which a target fails."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx

from .. import limits
from ..graph import dtypes
from ..graph.facts import FED, RANDOM
from ..graph.region import Region, reads
from ..graph.view import Node
from ..runtimes.runtime import Feeds, Runtime
from ..verify import trouble
from ..verify.bench import Bench
from ..verify.compare import Mismatch, Tolerance
from ..verify.trouble import Trouble
from .demands import Miscomputed

_GREEDY_NODES = 24
_GROSS = Tolerance(0.25)


def signature(node: Node) -> str:
    inputs, outputs = (
        ", ".join(str(value.fact) for value in side[:6] if value) for side in (node.inputs, node.outputs)
    )
    return f"{node.op}({inputs}) -> {outputs}"


@dataclass(frozen=True)
class Failure:
    """`nodes` are those of `region`, and the last is the first of the model at which the target fails."""

    nodes: list[Node]
    region: Region
    feeds: list[Feeds]
    cause: str
    signature: str
    """Of the last node, which a lowering may replace later."""

    @property
    def is_drift(self) -> bool:
        """Wrong values that no short run of nodes shows are rounding that adds up, and no lowering cures them."""
        return isinstance(self.cause, Miscomputed) and len(self.nodes) > limits.DRIFT_NODES


class Narrowing:
    def __init__(self, bench: Bench, runtime: Runtime, found: Trouble, outputs: Sequence[str] = ()) -> None:
        """`outputs` are inner values to look at, in the place of the model's outputs."""
        self._bench, self._runtime, self._trouble = bench, runtime, found
        self._whole = bench.region.part(outputs) if outputs else bench.region
        usual = [sample for sample in bench.samples if not sample.is_edge and not sample.is_stress]
        # A runtime may fail only on the second of two sizes.
        self._feeds: list[Feeds] = [s.feeds for s in usual[:2] if s is not found.sample and found.verb == "load"]
        self._feeds += [usual[0].feeds] if usual and found.verb != "load" and found.sample is not usual[0] else []
        self._feeds += [found.sample.feeds] if found.sample else []
        self._tolerance = trouble.tolerance_in(bench, runtime)
        self._nodes = {
            name: node for node in bench.outcome.model.main for name in (v.name for v in node.outputs) if name
        }

    def fails(self) -> bool:
        return self.cause(self._whole, self._feeds) is not None

    def failure(self, blocker: Node | None = None) -> Failure | None:
        """None where no part fails by itself. `blocker` is a node that is known to fail."""
        self._bench.progress(f"narrowing down where {self._runtime.name} fails")
        whole = self._whole.part(self._whole.outputs)
        if blocker is not None and blocker in self._nodes.values():
            own = self._for_runtime(whole.part(value.name for value in blocker.outputs if value))
            if self.cause(own, self._feeds):
                return self._smallest(own, blocker)
        first, usual = self._first(whole), self._tolerance
        if first is not None and first.is_drift and usual.relative < _GROSS.relative:
            # Rounding may hide a later node that is plainly wrong.
            self._tolerance = _GROSS
            if gross := self._first(whole):
                return gross
            self._tolerance = usual
        return first

    def _first(self, whole: Region) -> Failure | None:
        steps = [index for index, node in enumerate(whole.nodes) if node.op_type != "Constant"]
        place = bisect.bisect_left(
            steps, True, key=lambda index: bool(self.cause(self._prefix(whole, index), self._feeds))
        )
        if place == len(steps):
            return None
        names = list(filter(None, whole.nodes[steps[place]].output))
        own = self._for_runtime(whole.part(names))
        region = own if self.cause(own, self._feeds) else self._prefix(whole, steps[place])
        return self._smallest(region, self._nodes[names[0]])

    def _smallest(self, region: Region, last: Node) -> Failure:
        feeds = self._feeds
        order = [node for node in region.nodes if node.op_type != "Constant" and node.output[0] in self._nodes]
        if len(order) > 1:
            cuts = bisect.bisect_left(range(1, len(order)), True, key=lambda n: not self._cut(region, order[:n], feeds))
            region, feeds = (cuts and self._cut(region, order[:cuts], feeds)) or (region, feeds)
        earlier = [node for node in region.nodes if node in order[:-1]]
        for node in earlier[:_GREEDY_NODES] if len(earlier) <= limits.DRIFT_NODES else ():
            if node in region.nodes:
                region, feeds = self._cut(region, [node], feeds) or (region, feeds)
        nodes = [self._nodes[name] for node in region.nodes for name in node.output if name in self._nodes]
        nodes = [node for node in dict.fromkeys(nodes) if node is not last and node.op != "Constant"] + [last]
        return Failure(nodes, region, feeds, self.cause(region, feeds) or self._trouble.cause, signature(last))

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
        )

    def _for_runtime(self, region: Region) -> Region:
        """Some runtimes compute with integers that they cannot return, so inner ones leave as floats."""
        inner = [n for n in region.outputs if n not in self._whole.outputs and region.fact(n).dtype == dtypes.INT64]
        casts = {n: onnx.helper.make_node("Cast", [n], [f"{n}/as float"], to=dtypes.FLOAT) for n in inner}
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
        fresh = [name for name in smaller.inputs if name in given]
        if len(smaller.nodes) == len(region.nodes):
            return region, list(feeds)
        values = [self._bench.probe(region, fresh, each) for each in feeds]
        if any(found is None for found in values):
            return None
        fed: list[Feeds] = [
            {n: {**each, **(found or {})}[n] for n in smaller.inputs} for each, found in zip(feeds, values)
        ]
        return (smaller, fed) if self.cause(smaller, fed) else None

    def cause(self, region: Region, feeds: Sequence[Feeds]) -> str | None:
        """How the target fails on the region, if it does."""
        bench, runtime = self._bench, self._runtime
        if not region.nodes or not region.outputs:
            return None
        model, load_only = region.model(declare_outputs=True), self._trouble.verb == "load"
        self._restore_dimension_names(model)
        runs = bench.try_model(runtime, model, feeds, optimize=True, load_only=load_only)
        if error := runs.error(len(feeds) - 1):
            return f"{runtime} does not {'load' if runs.load_error else 'run'} it: {runtime.complaint(error).cause}"
        got = runs.outputs(len(feeds) - 1)
        if (
            got is None
            or runtime is bench.runtimes.baseline
            or (wanted := bench.evaluate(region, feeds[-1:])[0]) is None
        ):
            return None
        got = [runtime.target.conformed(a, b, runtime) for a, b in zip(got, wanted)]
        expected: list[Any] = [
            ... if region.fact(name).marks & RANDOM else b for name, b in zip(region.outputs, wanted)
        ]
        rerun = partial(bench.try_region, bench.runtimes.evaluators[0], region)
        found = trouble.held(got, expected, self._tolerance, rerun, feeds[-1])
        wrong = ((name, each) for name, each in zip(region.outputs, found) if isinstance(each, Mismatch))
        return next((Miscomputed(f"{runtime} miscomputes it: {name!r} {mismatch}") for name, mismatch in wrong), None)

    def _restore_dimension_names(self, model: onnx.ModelProto) -> None:
        """A runtime may hold the declarations in a subgraph against the names of the inputs."""
        declared = {info.name: info for info in self._bench.result.skeleton.graph.input}
        if all(info.name in declared for info in model.graph.input):
            for info in model.graph.input:
                info.CopyFrom(declared[info.name])

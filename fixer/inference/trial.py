"""Tries out facts on what lies downstream, to learn what the readers of a value expect."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..graph.facts import Fact
from ..graph.view import Fault, Node, Scope, Value
from ..sizes.conditions import Condition
from .declarations import disagreement
from .walker import Inference

_READERS = 120
_STEPS = 3000


@dataclass(frozen=True, order=True)
class Evidence:
    """What speaks against a candidate, weightiest first. Less is better."""

    faults: int
    forced_sizes: int
    outputs: int
    annotations: int
    faulty: Mapping[Node, Fault] = field(compare=False)
    results: tuple[Fact, ...] = field(compare=False)
    """The facts of the reader's outputs, or without a reader those of the scope's."""
    conditions: tuple[Condition, ...] = field(compare=False)
    """What the reader itself would need of the sizes."""


@contextlib.contextmanager
def undone(inference: Inference) -> Iterator[None]:
    """What is inferred meanwhile is forgotten afterwards."""
    frames = inference.frames
    journal = inference.journal = []
    try:
        yield
    finally:
        for target, name, content in reversed(journal):
            setattr(target, name, content)
        inference.journal, inference.pinned, inference.frames = None, {}, frames


def fault_at(inference: Inference, node: Node, opset: int) -> Fault | None:
    """The node's fault if it were written in another opset."""
    with undone(inference):
        inference.record(node, "read_as", opset)
        inference.infer(node)
        return node.fault


def trial(inference: Inference, facts: Mapping[Value, Fact], reader: Node | None, faults: int) -> Evidence:
    """Infer onward as if the values had these facts: for `reader` alone, or for all readers. Nothing is changed.

    Without a reader, the values must be outputs of one node or inputs of one scope. It stops after `faults` faults.
    """
    with undone(inference):
        before = {value: value.fact for value in facts}
        for value, fact in facts.items():
            inference.record(value, "fact", fact)
        values = list(facts if reader is None else reader.outputs)
        scope, last = (values[0].scope, values[0].producer) if reader is None else (reader.scope, reader)
        own: tuple[Fault | None, tuple[Condition, ...]] = None, ()
        if reader is not None:
            inference.infer(reader)
            own = reader.fault, reader.conditions
            for value, fact in before.items():
                inference.record(value, "fact", fact)
        inference.pinned = {value: value.fact for value in values}
        reached: dict[Node, None] = {}
        _spread(inference, scope, last, values, reached, faults)
        # Inferring an enclosing node again has brought the reader's old fault back.
        outcomes = {node: (node.fault, node.conditions) for node in reached} | ({reader: own} if reader else {})
        faulty = {node: fault for node, (fault, _) in outcomes.items() if fault}
        forced = {c for _, needs in outcomes.values() for c in needs if c.relation in ("==", "~") and c.on_inputs}
        results = reader.outputs if reader else [port.value for port in scope.outputs]
        outputs, annotations = _false_declarations(inference, values)
        return Evidence(len(faulty), len(forced), outputs, annotations, faulty, tuple(v.fact for v in results), own[1])


def _false_declarations(inference: Inference, values: list[Value]) -> tuple[int, int]:
    wrong = [0, 0]
    for value in values:
        outputs = [port.info for port in value.scope.outputs] if value.exports and value.scope.parent is None else []
        for stated in value.claims:
            is_output = any(stated is info for info in outputs)
            wrong[not is_output] += disagreement(stated.type, value.fact, inference.symbols)
    return wrong[0], wrong[1]


def _spread(
    inference: Inference, scope: Scope, last: Node | None, values: list[Value], nodes: dict[Node, None], faults: int
) -> None:
    """Infer the readers of `values` and theirs in turn, adding what is reached to `values` and `nodes`."""
    walk, fresh = _Walk(inference, values, nodes, faults), list(values)
    while walk.leaves_scope(scope, last, fresh):
        last = scope.owner or (inference.frames[-1] if scope.is_function and inference.frames else None)
        if last is None:
            return
        if scope.owner is None:
            inference.frames = inference.frames[:-1]
        inference.infer(last)
        nodes[last], scope, fresh = None, last.scope, list(last.outputs)
        values += fresh


@dataclass
class _Walk:
    inference: Inference
    values: list[Value]
    nodes: dict[Node, None]
    faults_left: int
    steps: int = 0

    @property
    def is_spent(self) -> bool:
        return len(self.nodes) > _READERS or self.steps > _STEPS or self.faults_left <= 0

    def leaves_scope(self, scope: Scope, last: Node | None, fresh: list[Value]) -> bool:
        """Follow changed values through the nodes behind `last`. Whether all were followed, and one is an output."""
        pending: set[Node] = set()
        is_exported = self._reach(scope, fresh, pending)
        node = last.following if last else scope.first
        while node is not None and pending and not self.is_spent:
            self.inference.infer(node)
            self.steps += 1
            if node in pending:
                pending.remove(node)
                self._visit(node)
                is_exported |= self._reach(scope, node.outputs, pending)
            node = node.following
        for waiting in pending:
            self.nodes.pop(waiting, None)
        return is_exported and not pending

    def _visit(self, node: Node) -> None:
        reached = [*(inner for body in node.bodies for inner in body), node]
        self.nodes.update(dict.fromkeys(reached))
        self.faults_left -= any(each.fault for each in reached)
        self.values += node.outputs

    def _reach(self, scope: Scope, fresh: list[Value], pending: set[Node]) -> bool:
        """Add the values' readers to `pending`. Whether one of the values is an output."""
        for reader in (reader for value in fresh for reader in value.outputs[:_READERS]):
            if (holder := scope.holder(reader)) is not None:
                pending.add(holder)
                self.nodes[reader] = None
        return any(value.exports for value in fresh)

"""Tries out facts on what lies downstream, to learn what the readers of a value expect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..graph.facts import Fact
from ..graph.view import Node, Scope, Value
from .claims import disagreement
from .walker import Inference

_READERS = 120
_STEPS = 3000


class Evidence(NamedTuple):
    """What speaks against a reading, weightiest first. Less is better."""

    faults: int
    forced_sizes: int
    outputs: int
    annotations: int


def trial(inference: Inference, facts: Mapping[Value, Fact], reader: Node | None = None) -> Evidence:
    """Infer onward as if the values had these facts: for `reader` alone, or for all readers. Nothing is changed.

    Without a reader, the values must be outputs of one node or inputs of one scope.
    """
    frames = inference.frames
    journal = inference.journal = []
    nodes: dict[Node, None] = {}
    values = [] if reader else list(facts)
    try:
        before = {value: value.fact for value in facts}
        for value, fact in facts.items():
            inference.record(value, "fact", fact)
        if reader is None:
            inference.pinned = dict(facts)
            scope, last = values[0].scope, values[0].producer
        else:
            inference.infer(reader)
            for value, fact in before.items():
                inference.record(value, "fact", fact)
            nodes[reader], values = None, list(reader.outputs)
            inference.pinned = {value: value.fact for value in values}
            scope, last = reader.scope, reader
        # Inferring an enclosing node again would bring the reader's own fault back.
        spared = (0, 0) if reader is None else _count([reader])
        _spread(inference, scope, last, values, nodes)
        nodes.pop(reader, None)  # type: ignore[arg-type]
        faults, forced = _count(list(nodes))
        wrong = [0, 0]
        for value in values:
            outputs = [port.info for port in value.scope.outputs] if value.exports and value.scope.parent is None else []
            for claim in value.claims:
                is_output = any(claim is info for info in outputs)
                wrong[not is_output] += disagreement(claim.type, value.fact, inference.symbols)
        return Evidence(faults + spared[0], forced + spared[1], *wrong)
    finally:
        for target, field, content in reversed(journal):
            setattr(target, field, content)
        inference.journal, inference.pinned, inference.frames = None, {}, frames


def _count(nodes: list[Node]) -> tuple[int, int]:
    forced = {c for node in nodes for c in node.conditions if c.relation in ("==", "~") and c.on_inputs}
    return sum(node.fault is not None for node in nodes), len(forced)


def _spread(inference: Inference, scope: Scope, last: Node | None, values: list[Value], nodes: dict[Node, None]) -> None:
    """Infer the readers of `values` and theirs in turn, adding what is reached to `values` and `nodes`."""
    fresh, steps = list(values), 0
    while True:
        pending: set[Node] = set()
        exported = False
        node = last.following if last else scope.first
        while True:
            for value in fresh:
                exported |= value.exports > 0
                for reader in value.outputs[:_READERS]:
                    if (holder := scope.holder(reader)) is not None:
                        pending.add(holder)
                        nodes[reader] = None
            fresh = []
            if node is None or not pending or len(nodes) > _READERS or steps > _STEPS:
                break
            inference.infer(node)
            steps += 1
            if node in pending:
                pending.remove(node)
                nodes.update((inner, None) for body in node.bodies for inner in body)
                nodes[node] = None
                fresh = list(node.outputs)
                values += fresh
            node = node.following
        for waiting in pending:
            nodes.pop(waiting, None)
        last = scope.owner or (inference.frames[-1] if scope.is_function and inference.frames else None)
        if last is None or not exported or pending:
            return
        if scope.owner is None:
            inference.frames = inference.frames[:-1]
        inference.infer(last)
        nodes[last], scope, fresh = None, last.scope, list(last.outputs)
        values += fresh

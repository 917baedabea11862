"""Where the states, items and per-step outputs of a Scan or a Loop are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fixer.plugin import Node, Scope, Value


class State(NamedTuple):
    operand: int
    """Its index among the node's inputs."""
    entering: Value
    result: int
    """Its index among the body's outputs."""
    final: Value


def body_of(node: Node) -> Scope | None:
    """None for a node that is too broken to read, and for the batched Scan of opset 8."""
    if node.fault is not None and node.fault.kind in ("operator", "form"):
        return None
    usable = 0 <= node.attr("num_scan_inputs", 0) <= len(node.inputs)
    return node.bodies[0] if usable and (node.op == "Loop" or node.opset >= 9) else None


def states(node: Node, body: Scope) -> Iterator[State]:
    first, skipped = (2, 1) if node.op == "Loop" else (0, 0)
    for place, final in zip(range(len(node.inputs) - first - node.attr("num_scan_inputs", 0)), node.outputs):
        yield State(first + place, body.inputs[first + place].value, skipped + place, final)


def items(node: Node, body: Scope) -> Iterator[tuple[Value, int]]:
    """Each item of a Scan's body whose rank is known, and the axis that it was taken from."""
    count = node.attr("num_scan_inputs")
    for port, axis in zip(body.inputs[len(body.inputs) - count :], node.attr("scan_input_axes") or [0] * count):
        if port.value.fact.rank is not None:
            yield port.value, axis % (port.value.fact.rank + 1)


def steps(node: Node) -> Iterator[tuple[int, int]]:
    """The index of each stacked output of a Scan, and the axis that it is stacked on, as written."""
    first = len(node.inputs) - node.attr("num_scan_inputs")
    return zip(range(first, len(node.outputs)), node.attr("scan_output_axes") or [0] * len(node.outputs))


def is_declared_as_chunk(item: Value) -> bool:
    return any(len(stated.type.tensor_type.shape.dim) - 1 == item.fact.rank for stated in item.claims)

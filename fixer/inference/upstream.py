"""Finds the nodes before a region that it must take along."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from ..graph.view import Node, Value
from .traits import Trait, has_trait


def upstream(
    start: Iterable[Value], follows: Callable[[Value], bool], inside: Collection[Node], most: int
) -> list[Node]:
    """The producers of the values that `follows` admits, and theirs in turn, the nearest first."""
    found: dict[Node, None] = {}
    values = list(start)
    for value in values:
        node = value.producer
        is_new = node is not None and node not in inside and node not in found
        if node is not None and is_new and len(found) < most and follows(value):
            found[node] = None
            values += [*node.inputs, *node.captured]
    return list(found)


def is_fill(node: Node) -> bool:
    """Whether it repeats one number."""
    if node.is_op("Slice") and node.inputs[0].producer is not None:
        return is_fill(node.inputs[0].producer)
    return node.is_op("ConstantOfShape") or (node.is_op("Expand") and node.inputs[0].fact.size == 1)


def is_rounding(node: Node, depth: int = 8) -> bool:
    """Also for a Round that was lowered to choices and sums of other roundings."""
    if has_trait(node.op, Trait.ROUNDS):
        return True
    if not depth or not node.is_op("Where", "Add", "Sub", "Mul"):
        return False
    computed = [value.producer for value in node.inputs[node.op == "Where" :] if value.constant is None]
    return bool(computed) and all(each is not None and is_rounding(each, depth - 1) for each in computed)

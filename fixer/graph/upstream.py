"""Finds the nodes before a region that it must take along."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from ..inference.traits import Trait, has_trait
from .view import Node, Value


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
    return node.is_op("ConstantOfShape") or (node.is_op("Expand") and node.inputs[0].fact.size == 1)


def is_rounding(node: Node) -> bool:
    """Also for a Round that was lowered to a choice between two roundings."""
    chosen = [value.producer for value in node.inputs[1:]] if node.is_op("Where") else [node]
    return all(each is not None and has_trait(each.op, Trait.ROUNDS) for each in chosen)

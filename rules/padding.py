"""Reads the amounts of a Pad."""

from __future__ import annotations

from fixer.plugin import Node


def amounts(node: Node) -> list[tuple[int, int, int]]:
    """The axis and what is added before and after it, for each listed axis. Empty unless all are constant."""
    pads, rank = node.integers("pads"), node.inputs[0].fact.rank
    if pads is None or not rank:
        return []
    axes = node.integers("axes") if node.input("axes") else range(rank)
    return [(axis % rank, *pair) for axis, pair in zip(axes or (), zip(pads, pads[len(pads) // 2 :]))]

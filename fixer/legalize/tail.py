"""Tells whether `--rest` would be a cure for a node that a demand does not take."""

from __future__ import annotations

from collections.abc import Iterable

from ..graph.view import Node

REST_ADVICE = "--rest FILE would leave this node and what follows it to the CPU"
HEAVY = ("Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU")
"""What the names of the operators hold that an accelerator is for."""


def is_heavy(op: str) -> bool:
    return any(part in op for part in HEAVY)


def following(nodes: Iterable[Node]) -> set[Node]:
    """These nodes of the main graph, and all that depend on them."""
    found = set(nodes)
    pending = list(found)
    for node in pending:
        readers = (node.scope.holder(reader) for value in node.outputs for reader in value.readers)
        fresh = {reader for reader in readers if reader is not None} - found
        found |= fresh
        pending += fresh
    return found


def is_in_the_tail(node: Node) -> bool:
    """Whether most of the model's products come before it."""
    main = node.scope.model.main
    holder, heavy = main.holder(node), [each for each in main if is_heavy(each.op)]
    return holder is not None and 2 * len(following([holder]).intersection(heavy)) < len(heavy)

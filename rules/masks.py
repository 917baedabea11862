"""Recognizes `x[mask] = y`, which exporters write with a NonZero, whose size only a run tells."""

from __future__ import annotations

from fixer.plugin import Node, Pattern, Value

_INDICES = Pattern("Transpose", Pattern("NonZero", "mask"))
_KEEP_A_FILL = ("Reshape", "Expand", "Slice", "Squeeze", "Unsqueeze", "Identity", "Tile")


def mask_of(indices: Value) -> Value | None:
    found, transpose = _INDICES.match(indices), indices.producer
    is_plain = transpose is not None and tuple(transpose.attr("perm", (1, 0))) == (1, 0)
    return found["mask"] if found and is_plain and found["mask"].fact.rank else None


def filling(updates: Value) -> Value | None:
    """The one number that all updates are."""
    while updates.fact.size != 1:
        if updates.producer is None or not updates.producer.is_op(*_KEEP_A_FILL):
            return None
        updates = updates.producer.inputs[0]
    return updates


def search_of_masked_fill(node: Node) -> Node | None:
    """The NonZero of a ScatterND that writes one number wherever a mask holds."""
    data, indices, updates = node.inputs
    mask = mask_of(indices)
    if mask is None or filling(updates) is None or node.attr("reduction", "none") != "none" or data.fact.shape is None:
        return None
    assert indices.producer is not None
    return indices.producer.inputs[0].producer

"""Recognizes `x[mask] = y`, which exporters write with a NonZero, whose size only a run tells."""

from __future__ import annotations

from fixer.plugin import Node, Value

_KEEP_A_FILL = ("Reshape", "Expand", "Slice", "Squeeze", "Unsqueeze", "Identity", "Tile")


def _maker(value: Value) -> Node | None:
    """Past the Casts that `--without int64` puts around a node."""
    while value.producer is not None and value.producer.is_op("Cast") and value.producer.made_by:
        value = value.producer.inputs[0]
    return value.producer


def _search(indices: Value) -> Node | None:
    transpose = _maker(indices)
    if transpose is None or not transpose.is_op("Transpose") or tuple(transpose.attr("perm", (1, 0))) != (1, 0):
        return None
    search = _maker(transpose.inputs[0])
    return search if search is not None and search.is_op("NonZero") and search.inputs[0].fact.rank else None


def mask_of(indices: Value) -> Value | None:
    search = _search(indices)
    return search.inputs[0] if search else None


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
    return _search(indices)

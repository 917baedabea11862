"""Tells from shapes whether onnx2tf has moved an output's channels to the end. Nothing in its file says so."""

from __future__ import annotations

from collections.abc import Sequence

Shape = Sequence["int | None"]
"""None stands for a dynamic size."""

KEEP_A_LAYOUT = ("Identity", "Reshape")
"""The converter does not move an output that one of these gives."""
_RANKS_WITH_CHANNELS = (3, 4, 5)


def channels_last(shape: Shape) -> Shape:
    return [shape[0], *shape[2:], shape[1]]


def _may_be(shape: Shape, other: Shape) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(shape, other))


def would_hide_a_move(shape: Shape) -> bool:
    """Whether the elements may have another order under the same shape, as in [1, 8, 8, 8]."""
    return len(shape) in _RANKS_WITH_CHANNELS and shape[1] != 1 and _may_be(shape, channels_last(shape))


def is_moved(declared: Shape, converted: Shape) -> bool:
    if len(declared) not in _RANKS_WITH_CHANNELS or len(declared) != len(converted):
        return False
    return not _may_be(declared, converted) and _may_be(channels_last(declared), converted)

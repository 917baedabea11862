"""The geometry of convolutions and pools, for their lowerings."""

from __future__ import annotations

from collections.abc import Sequence

from fixer.plugin import Builder, Node, Value, known, windows


def weight_of(node: Node) -> Value:
    return node.inputs[3 if node.op == "QLinearConv" else 1]


def kernel_of(op: Builder, node: Node) -> list[int]:
    if listed := node.attr("kernel_shape"):
        return list(listed)
    return [op.static(weight_of(node), axis) for axis in range(2, op.rank(weight_of(node)))]


def static_pads(node: Node, kernel: Sequence[int]) -> list[int] | None:
    """The pads, with `auto_pad` worked out. None where that needs a dynamic size."""
    slides, mode = windows(node, kernel), node.attr("auto_pad", "")
    if not mode.startswith("SAME"):
        return [window.before for window in slides] + [window.after for window in slides]
    sides = (node.inputs[0].fact.shape or [None] * (len(kernel) + 2))[2:]
    if not all(window.stride == 1 or isinstance(side, int) for side, window in zip(sides, slides)):
        return None
    rests = [(side - 1) % w.stride if isinstance(side, int) else 0 for side, w in zip(sides, slides)]
    totals = [max(window.extent - 1 - rest, 0) for window, rest in zip(slides, rests)]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if mode == "SAME_UPPER" else large + small


def pads_of(node: Node, kernel: Sequence[int]) -> list[int]:
    return known(static_pads(node, kernel), "the size that its padding depends on")


def padded(op: Builder, image: Value, pads: Sequence[int], fill: float | None = None) -> Value:
    half = len(pads) // 2
    return op.Pad(image, [0, 0, *pads[:half], 0, 0, *pads[half:]], fill) if any(pads) else image

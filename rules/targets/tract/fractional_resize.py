from __future__ import annotations

import math
from functools import partial

import numpy as np

from fixer.plugin import Context, Dim, Edit, Node, Problem, Repair, Rule, algebra, dtypes

from .sizes import SizeBuilder, spaced


class FractionalResize(Rule):
    """A Resize shrinks a dynamic axis by a whole factor, and tract cannot compute the new size.

    Each new element comes from fixed places in its block of old ones, which Gather takes. Other fractions are left
    alone. All versions of tract need this.

        before: y = Resize<mode = "linear">(x[1, 1, 2 * n], scales = {1, 1, 0.5})
        after:  y = Mul(Add(x[0::2], x[1::2]), 0.5)

    Safety: safe.
    """

    name = "fractional-resize"
    target = "tract"
    is_workaround = True
    operators = ("Resize",)
    faults = (None,)
    cures = ("Can not compute output shape. inputs are",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand, before, after = node.input("scales"), node.inputs[0].fact.shape, node.outputs[0].fact.shape
        scales = operand.constant if operand else None
        if scales is None or before is None or after is None or node.opset < 11 or scales.shape != (len(before),):
            return None
        if node.attr("axes") or node.attr("antialias") or node.inputs[0].fact.dtype not in dtypes.FLOATS:
            return None
        factors = {axis: round(1 / scale) for axis, scale in enumerate(scales.tolist()) if scale != 1 and scale > 0}
        for axis, factor in factors.items():
            is_whole = factor > 1 and np.float32(1 / factor) == scales[axis]
            if not is_whole or not SizeBuilder(node).has(after[axis]) or not _places(node, factor, after[axis]):
                return None
        if all(isinstance(before[axis], int) for axis in factors):
            return None
        repair = Repair("gather the sampled places", partial(_gather, node=node, factors=factors))
        return Problem("it scales a dynamic axis by a fraction", repair)


def _places(node: Node, factor: int, count: Dim) -> list[int]:
    """The places in a block whose mean is the new element."""
    transformation = node.attr("coordinate_transformation_mode")
    if transformation == "pytorch_half_pixel" and algebra.at_least(count, 2):
        transformation = "half_pixel"
    point = {"half_pixel": (factor - 1) / 2, "asymmetric": 0}.get(transformation)
    if point is None or node.attr("mode") == "cubic":
        return []
    low, high = math.floor(point), math.ceil(point)
    if node.attr("mode") == "nearest":
        return [low if node.attr("nearest_mode").endswith("floor") else high]
    return sorted({low, high})


def _gather(edit: Edit, node: Node, factors: dict[int, int]) -> None:
    value, shape, sizes = node.inputs[0], node.outputs[0].fact.shape or (), SizeBuilder(node)
    for axis, factor in factors.items():
        count = sizes.tensor(edit, [shape[axis]], ())
        taken = [spaced(edit, value, axis, count, start, factor) for start in _places(node, factor, shape[axis])]
        value = taken[0]
        if len(taken) > 1:
            value = edit.add("Mul", edit.add("Add", *taken), edit.constant(0.5, node.inputs[0].fact.dtype))
    edit.replace(node, value)

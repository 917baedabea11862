from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule


class ExpandSize(Rule):
    """The shape of an Expand uses -1 for "keep this size", as torch does. In ONNX that is 1.

        before: y = Expand(x, {-1, 4})
        after:  y = Expand(x, {1, 4})

    Safety: safe. Other readers of the shape keep their -1.
    """

    name = "expand-size"
    order = Phase.OPERANDS
    operators = ("Expand",)
    faults = ("operand",)
    cures = ("invalid expand shape",)

    def match(self, node: Node, context: Context) -> Problem | None:
        target = node.inputs[1].fact.value
        if target is None or node.fault is None:
            return None
        negative = [isinstance(item, int) and item < 0 for item in target.ravel().tolist()]
        if not any(negative) or any(item != -1 for item in target.ravel()[negative]):
            return None
        signs = np.where(negative, -1, 1).astype(np.int64)

        def flip(edit: Edit) -> None:
            edit.change_input(node, 1, lambda shape: edit.add("Mul", shape, edit.constant(signs)), np.abs)

        return Problem(node.fault.message, Repair("write 1 for -1", flip))

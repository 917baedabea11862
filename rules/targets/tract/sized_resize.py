from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, algebra


class SizedResize(Rule):
    """A Resize is given dynamic sizes, and tract takes only constant ones.

    Where each size is a whole multiple of the old one, scales say the same. All versions of tract need this.

        before: y = Resize(x[n, 3, h, w], sizes = {n, 3, 2 * h, 2 * w})
        after:  y = Resize(x, scales = {1, 1, 2, 2})

    Safety: safe.
    """

    name = "sized-resize"
    target = "tract"
    is_workaround = True
    order = Phase.OPERANDS
    operators = ("Resize",)
    faults = (None,)
    cures = ("Undetermined symbol in expression",)

    def match(self, node: Node, context: Context) -> Problem | None:
        sizes, before, after = node.input("sizes"), node.inputs[0].fact.shape, node.outputs[0].fact.shape
        if sizes is None or sizes.fact.numbers is not None or before is None or after is None or 0 in before:
            return None
        if node.attr("axes") or node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
            return None
        scales = [algebra.exact_quotient(new, old) for old, new in zip(before, after)]
        if not all(isinstance(scale, int) and scale > 0 for scale in scales):
            return None

        def scale(edit: Edit) -> None:
            edit.set_input(node, 2, edit.constant(np.array(scales, np.float32)))
            edit.set_input(node, 3, None)

        return Problem("its sizes are dynamic", Repair(f"give the scales {scales} instead", scale))

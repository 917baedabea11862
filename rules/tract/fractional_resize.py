from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Dim, Edit, Node, Problem, Repair, Rule, algebra

from .sizes import Sizes


class FractionalResize(Rule):
    """A Resize scales a dynamic axis by a fraction, and tract cannot compute the new size.

    Where the fraction divides the size evenly, the sizes say the same as the scales. Elsewhere they would shift the
    sampling points, and the node is left alone. All versions of tract need this.

        before: y = Resize(x[1, 1, 4 * n], scales = {1, 1, 0.5})
        after:  y = Resize(x, sizes = {1, 1, 2 * n})

    Safety: safe.
    """

    name = "fractional-resize"
    target = "tract"
    operators = ("Resize",)
    faults = (None,)
    cures = ("Can not compute output shape. inputs are",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand, before, after = node.input("scales"), node.inputs[0].fact.shape, node.outputs[0].fact.shape
        scales = operand.constant if operand else None
        if scales is None or before is None or after is None or node.opset < 11 or scales.size != len(before):
            return None
        if all(isinstance(dim, int) or scale.is_integer() for dim, scale in zip(before, scales.tolist())):
            return None
        sizes = Sizes(node)
        if node.attr("axes") or not all(map(_is_exact, before, after, scales)) or not all(map(sizes.has, after)):
            return None

        def give_sizes(edit: Edit) -> None:
            edit.set_input(node, 3, sizes.tensor(edit, after))
            edit.set_input(node, 2, None if node.opset >= 13 else edit.constant(np.zeros(0, np.float32)))

        return Problem("it scales a dynamic axis by a fraction", Repair("give the sizes instead", give_sizes))


def _is_exact(before: Dim, after: Dim, scale: float) -> bool:
    ratio = algebra.exact_quotient(after, before) if before != 0 else None
    return ratio is not None and not algebra.symbols_in(ratio) and bool(np.float32(float(ratio)) == scale)

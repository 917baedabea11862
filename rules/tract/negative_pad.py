from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule

from .padding import amounts
from .sizes import END


class NegativePad(Rule):
    """A Pad crops by negative amounts, which tract reads as huge positive ones.

    All versions of tract need this.

        before: y = Pad(x, {-1, 2})
        after:  y = Slice(Pad(x, {0, 2}), {1}, {end})

    Safety: safe.
    """

    name = "negative-pad"
    target = "tract"
    order = 45
    operators = ("Pad",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        found = amounts(node)
        crops = [
            (axis, max(-before, 0), after if after < 0 else END)
            for axis, before, after in found
            if min(before, after) < 0
        ]
        if not crops:
            return None
        axes, starts, ends = map(list, zip(*crops))
        pads = [max(amount, 0) for amount in node.integers("pads") or ()]

        def crop(edit: Edit) -> None:
            cropped = partial(edit.add, "Slice", starts=starts, ends=ends, axes=axes)
            if not any(pads):
                edit.replace(node, cropped(node.inputs[0]))
                return
            edit.set_operand(node, "pads", pads)
            # A crop may reach into the filling at the other end. The other modes copy from what the crop leaves.
            change = edit.change_output if node.attr("mode") == "constant" else edit.change_input
            change(node, 0, cropped)

        return Problem(f"it crops the axes {axes}", Repair("crop with Slice", crop))

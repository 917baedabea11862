from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule

from .padding import amounts
from .sizes import END


class NegativePad(Rule):
    """A Pad crops by negative amounts, which tract reads as huge positive ones.

    All versions of tract need this.

        before: y = Pad(x, {-1, 2})
        after:  y = Pad(Slice(x, {1}, {end}), {0, 2})

    Safety: safe. Like onnxruntime, it crops before it pads.
    """

    name = "negative-pad"
    target = "tract"
    order = 45
    operators = ("Pad",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        found = amounts(node)
        crops = [(axis, max(-before, 0), after if after < 0 else END) for axis, before, after in found if min(before, after) < 0]
        if not crops:
            return None
        axes, starts, ends = map(list, zip(*crops))
        pads = [max(amount, 0) for amount in node.integers("pads") or ()]

        def crop(edit: Edit) -> None:
            cropped = edit.add("Slice", node.inputs[0], starts=starts, ends=ends, axes=axes)
            if any(pads):
                edit.set_input(node, 0, cropped)
                edit.set_operand(node, "pads", pads)
            else:
                edit.replace(node, cropped)

        return Problem(f"it crops the axes {axes}", Repair("crop with Slice", crop))

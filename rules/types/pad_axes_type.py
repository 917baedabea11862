from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Repair, Rule, dtypes


class PadAxesType(Rule):
    """The axes of a Pad are an int32 constant. The spec allows that, and the checker cannot read it.

        before: y = Pad(x, pads, "", int32[1] {1})
        after:  y = Pad(x, pads, "", int64[1] {1})

    Safety: safe.
    """

    name = "pad-axes-type"
    operators = ("Pad",)
    faults = (None,)
    cures = ("ParseData type mismatch for tensor",)

    def match(self, node: Node, context: Context) -> Problem | None:
        axes = node.input("axes")
        if axes is None or axes.stored_tensor is None or axes.fact.dtype != dtypes.INT32:
            return None
        repair = Repair("store them as int64", lambda edit: edit.cast_input(node, 3, dtypes.INT64))
        return Problem("its axes are int32, and the checker reads only int64 there", repair)

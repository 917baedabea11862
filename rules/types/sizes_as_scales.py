from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule, dtypes

from ..resizing import Reading, only_operand, passing_as, signs, two_meanings


class SizesAsScales(Rule):
    """A Resize has integers in the place of its scales, and they are the sizes that the model expects.

    Integers that are expected as factors are left to `parameter-type`.

        before: y[1, 3, 8, 8] = Resize(x[1, 3, 4, 4], scales = {1, 3, 8, 8})
        after:  y = Resize(x, sizes = {1, 3, 8, 8})

    Safety: safe. The readers and the declarations decide, or else the batch and the channels, which a Resize
    keeps. Integers that may mean either are refused, and so are sizes before opset 11, which has none.
    """

    name = "sizes-as-scales"
    order = Phase.SPECIFIC
    operators = ("Resize", "Upsample")
    faults = ("type",)
    cures = ("ParseData type mismatch for tensor",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand = only_operand(node, "scales")
        if node.fault is None or operand is None or operand.fact.dtype not in dtypes.INTEGERS:
            return None
        found = signs(node, operand, context)
        reading, has_sizes = found.readers or found.numbers, node.op == "Resize" and node.opset >= 11
        if reading is Reading.FACTORS or (reading is None and not has_sizes):
            return None
        if reading is None:
            return two_meanings(operand, "scales")
        if not has_sizes:
            message = f"{operand.name!r} holds the new sizes, and {node.op} at opset {node.opset} takes only scales"
            return Problem(message, advice="export it at opset 11 or later, or pass float scales")
        return Problem(node.fault.message, passing_as("pass them as the sizes", node, operand, reading))

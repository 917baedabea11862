from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule, dtypes

from ..resizing import Reading, only_operand, passing_as, signs, two_meanings


class ScalesAsSizes(Rule):
    """A Resize has floats in the place of its sizes, and they are the factors that the model expects.

    Floats that are expected as sizes are left to `parameter-type`.

        before: y[1, 3, 8, 8] = Resize(x[1, 3, 4, 4], sizes = float[4] {1, 1, 2, 2})
        after:  y = Resize(x, scales = {1, 1, 2, 2})

    Safety: safe. The readers and the declarations decide, or else the batch and the channels, which a Resize keeps.
    A constant that may mean either is refused.
    """

    name = "scales-as-sizes"
    order = Phase.SPECIFIC
    operators = ("Resize",)
    faults = ("type",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand = only_operand(node, "sizes")
        if node.fault is None or operand is None or operand.fact.dtype != dtypes.FLOAT:
            return None
        found = signs(node, operand, context)
        reading = found.readers or found.numbers
        if reading is None and operand.constant is not None:
            return two_meanings(operand, "sizes")
        if reading is not Reading.FACTORS:
            return None
        return Problem(node.fault.message, passing_as("pass them as the scales", node, operand, reading))

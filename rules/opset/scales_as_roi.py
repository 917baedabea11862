from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule, dtypes

from ..resizing import Reading, only_operand, passing_as, signs


class ScalesAsRoi(Rule):
    """A Resize has its scales where opset 10 had them, which is the place of `roi` from opset 11 on.

    The operand has one float for each axis, where a `roi` has two. Integers are moved too, where the readers
    or the declarations expect them as factors.

        before: y = Resize(x[h, w], float[2] {2, 2}), at opset 20
        after:  y = Resize(x, "", float[2] {2, 2})

    Safety: safe. Its attributes keep the meaning that they have in the declared opset.
    """

    name = "scales-as-roi"
    order = Phase.FORM
    operators = ("Resize",)
    cures = ("Either `sizes` or `scales` must be provided",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand = only_operand(node, "roi")
        if operand is None:
            return None
        expected = signs(node, operand, context).readers
        if operand.fact.dtype in dtypes.INTEGERS:
            is_meant = expected is Reading.FACTORS
        else:
            is_meant = node.opset >= 13 and operand.fact.dtype == dtypes.FLOAT and expected is not Reading.SIZES
        if not is_meant:
            return None
        message = f"its only operand, {operand.name!r}, has one number for each axis, and stands in the place of roi"
        return Problem(message, passing_as("move it to scales", node, operand, Reading.FACTORS))

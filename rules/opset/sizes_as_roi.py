from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule, dtypes

from ..resizing import Reading, only_operand, passing_as, signs, two_meanings


class SizesAsRoi(Rule):
    """A Resize has the sizes of its result in the place of `roi`, and neither scales nor sizes.

    The operand has one number for each axis, where a `roi` has two.

        before: y[1, 3, 8, 8] = Resize(x[1, 3, 4, 4], int64[4] {1, 3, 8, 8})
        after:  y = Resize(x, sizes = {1, 3, 8, 8})

    Safety: safe. The readers and the declarations decide, or else integers that repeat the batch or the channels, or
    that are read off a shape. Integers that may also mean factors are refused.
    """

    name = "sizes-as-roi"
    order = Phase.FORM
    operators = ("Resize",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand = only_operand(node, "roi")
        if operand is None:
            return None
        found, is_integer = signs(node, operand, context), operand.fact.dtype in dtypes.INTEGERS
        if found.readers is Reading.FACTORS or (found.readers is None and not is_integer):
            return None
        if (found.readers or found.numbers) is not Reading.SIZES:
            return two_meanings(operand, "roi")
        message = f"its only operand, {operand.name!r}, holds the new sizes, and stands in the place of roi"
        return Problem(message, passing_as("move it to sizes", node, operand, Reading.SIZES))

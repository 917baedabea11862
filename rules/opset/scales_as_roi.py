from __future__ import annotations

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule, dtypes


class ScalesAsRoi(Rule):
    """A Resize has its scales where opset 10 had them, which is the place of `roi` from opset 11 on.

    The operand has one float for each axis, where a `roi` has two.

        before: y = Resize(x[h, w], float[2] {2, 2}), at opset 20
        after:  y = Resize(x, "", float[2] {2, 2})

    Safety: safe. Its attributes keep the meaning that they have in the declared opset.
    """

    name = "scales-as-roi"
    order = Phase.FORM
    operators = ("Resize",)
    cures = ("Either `sizes` or `scales` must be provided",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operand = node.input("roi")
        if node.opset < 13 or operand is None or any(node.inputs[2:]) or operand.fact.dtype != dtypes.FLOAT:
            return None
        count = len(node.attr("axes", ())) or node.inputs[0].fact.rank
        if operand.fact.shape != (count,):
            return None

        def move(edit: Edit) -> None:
            edit.set_input(node, 2, operand)
            edit.set_input(node, 1, None)

        message = f"its only operand, {operand.name!r}, has one number for each axis, and stands in the place of roi"
        return Problem(message, Repair("move it to scales", move, meaning=Meaning.WHOLE_MODEL))

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, dtypes


class NoReciprocal(Rule):
    """Our accelerator has Div, and no Reciprocal.

        before: y = Reciprocal(x)
        after:  y = Div(1, x)

    Safety: safe.
    """

    name = "no-reciprocal"
    operators = ("Reciprocal",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        x = node.inputs[0]
        if x.fact.dtype not in dtypes.FLOATS:
            return None

        def divide(edit: Edit) -> None:
            edit.replace(node, edit.add("Div", edit.constant(1, x.fact.dtype), x))

        return Problem("the accelerator has no Reciprocal", Repair("divide 1 by it", divide))

from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, dtypes


class IterationNumber(Rule):
    """OpenCV 5 gives a Loop's body its iteration number as a vector of one element, so `x[i]` keeps an axis.

        before: row = Gather(x, i), in a Loop's body
        after:  row = Gather(x, Reshape(i, []))

    Safety: safe.
    """

    name = "iteration-number"
    target = "opencv"
    is_workaround = True
    operators = ("Loop",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        body = node.attrs["body"]
        number = body.inputs[0].value
        readers = list(number.readers)
        if number.fact.rank != 0 or all(reader.is_op("Reshape") for reader in readers):
            return None

        def as_scalar(edit: Edit) -> None:
            edit.touch(node)
            edit.at_start(body)
            edit.redirect(number, edit.add("Reshape", number, edit.constant([], dtypes.INT64)), readers)

        message = "in OpenCV, its iteration number has one axis"
        return Problem(message, Repair("reshape it to a scalar", as_scalar))

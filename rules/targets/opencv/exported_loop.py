from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule


class ExportedLoop(Rule):
    """A result of a Loop is an output of the model, for which OpenCV 5 has no buffer that the body could share.

        before: y = Loop(count, go_on, x)
        after:  y = Identity(Loop(count, go_on, x))

    Safety: safe.
    """

    name = "exported-loop"
    target = "opencv"
    is_workaround = True
    operators = ("Loop",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        exported = [index for index, value in enumerate(node.outputs) if value.exports]
        # A branch's result has a buffer, and an Identity there can give wrong values.
        if not exported or node.scope.owner is not None:
            return None

        def pass_on(edit: Edit) -> None:
            for index in exported:
                edit.change_output(node, index, lambda value: edit.add("Identity", value))

        return Problem(
            "OpenCV cannot give a Loop's result as an output", Repair("pass it through an Identity", pass_on)
        )

from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value


class ExportedLoop(Rule):
    """A Loop reads an input of the model, or gives an output. OpenCV 5 has no buffer for those that a body could share.

        before: y = Loop(count, go_on, x)
        after:  y = Identity(Loop(count, go_on, Identity(x)))

    Safety: safe.
    """

    name = "exported-loop"
    target = "opencv"
    is_workaround = True
    operators = ("Loop",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        given = {port.value for port in context.model.main.inputs if port.value.constant is None}
        imported = [index for index, value in enumerate(node.inputs) if index and value in given]
        # A branch's result has a buffer, and an Identity there can give wrong values.
        is_in_main = node.scope.owner is None
        exported = [index for index, value in enumerate(node.outputs) if value.exports and is_in_main]
        if not imported and not exported:
            return None

        def pass_on(edit: Edit) -> None:
            def copied(value: Value) -> Value:
                return edit.add("Identity", value)

            for index in imported:
                edit.change_input(node, index, copied)
            for index in exported:
                edit.change_output(node, index, copied)

        message = "OpenCV cannot share an input or an output of the model with a Loop's body"
        return Problem(message, Repair("pass it through an Identity", pass_on))

from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, dtypes

from ..types.promotion import common_types
from .layout import body_of, states


class StateType(Rule):
    """The state of a Scan or a Loop leaves the body in another element type than it enters with.

        before: the state enters as int32 and leaves as float
        after:  the state enters through a Cast to float

    Safety: safe. The narrower side is widened.
    """

    name = "state-type"
    order = Phase.OPERANDS
    operators = ("Scan", "Loop")
    faults = ("type",)
    cures = ("Inferred elem type differs from existing elem type",)

    def match(self, node: Node, context: Context) -> Problem | None:
        body = body_of(node)
        state = (
            next((s for s in states(node, body) if node.fault and s.operand == node.fault.operand), None)
            if body
            else None
        )
        if body is None or state is None or node.fault is None:
            return None
        initial, result = node.inputs[state.operand], body.outputs[state.result].value
        choices = common_types([initial, result]) if initial.fact.dtype != result.fact.dtype else []
        if not choices:
            return None

        def cast(edit: Edit) -> None:
            edit.touch(node)
            edit.cast_input(node, state.operand, choices[0])
            if result.fact.dtype != choices[0]:
                edit.change_result(body, state.result, lambda value: edit.cast(value, choices[0]))

        return Problem(node.fault.message, Repair(f"keep it {dtypes.name(choices[0])}", cast))

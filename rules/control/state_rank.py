from __future__ import annotations

from fixer.plugin import Context, Edit, Fact, Node, Phase, Problem, Repair, Rule, Scope

from ..axes import differ_in_unit_axes, reshaped
from .layout import State, body_of, states


class StateRank(Rule):
    """The state of a Scan or a Loop gains or loses an axis of size 1 in each step, mostly through broadcasting.

    A Scan's state must keep its shape. A Loop's may change, so it is mended only where the readers of its final
    value expect the shape that it entered with.

        before: the state enters as [3] and leaves as [1, 3]
        after:  the state leaves through Squeeze, as [3]

    Safety: safe. The elements stay as they are.
    """

    name = "state-rank"
    order = Phase.OPERANDS
    operators = ("Scan", "Loop")
    faults = ("rank", None)
    cures = ("Inferred shape and existing shape differ in rank",)

    def match(self, node: Node, context: Context) -> Problem | None:
        body = body_of(node)
        for state in states(node, body) if body else ():
            entering = node.inputs[state.operand].fact.without_value()
            if body is None or entering.shape is None or (node.fault is None and state.entering.fact.shape is not None):
                continue
            leaving = context.trial({state.entering: entering}).results[state.result]
            if not differ_in_unit_axes(entering, leaving):
                continue
            kept, changed = (context.trial({state.final: fact}) for fact in (entering, leaving))
            if node.op == "Scan" or kept < changed:
                return _problem(node, body, state, entering, leaving, at_start=changed < kept)
        return None


def _problem(node: Node, body: Scope, state: State, entering: Fact, leaving: Fact, *, at_start: bool) -> Problem:
    def apply(edit: Edit) -> None:
        edit.touch(node)
        if at_start:
            edit.change_input(node, state.operand, lambda value: reshaped(edit, value, entering, leaving))
        else:
            edit.change_result(body, state.result, lambda value: reshaped(edit, value, leaving, entering))

    message = f"the state {node.inputs[state.operand].name!r} enters as {entering} and leaves as {leaving}"
    return Problem(message, Repair(f"keep it {leaving if at_start else entering}", apply))

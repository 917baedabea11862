from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule

_ADVICE = {
    "operator": "export the model with standard operators, or define this one as a function",
    "form": "export the model again at an opset that has this form",
    "type": "cast the operand to the type that you mean, and export again",
    "operand": "give the operand the one value that you mean",
    "rank": "add or remove the axis that you mean, and export again",
    "axis": "correct the axis, or the rank of the input",
    "shape": "the sizes contradict each other; check the weights and the declared inputs",
}


class BrokenNode(Rule):
    """A node breaks its operator's contract, and no rule finds one plain meaning for it.

    This is the refusal behind all other rules. A window that disagrees with `frame_length`, a weight that does not
    fit its input, an index outside its axis and an operator that no opset has all end here.

        before: y = MatMul(x[N, 6], w[5, 3])
        after:  nothing is written

    Safety: it changes nothing. Any repair would be a guess.
    """

    name = "broken-node"
    order = Phase.REFUSAL
    faults = ("operator", "form", "type", "operand", "rank", "axis", "shape")
    cures = ("Incompatible dimensions for matrix multiplication", "No Op registered for")

    def match(self, node: Node, context: Context) -> Problem | None:
        assert node.fault is not None
        return Problem(node.fault.message, advice=_ADVICE[node.fault.kind])

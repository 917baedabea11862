from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Retyper, Rule, dtypes

from ..casting import describe, refused_type, tied_inputs


class DoubleAsFloat(Rule):
    """An operator is given doubles, and the spec or a target has it for float32 only.

        before: y = Conv(x: double, w: double)
        after:  y = Cast<to = double>(Conv(Cast<to = float>(x), w: float))

    Safety: unsafe. The node's result has the precision of float32.
    """

    name = "double-as-float"
    order = Phase.LAST_RESORT
    faults = ("type",)
    cures = ("Could not find an implementation for Conv",)

    def match(self, node: Node, context: Context) -> Problem | None:
        refused = refused_type(node)
        if node.fault is None or refused is None or refused[1] != dtypes.DOUBLE or dtypes.FLOAT not in refused[2]:
            return None
        inputs = tied_inputs(node, refused[0])
        repair = Repair(
            describe(dtypes.FLOAT, dtypes.DOUBLE),
            lambda edit: Retyper(edit, dtypes.FLOAT).node(node, inputs, dtypes.DOUBLE),
            "the node loses the precision of double",
        )
        return Problem(node.fault.message, repair)

from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, contracts, replacing

from ..formulas import clipped


class ClipBounds(Rule):
    """A bound of Clip holds several values, and must be a scalar.

        before: y = Clip(x, low[3], high[3])
        after:  y = Min(Max(x, low), high)

    Safety: safe. That is what Clip computes, with broadcasting.
    """

    name = "clip-bounds"
    order = Phase.SPECIFIC
    operators = ("Clip",)
    faults = ("operand", None)
    cures = ("min should be a scalar", "max should be a scalar")

    def match(self, node: Node, context: Context) -> Problem | None:
        several = [
            (index, operand)
            for index, operand, _ in contracts.rank_mismatches(node)
            if node.inputs[index].fact.size != 1
        ]
        if not several:
            return None

        repair = Repair("use Max and Min", replacing(node, lambda op: clipped(op, node)))
        return Problem(contracts.operand_fault(node, *several[0]).message, repair)

from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule, contracts

from ..operand_ranks import conformed, mendable_operands


class OperandRank(Rule):
    """An operand is a scalar where a vector belongs, a vector where a scalar does, or has extra axes of size 1.

    One table lists the ranks of all such operands. Another rank that the checker and the targets take is left alone.
    Several different values for a scalar are refused.

        before: values, indices = TopK(x, int64 {3})
        after:  values, indices = TopK(x, int64[1] {3})

    Safety: safe. The elements stay as they are.
    """

    name = "operand-rank"
    order = Phase.OPERANDS
    faults = ("operand", "type")
    cures = (
        "K input must be a one-dimensional tensor of size 1",
        "must be a scalar",
        "A shape tensor must be a vector tensor",
    )

    def match(self, node: Node, context: Context) -> Problem | None:
        operands = mendable_operands(node)
        if not operands or (
            all(forgiven for _, _, forgiven in contracts.rank_mismatches(node))
            and node.fault
            and node.fault.kind == "type"
        ):
            return None
        return conformed(node, operands)

from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule


class ConcatScalars(Rule):
    """Concat is given scalars, as when a shape is built from a size that a scalar index picked.

        before: shape = Concat(batch: int64, {-1})
        after:  shape = Concat(Unsqueeze(batch, {0}), {-1})

    Safety: safe. Among vectors a scalar can only be one element.
    """

    name = "concat-scalars"
    order = Phase.SPECIFIC
    operators = ("Concat",)
    faults = ("rank",)
    cures = ("axis must be in [-rank, rank-1]", "All inputs to Concat must have same rank")

    def match(self, node: Node, context: Context) -> Problem | None:
        ranks = [value.fact.rank for value in node.inputs]
        if not set(ranks) <= {0, 1, None} or node.attr("axis") not in (0, -1) or node.fault is None:
            return None

        def unsqueeze(edit: Edit) -> None:
            for index, rank in enumerate(ranks):
                if rank == 0:
                    edit.unsqueeze_input(node, index, [0])

        return Problem(node.fault.message, Repair("make each scalar a vector of one element", unsqueeze))

from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, replacing

from ..lower_ranks import at_lower_rank, writer_for
from ..views import RESHAPES, too_high


class MaxRank(Rule):
    """A node has a tensor of more axes than `--max-rank` or a target allows.

    It computes on a view with merged axes, and its readers look through the Reshape behind it. So a whole run of such
    nodes, as in window attention or a pixel shuffle, loses its high rank.

        before: y = Reshape(Transpose<perm = [0, 1, 3, 2, 4, 5]>(Reshape(x, {b, h, 4, w, 4, c})), {-1, 16, c})
        after:  y = Reshape(Transpose<perm = [0, 2, 1, 3]>(Reshape(x, {b * h, 4, w, 4 * c})), {-1, 16, c})

    Safety: safe.
    """

    name = "max-rank"
    order = Phase.SEARCH
    faults = (None,)
    is_lowering = True

    def match(self, node: Node, context: Context) -> Problem | None:
        limit = context.model.max_rank
        if limit is None or node.read_as or not too_high([*node.inputs, *node.outputs], limit):
            return None
        writer = writer_for(node)
        if writer is None or (node.op in RESHAPES and too_high(node.outputs, limit)):
            return None
        write = partial(at_lower_rank, writer, node, limit)
        if not context.can_write(node, write):
            return None
        return Problem(f"it has a tensor of more than {limit} axes", Repair("merge axes", replacing(node, write)))

from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Repair, Rule


class GatherSingletonAxis(Rule):
    """A scalar index picks the only element of an axis. That is legal, but some importers keep the axis.

    This rule is off by default. Turn it on with `--extend-select gather-singleton-axis`.

        before: y = Gather<axis = 1>(x[N, 1, 3], 0)
        after:  y = Squeeze(x, {1})

    Safety: safe. Both give the same tensor.
    """

    name = "gather-singleton-axis"
    default = False
    operators = ("Gather",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, shape = node.inputs[0], node.inputs[0].fact.shape
        if (
            not shape
            or node.inputs[1].fact.rank != 0
            or node.inputs[1].constant is None
            or shape[node.attr("axis")] != 1
        ):
            return None
        axis = node.attr("axis") % len(shape)
        repair = Repair("use Squeeze", lambda edit: edit.replace(node, edit.squeeze(data, [axis])))
        return Problem(f"a scalar index drops axis {axis} of {data.fact}, which has size 1", repair)

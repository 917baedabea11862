from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule

from .sizes import SizeBuilder


class SymbolicFlatten(Rule):
    """A Flatten has two or more dynamic axes, and tract's takes one.

    All versions of tract need this.

        before: y = Flatten(x[batch, time, 4])
        after:  y = Reshape(x, {batch, 4 * time})

    Safety: safe.
    """

    name = "symbolic-flatten"
    target = "tract"
    is_workaround = True
    operators = ("Flatten",)
    faults = (None,)
    cures = ("Can not compute a shape with square of symbols",)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, axis = node.inputs[0], node.attr("axis")
        shape = data.fact.shape or ()
        if sum(not isinstance(dim, int) for dim in shape) < 2 or node.opset < 7:
            return None

        def reshape(edit: Edit) -> None:
            sizes = SizeBuilder(node)
            halves = [sizes.product(edit, part) for part in (shape[:axis], shape[axis:])]
            edit.replace(node, edit.add("Reshape", data, edit.add("Concat", *halves, axis=0)))

        return Problem(f"it flattens {data.fact}, with several dynamic axes", Repair("use Reshape", reshape))

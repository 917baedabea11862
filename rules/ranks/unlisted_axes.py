from __future__ import annotations

from fixer.plugin import Builder, Context, Dim, Node, Problem, Repair, Rule, Value, algebra, replacing


class UnlistedAxes(Rule):
    """A Squeeze lists no axes and its input has a dynamic one, so a runtime cannot tell the rank of its result.

    It applies where the rest of the model runs only if that size is 1, as with a recurrent state for one row.

        before: y = Squeeze(x[batch, 1, 3]), where the model needs batch == 1
        after:  y = Squeeze(Gather(x, {0}), {0, 1})

    Safety: safe. The results are the same at every size that the model takes.
    """

    name = "unlisted-axes"
    is_workaround = True
    operators = ("Squeeze",)
    faults = (None,)
    cures = ("expected attribute 'axes'",)

    def match(self, node: Node, context: Context) -> Problem | None:
        shape = node.inputs[0].fact.shape
        if node.input(1) or node.attr("axes") is not None or shape is None or node.outputs[0].fact.shape is not None:
            return None
        pins = [each for each in context.conditions if each.certain and each.pin]
        sizes: list[Dim] = [algebra.substitute(dim, {pin.left: pin.right for pin in pins}) for dim in shape]
        if not all(isinstance(size, int) or algebra.at_least(size, 2) for size in sizes):
            return None
        axes = [axis for axis, size in enumerate(sizes) if size == 1]

        def squeezed(op: Builder) -> Value:
            x = node.inputs[0]
            # A runtime that follows sizes squeezes only an axis that it knows to be 1.
            for axis in (axis for axis in axes if shape[axis] != 1):
                x = op.Gather(x, op.constant([0]), axis=axis)
            return op.squeeze(x, axes)

        repair = Repair(f"squeeze the axes {axes}", replacing(node, squeezed), same_results_if=tuple(pins))
        return Problem("it lists no axes, and its input has a dynamic one", repair)

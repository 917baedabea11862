from __future__ import annotations

from fixer.plugin import Context, Dim, Edit, Node, Problem, Repair, Rule, Value, algebra, counting, dtypes

from .padding import amounts
from .sizes import size_of


class WrapPad(Rule):
    """A Pad wraps around, and tract has no such mode.

    All versions of tract need this.

        before: y = Pad<mode = "wrap">(x, {1, 1})
        after:  y = Concat(x[-1:], x, x[:1])

    Safety: safe, also where the padding is longer than the axis.
    """

    name = "wrap-pad"
    target = "tract"
    operators = ("Pad",)
    faults = (None,)
    cures = ("Unsupported mode wrap",)

    def match(self, node: Node, context: Context) -> Problem | None:
        found, shape = amounts(node), node.inputs[0].fact.shape or ()
        if node.attr("mode") != "wrap" or not found or min(node.integers("pads") or [0]) < 0:
            return None

        def wrap(edit: Edit) -> None:
            value = node.inputs[0]
            for axis, before, after in found:
                head = [_edge(edit, value, axis, shape[axis], -before)] if before else []
                tail = [_edge(edit, value, axis, shape[axis], after)] if after else []
                value = edit.add("Concat", *head, value, *tail, axis=axis) if head or tail else value
            edit.replace(node, value)

        return Problem("its mode is 'wrap'", Repair("join the ends on with Concat", wrap))


def _edge(edit: Edit, value: Value, axis: int, size: Dim, count: int) -> Value:
    """The first `count` elements of the endless repetition, or for a negative count the last."""
    if algebra.at_least(size, abs(count)):
        return edit.slice(value, axis, count) if count < 0 else edit.slice(value, axis, 0, count)
    # tract's Mod takes the sign of the dividend, so the places are counted from the near end.
    steps = edit.constant(counting(abs(count))[:: -1 if count < 0 else 1], dtypes.INT32)
    places = edit.add("Mod", steps, edit.cast(size_of(edit, value, axis), dtypes.INT32))
    return edit.add(
        "Gather", value, edit.add("Sub", edit.constant(-1, dtypes.INT32), places) if count < 0 else places, axis=axis
    )

from __future__ import annotations

from functools import partial

from fixer.plugin import OVERRIDABLE, Context, Edit, Node, Problem, Repair, Rule, algebra, dtypes

from .sizes import Sizes


class DynamicPad(Rule):
    """The amounts of a Pad depend on a dynamic size, and tract takes only constants.

    One element is padded on each side, and a Gather repeats it. All versions of tract need this.

        before: y = Pad(x[9], {n, n})
        after:  y = Gather(Pad(x, {1, 1}), Clip(Range(0, 9 + 2 * n, 1) - n + 1, 0, 10))

    Safety: safe, also where an amount turns out negative.
    """

    name = "dynamic-pad"
    target = "tract"
    order = 35
    operators = ("Pad",)
    faults = (None,)
    cures = ("Undetermined symbol in expression",)

    def match(self, node: Node, context: Context) -> Problem | None:
        pads, shape = node.input("pads"), node.outputs[0].fact.shape
        if pads is None or pads.fact.value is None or pads.fact.numbers is not None or pads.fact.marks & OVERRIDABLE:
            return None
        if shape is None or node.input("axes") or node.attr("mode") not in ("constant", "edge"):
            return None
        if not all(map(Sizes(node).has, pads.fact.value)):
            return None
        return Problem("its amounts depend on a dynamic size", Repair("pad by 1, and gather", partial(_gather, node=node)))


def _gather(edit: Edit, node: Node) -> None:
    sizes, shape, amounts = Sizes(node), node.inputs[0].fact.shape or (), node.inputs[1].fact.value
    assert amounts is not None
    pairs = list(zip(amounts.tolist(), amounts.tolist()[len(shape) :]))
    is_dynamic = [not all(isinstance(amount, int) for amount in pair) for pair in pairs]
    fixed = [1 if dynamic else pair[side] for side in (0, 1) for pair, dynamic in zip(pairs, is_dynamic)]
    value = edit.add("Pad", node.inputs[0], edit.constant(fixed), *node.inputs[2:], mode=node.attr("mode"))
    for axis, (before, after) in enumerate(pairs):
        if is_dynamic[axis]:
            count = sizes.tensor(edit, [algebra.total([before, shape[axis], after])], ())
            places = edit.cast(edit.add("Range", edit.constant(0), count, edit.constant(1)), dtypes.INT32)
            shift, last = (
                edit.cast(sizes.tensor(edit, [dim], ()), dtypes.INT32)
                for dim in (algebra.sub(before, 1), algebra.add(shape[axis], 1))
            )
            places, zero = edit.add("Sub", places, shift), edit.constant(0, dtypes.INT32)
            places = edit.add("Where", edit.add("Less", places, zero), zero, places)
            value = edit.add("Gather", value, edit.add("Where", edit.add("Less", last, places), last, places), axis=axis)
    edit.replace(node, value)

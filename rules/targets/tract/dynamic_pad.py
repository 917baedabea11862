from __future__ import annotations

import math
from functools import partial

from fixer.plugin import OVERRIDABLE, Context, Edit, Node, Phase, Problem, Repair, Rule, algebra

from .sizes import END, SizeBuilder


class DynamicPad(Rule):
    """The amounts of a Pad depend on a dynamic size, and tract takes only constants.

    The filling is expanded and joined on. Where an amount may turn out negative, more is joined on, and a constant
    number is cut off again. All versions of tract need this.

        before: y = Pad(x[9], {0, n})
        after:  y = Concat(x, Expand(0, {n}))

    Safety: safe.
    """

    name = "dynamic-pad"
    target = "tract"
    is_workaround = True
    order = Phase.OPERANDS
    operators = ("Pad",)
    faults = (None,)
    cures = ("Undetermined symbol in expression",)

    def match(self, node: Node, context: Context) -> Problem | None:
        pads, data = node.input("pads"), node.inputs[0].fact
        if pads is None or pads.fact.value is None or pads.fact.numbers is not None or pads.fact.marks & OVERRIDABLE:
            return None
        if not data.dtype or data.shape is None or node.input("axes") or node.attr("mode") != "constant":
            return None
        amounts, sizes = pads.fact.value.tolist(), SizeBuilder(node)
        if not all(sizes.has(amount) and algebra.lower_bound(amount) > -math.inf for amount in amounts):
            return None
        repair = Repair("join the filling on with Concat", partial(_join, node=node, amounts=amounts))
        return Problem("its amounts depend on a dynamic size", repair)


def _join(edit: Edit, node: Node, amounts: list[algebra.Dim]) -> None:
    value, sizes, rank = node.inputs[0], SizeBuilder(node), len(amounts) // 2
    fill = node.input(2) or edit.constant(0, value.fact.dtype)
    for axis, pair in enumerate(zip(amounts, amounts[rank:])):
        if pair == (0, 0):
            continue
        shape, surplus = edit.add("Shape", value), [max(0, -int(algebra.lower_bound(amount))) for amount in pair]
        front = [edit.slice(shape, 0, 0, axis)] if axis else []
        back = [edit.slice(shape, 0, axis + 1)] if axis + 1 < rank else []
        before, after = (
            [edit.add("Expand", fill, edit.add("Concat", *front, sizes.tensor(edit, [size]), *back, axis=0))]
            if size != 0
            else []
            for size in map(algebra.add, pair, surplus)
        )
        value = edit.add("Concat", *before, value, *after, axis=axis)
        if any(surplus):
            value = edit.slice(value, axis, surplus[0], -surplus[1] or END)
    edit.replace(node, value)

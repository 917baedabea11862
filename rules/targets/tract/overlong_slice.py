from __future__ import annotations

from fixer.plugin import OVERRIDABLE, Context, Node, Phase, Problem, Repair, Rule, algebra, dtypes

from .sizes import END, FAR


class OverlongSlice(Rule):
    """A Slice ends past its axis, and tract cuts an end to size only where both are numbers.

    The end becomes the one that tract knows as open. All versions of tract need this.

        before: y = Slice(x[n], starts = {1}, ends = {1000000000})
        after:  y = Slice(x, starts = {1}, ends = {9223372036854775807})

    Safety: safe for axes of fewer than a billion elements.
    """

    name = "overlong-slice"
    target = "tract"
    is_workaround = True
    order = Phase.GENERAL
    operators = ("Slice",)
    faults = (None,)
    cures = ("Invalid range",)

    def match(self, node: Node, context: Context) -> Problem | None:
        shape, operand = node.inputs[0].fact.shape, node.input("ends")
        if shape is None or operand is None or operand.fact.value is None or operand.fact.marks & OVERRIDABLE:
            return None
        ends = operand.fact.value.tolist()
        axes = node.integers("axes") if node.input("axes") else range(len(ends))
        if axes is None or None in ends or not all(-len(shape) <= axis < len(shape) for axis in axes):
            return None
        top = END if operand.fact.dtype == dtypes.INT64 else (1 << 31) - 1
        opened = [top if _is_past(end, shape[axis]) else end for end, axis in zip(ends, axes)]
        if opened == ends or not all(isinstance(end, int) for end in opened):
            return None
        repair = Repair(
            "leave the end open", lambda edit: edit.set_input(node, 2, edit.constant(opened, operand.fact.dtype))
        )
        return Problem(f"its ends {ends} reach past the axis, and tract does not cut them", repair)


def _is_past(end: algebra.Dim, size: algebra.Dim) -> bool:
    if isinstance(end, int):
        return not isinstance(size, int) and end >= FAR and end not in (END, (1 << 31) - 1)
    return end != size and algebra.at_least(end, size)

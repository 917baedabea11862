from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule

from .sizes import END, FAR, SizeBuilder, can_reverse, reversed_along, spaced


class SteppedSlice(Rule):
    """A Slice of a dynamic axis has a step, which tract does not take.

    It becomes a Gather of a Range. All versions of tract need this.

        before: y = Slice(x[n], starts = {-1}, ends = {-end}, steps = {-1})
        after:  y = Gather(x, Sub(-1, Range(0, n, 1)))

    Safety: safe for axes of fewer than a billion elements.
    """

    name = "stepped-slice"
    target = "tract"
    is_workaround = True
    operators = ("Slice",)
    faults = (None,)
    cures = ("Streaming dimensions with strides are not supported",)

    def match(self, node: Node, context: Context) -> Problem | None:
        shape, starts, ends = node.inputs[0].fact.shape, node.integers("starts"), node.integers("ends")
        if shape is None or starts is None or ends is None or node.opset < 10:
            return None
        axes = node.integers("axes") if node.input("axes") else list(range(len(starts)))
        steps = node.integers("steps") if node.input("steps") else [1] * len(starts)
        for place, (axis, start, end, step) in enumerate(zip(axes or (), starts, ends, steps or ())):
            size = shape[axis]
            if isinstance(size, int):
                continue
            is_flip = step == -1 and (start == -1 or start >= FAR) and end <= -FAR
            if is_flip and can_reverse(node, size) and steps:
                flip = partial(_flip, node=node, place=place, axis=axis % len(shape), bounds=(starts, ends, steps))
                return Problem("it reverses a dynamic axis", Repair("gather the places backwards", flip))
            count = (node.outputs[0].fact.shape or shape)[axis]
            if step > 1 and start >= 0 and len(starts) == 1 and node.opset >= 11 and SizeBuilder(node).has(count):
                stride = partial(_stride, node=node, axis=axis, start=start, step=step)
                return Problem("it steps over a dynamic axis", Repair("gather the places", stride))
        return None


def _flip(edit: Edit, node: Node, place: int, axis: int, bounds: tuple[list[int], ...]) -> None:
    flipped = reversed_along(edit, node.inputs[0], axis, (node.inputs[0].fact.shape or ())[axis])
    if len(bounds[0]) == 1:
        edit.replace(node, flipped)
        return
    edit.set_input(node, 0, flipped)
    for name, old, whole in zip(("starts", "ends", "steps"), bounds, (0, END, 1)):
        edit.set_operand(node, name, [*old[:place], whole, *old[place + 1 :]])


def _stride(edit: Edit, node: Node, axis: int, start: int, step: int) -> None:
    count = SizeBuilder(node).tensor(edit, [(node.outputs[0].fact.shape or ())[axis]], ())
    edit.replace(node, spaced(edit, node.inputs[0], axis, count, start, step))

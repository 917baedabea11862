from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Condition, Context, Edit, Node, Problem, Repair, Rule


class TracedTopK(Rule):
    """A TopK holds the count of the traced example, and its axis may be shorter.

    Detectors write `min(k, candidates)`, and tracing keeps the number. It is a note, as the model is right on longer
    axes. A count that the readers or the declarations rely on is left alone.

        before: y = TopK(x[N, A], {6})
        after:  y = TopK(x, Min({6}, A))

    Safety: unsafe. A short axis now gives fewer results, where it gave an error.
    """

    name = "traced-top-k"
    operators = ("TopK",)
    faults = (None,)
    cures = ("should not be greater than specified axis dim value",)

    def match(self, node: Node, context: Context) -> Problem | None:
        shape, axis, given = node.inputs[0].fact.shape, node.attr("axis"), node.input(1)
        count = int(given.constant.item()) if given and given.constant is not None else 0
        if not shape or count < 2 or not node.conditions or isinstance(shape[axis], int):
            return None
        shorter = [count - 1 if place == axis % len(shape) else size for place, size in enumerate(shape)]
        outputs = [value for value in node.outputs if value]
        now = context.trial({value: value.fact for value in outputs})
        if context.trial({value: value.fact.with_shape(shorter) for value in outputs}) > now:
            return None
        repair = Repair(
            f"take at most {count}",
            partial(_bound, node, axis % len(shape)),
            "a short axis gives fewer results",
            (Condition(">=", shape[axis], count),),
            partial(_best, axis, bool(node.attr("largest", 1))),
        )
        return Problem(
            f"it takes {count} elements of an axis of {shape[axis]}, which may be shorter", repair, note=True
        )


def _bound(node: Node, axis: int, edit: Edit) -> None:
    size = edit.add("Gather", edit.add("Shape", node.inputs[0]), [axis])
    # Min takes integers only from opset 12 on.
    edit.set_input(node, 1, edit.add("Where", edit.add("Less", size, node.inputs[1]), size, node.inputs[1]))


def _best(axis: int, largest: bool, data: Array, count: Array) -> tuple[Array, Array]:
    order = np.argsort(-data.astype(float) if largest else data, axis, kind="stable")
    places = order.take(range(min(count.item(), data.shape[axis])), axis)
    return np.take_along_axis(data, places, axis), places

from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule

from ..axes import without_axes
from .layout import body_of, is_declared_as_chunk, items, steps


class ScanStepAxis(Rule):
    """The body of a Scan returns chunks of 1, as if they were concatenated. Scan stacks them on a new axis.

    It fires where a reader breaks on the extra axis, or where the body also takes its items as chunks and the
    declarations show no extra axis.

        before: body => (float[1, 3] each), stacked to [5, 1, 3] and read as [5, 3]
        after:  body => (Squeeze(each, {0}))

    Safety: safe. The elements stay as they are.
    """

    name = "scan-step-axis"
    order = Phase.WIDENING
    operators = ("Scan",)
    faults = (None,)
    cures = ("does not match input rank",)

    def match(self, node: Node, context: Context) -> Problem | None:
        body = body_of(node)
        if body is None or len(body.outputs) != len(node.outputs):
            return None
        chunked = any(is_declared_as_chunk(item) for item, _ in items(node, body))
        chunked |= any(inner.made_by == "scan-item-axis" for inner in body)
        for index, written in steps(node):
            step, stacked = body.outputs[index].value.fact, node.outputs[index]
            if (
                not step.shape
                or not stacked
                or not -len(step.shape) <= written < len(step.shape)
                or step.shape[written] != 1
            ):
                continue
            axis = written % len(step.shape)
            wanted = without_axes(stacked.fact, [axis + (written >= 0)])
            now, then = context.trial({stacked: stacked.fact}), context.trial({stacked: wanted})
            if then.faults < now.faults or (chunked and then < now):
                message = f"{stacked.name!r} is stacked to {stacked.fact}, and the model expects {wanted}"
                squeeze = partial(_squeeze, node, index, axis)
                return Problem(message, Repair("squeeze each step's output", squeeze, meaning=Meaning.SAME_ELEMENTS))
        return None


def _squeeze(node: Node, index: int, axis: int, edit: Edit) -> None:
    edit.touch(node)
    edit.change_result(node.bodies[0], index, lambda value: edit.squeeze(value, [axis]))

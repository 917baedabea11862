from __future__ import annotations

import numpy as np

from fixer.plugin import Array, Condition, Context, Node, Phase, Problem, Repair, Rule


class PreluSlope(Rule):
    """PRelu has one slope for each channel, in a vector, which broadcasting aligns with the last axis.

    A slope that also matches the last axis is left alone: the spec says what it means.

        before: y = PRelu(x[N, 3, 4, 4], slope[3])
        after:  y = PRelu(x, slope[3, 1, 1])

    Safety: safe. The last axis has another size, or a dynamic one that no other node ties to the slope's.
    """

    name = "prelu-slope"
    order = Phase.OPERANDS
    operators = ("PRelu",)
    faults = ("shape", None)
    cures = ("Attempting to broadcast an axis by a dimension other than 1",)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, slope = node.inputs[0].fact, node.inputs[1].fact
        shape = data.shape or ()
        if node.opset < 7 or len(shape) < 3 or slope.shape != shape[1:2] or shape[1] in (1, shape[-1]):
            return None
        if not isinstance(shape[1], int):
            return None
        if not isinstance(shape[-1], int) and _is_pinned_to_slope(node, context):
            return None
        # Where a dynamic last axis happens to fit, the original computes something else.
        never = () if isinstance(shape[-1], int) else (Condition("==", shape[-1], 0),)
        axes = range(1, len(shape) - 1)
        repair = Repair(
            "align it with the channels",
            lambda edit: edit.unsqueeze_input(node, 1, axes),
            same_results_if=never,
            meaning=_by_channel,
        )
        return Problem(f"the slope is {slope}, which fits the channels of {data} and not its last axis", repair)


def _by_channel(data: Array, slope: Array) -> Array:
    return np.where(data < 0, (data.swapaxes(1, -1) * slope).swapaxes(1, -1), data)


def _is_pinned_to_slope(node: Node, context: Context) -> bool:
    output, shape = node.outputs[0], node.inputs[0].fact.shape or ()
    if any(condition.pin == (shape[-1], shape[1]) for condition in context.conditions):
        return True
    same, other = (
        context.trial({output: output.fact.with_shape((*shape[:-1], size))}) for size in (shape[1], shape[1] + 1)
    )
    return (same.faults, same.outputs) < (other.faults, other.outputs)

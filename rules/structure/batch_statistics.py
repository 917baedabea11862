from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Builder, Context, Node, Phase, Problem, Repair, Rule, Value, dtypes, replacing

from ..formulas import along, layer_norm


class BatchStatistics(Rule):
    """A BatchNormalization has no mean and no variance, as the layer tracked none. It then uses the batch's own.

        before: y = BatchNormalization(x, scale, bias, "", "")
        after:  y = (x - ReduceMean(x)) / Sqrt(variance + epsilon) * scale + bias

    Safety: safe. That is what torch computes with `track_running_stats=False`.
    """

    name = "batch-statistics"
    order = Phase.FORM
    operators = ("BatchNormalization",)
    faults = ("form",)

    def match(self, node: Node, context: Context) -> Problem | None:
        has_operands = all(map(node.input, range(3))) and not any(map(node.input, (3, 4)))
        if not has_operands or any(node.outputs[1:]) or (node.inputs[0].fact.rank or 0) < 2:
            return None
        if any(value.fact.dtype not in dtypes.FLOATS for value in node.inputs[:3]):
            return None
        meaning = partial(_normalized, node.attr("epsilon"))
        repair = Repair("compute them over the batch", replacing(node, partial(_written, node)), meaning=meaning)
        return Problem("it has no mean and no variance", repair)


def _written(node: Node, op: Builder) -> Value:
    x, rank = node.inputs[0], op.rank(node.inputs[0])
    scale, bias = (along(op, value, 1, rank) for value in node.inputs[1:3])
    return layer_norm(op, x, [0, *range(2, rank)], node.attr("epsilon"), scale, bias)[0]


def _normalized(epsilon: float, x: Array, scale: Array, bias: Array, *_: None) -> Array:
    last = np.moveaxis(x.astype(np.float64), 1, -1)
    rows = last.reshape(-1, last.shape[-1])
    return np.asarray(np.moveaxis((last - rows.mean(0)) / np.sqrt(rows.var(0) + epsilon) * scale + bias, -1, 1))

from __future__ import annotations

from functools import partial

from fixer.plugin import Builder, Context, Node, Phase, Problem, Repair, Rule, Value, replacing

from ...size_writer import SizeWriter


class RepeatedAxis(Rule):
    """An Expand or a Tile repeats an axis of size 1 a dynamic number of times.

    tract moves later nodes in front of such a node, or folds them, and gets their shapes wrong. It leaves a Gather of
    the first element alone. Masks and learnt queries have this. All versions of tract need it.

        before: y = Expand(x[1, 8], {batch, 8})
        after:  y = Gather(x, Min(Range(0, batch, 1), 0))

    Safety: safe.
    """

    name = "repeated-axis"
    target = "tract"
    is_workaround = True
    is_sweeping = True
    order = Phase.SEARCH
    operators = ("Expand", "Tile")
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        before, after = node.inputs[0].fact.shape, node.outputs[0].fact.shape
        if before is None or after is None or node.opset < 12 or node.inputs[0].fact.size == 1:
            return None
        padded = (1,) * (len(after) - len(before)) + before
        axes = [axis for axis, (old, new) in enumerate(zip(padded, after)) if old != new]
        is_plain = all(padded[axis] == 1 and SizeWriter.around(node).has(after[axis]) for axis in axes)
        if not is_plain or all(isinstance(after[axis], int) for axis in axes):
            return None
        repair = Repair("gather the first element that often", replacing(node, partial(_gathered, node, axes)))
        return Problem("it repeats an axis a dynamic number of times, which tract's optimizer loses", repair)


def _gathered(node: Node, axes: list[int], op: Builder) -> Value:
    shape, sizes = op.shape(node.outputs[0]), SizeWriter.around(node)
    x = op.unsqueeze(node.inputs[0], range(len(shape) - op.rank(node.inputs[0])))
    for axis in axes:
        count = shape[axis]
        zeros = [0] * count if isinstance(count, int) else op.Min(op.arange(sizes.size(op, count)), 0)
        x = op.Gather(x, zeros, axis=axis)
    return x

from __future__ import annotations

from functools import partial

from fixer.plugin import (
    Builder,
    Context,
    Evidence,
    Node,
    Phase,
    Problem,
    Repair,
    Rule,
    Value,
    algebra,
    attribute_values,
    replacing,
)


class SequenceAxis(Rule):
    """A convolution or a pooling reads a sequence of batches, as CNTK writes it: an axis more than its window has.

    The leading axes are merged before it and parted behind it, if that suits its weight, its readers and the declared
    outputs, and no other place for the window does.

        before: y = Conv(x[Sequence, 1, 3, 6, 6], w[4, 3, 3, 3])
        after:  y = Unsqueeze(Conv(Squeeze(x, {1}), w), {1})

    Safety: safe.
    """

    name = "sequence-axis"
    order = Phase.SEARCH
    faults = ("rank",)

    def match(self, node: Node, context: Context) -> Problem | None:
        spatial, data = attribute_values.spatial_rank(node), node.inputs[0]
        shape = data.fact.shape
        if not spatial or shape is None or len(shape) <= spatial + 2 or node.fault is None or node.fault.operand:
            return None
        leading = shape[: -spatial - 1]
        merged = context.trial({data: data.fact.with_shape([algebra.product(leading), *shape[len(leading) :]])}, node)
        if node in merged.faulty or (result := merged.results[0].shape) is None:
            return None
        output = node.outputs[0]
        parted = context.trial({output: data.fact.with_shape([*leading, *result[1:]])})
        if parted.outputs or not (all(dim == 1 for dim in leading[1:]) or _has_no_other_place(node, parted, context)):
            return None
        repair = Repair("merge the leading axes", replacing(node, partial(_on_merged_axes, node, len(leading))))
        return Problem(node.fault.message, repair)


def _has_no_other_place(node: Node, parted: Evidence, context: Context) -> bool:
    """The window might also follow the second axis, as it does in any other model, and leave the last axes alone."""
    data, rank = node.inputs[0], (attribute_values.spatial_rank(node) or 0) + 2
    shape = data.fact.shape or ()
    at_the_front = context.trial({data: data.fact.with_shape(shape[:rank])}, node)
    if node in at_the_front.faulty or (result := at_the_front.results[0].shape) is None:
        return True
    return parted < context.trial({node.outputs[0]: data.fact.with_shape([*result, *shape[rank:]])})


def _on_merged_axes(node: Node, count: int, op: Builder) -> list[Value]:
    data, others = node.inputs[0], [node.input(index) for index in range(1, len(node.inputs))]
    if all(dim == 1 for dim in op.shape(data)[1:count]):
        results = op.copy(node, [op.squeeze(data, range(1, count)), *others])
        return [each and op.unsqueeze(each, range(1, count)) for each in results]
    sizes = op.sizes(data)
    results = op.copy(node, [op.reshape(data, [op.product(sizes[:count]), *sizes[count:]]), *others])
    return [each and op.reshape(each, [*sizes[:count], *op.sizes(each)[1:]]) for each in results]

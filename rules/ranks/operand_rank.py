from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, contracts


class OperandRank(Rule):
    """An operand is a scalar where a vector belongs, a vector where a scalar does, or has extra axes of size 1.

    One table lists the ranks of all such operands. A bend that the checker and the targets take is left alone.
    Several different values for a scalar are refused.

        before: values, indices = TopK(x, int64 {3})
        after:  values, indices = TopK(x, int64[1] {3})

    Safety: safe. The elements stay as they are.
    """

    name = "operand-rank"
    order = Phase.OPERANDS
    faults = ("operand", "type")
    cures = (
        "K input must be a one-dimensional tensor of size 1",
        "must be a scalar",
        "must be scalars",
        "A shape tensor must be a vector tensor",
    )

    def match(self, node: Node, context: Context) -> Problem | None:
        bends = mendable_bends(node)
        if not bends or (
            all(forgiven for _, _, forgiven in contracts.bends(node)) and node.fault and node.fault.kind == "type"
        ):
            return None
        return conformed(node, bends)


def conformed(node: Node, bends: list[tuple[int, contracts.Operand]]) -> Problem:
    def conform(edit: Edit) -> None:
        for index, operand in bends:
            _conform(edit, node, index, operand)

    return Problem(contracts.operand_fault(node, *bends[0]).message, Repair("give it that rank", conform))


def mendable_bends(node: Node) -> list[tuple[int, contracts.Operand]]:
    return [(index, operand) for index, operand, _ in contracts.bends(node) if _can_conform(node, index, operand)]


def _can_conform(node: Node, index: int, operand: contracts.Operand) -> bool:
    value = node.inputs[index]
    long = [dim for dim in value.fact.shape or () if dim != 1]
    if operand.rank and not operand.single:
        return len(long) <= 1
    if value.constant is not None:
        return len(np.unique(value.constant)) == 1
    return not any(isinstance(dim, int) for dim in long)


def _conform(edit: Edit, node: Node, index: int, operand: contracts.Operand) -> None:
    value = node.inputs[index]
    shape = value.fact.shape or ()
    if value.constant is not None and value.constant.size > 1 and (operand.single or not operand.rank):
        edit.set_constant(node, index, value.constant.ravel()[:1].reshape((1,) * operand.rank))
    elif not shape:
        edit.unsqueeze_input(node, index, [0])
    else:
        kept = next((axis for axis, dim in enumerate(shape) if dim != 1), 0) if operand.rank else None
        edit.squeeze_input(node, index, [axis for axis in range(len(shape)) if axis != kept])

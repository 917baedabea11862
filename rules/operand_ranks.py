"""Gives an operand the rank that its operator states."""

from __future__ import annotations

import numpy as np

from fixer.plugin import Edit, Node, Problem, Repair, contracts


def conformed(node: Node, operands: list[tuple[int, contracts.Operand]]) -> Problem:
    def conform(edit: Edit) -> None:
        for index, operand in operands:
            _conform(edit, node, index, operand)

    return Problem(contracts.operand_fault(node, *operands[0]).message, Repair("give it that rank", conform))


def mendable_operands(node: Node) -> list[tuple[int, contracts.Operand]]:
    return [
        (index, operand) for index, operand, _ in contracts.rank_mismatches(node) if _can_conform(node, index, operand)
    ]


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

"""Gives a Squeeze its axes, where only one choice fits what follows."""

from __future__ import annotations

from collections.abc import Callable

from fixer.plugin import Condition, Context, Dim, Edit, Node, Problem, Repair, algebra

from .axes import unit_axes, without_axes


def named_axes(node: Node, context: Context, is_meant: Callable[[Dim], bool]) -> Problem | None:
    """`is_meant` admits the dynamic sizes that must stay."""
    data, output = node.inputs[0].fact, node.outputs[0]
    if node.input(1) or node.attr("axes") is not None or data.shape is None or output.fact.shape is not None:
        return None
    units = unit_axes(data)
    dynamic = [
        axis for axis, dim in enumerate(data.shape) if dim != 1 and not algebra.at_least(dim, 2) and is_meant(dim)
    ]
    kept = context.trial({output: without_axes(data, units)})
    dropped = [context.trial({output: without_axes(data, [*units, axis])}) for axis in dynamic]
    # The declarations of inner values bind nobody.
    if (
        not dropped
        or any(other < kept for other in dropped)
        or all((o.faults, o.outputs) == (kept.faults, kept.outputs) for o in dropped)
    ):
        return None

    def list_axes(edit: Edit) -> None:
        if units:
            edit.set_operand(node, "axes", units)
        else:
            edit.replace(node, node.inputs[0])

    sizes = tuple(Condition(">=", data.shape[axis], 2) for axis in dynamic)
    message = f"it has no axes, so it also drops {data.shape[dynamic[0]]} of {data} when that is 1"
    return Problem(message, Repair(f"squeeze only the axes {units}", list_axes, same_results_if=sizes))

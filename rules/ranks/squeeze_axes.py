from __future__ import annotations

from typing import ClassVar

from fixer.plugin import Condition, Context, Dim, Edit, Node, Problem, Repair, Rule, algebra

from ..axes import unit_axes, without_axes


class SqueezeAxes(Rule):
    """A Squeeze without axes also drops a dynamic axis when its size is 1, and what follows needs that axis.

        before: y = Squeeze(x[batch, 1, 3])
        after:  y = Squeeze(x, {1})

    Safety: safe. The results change only at the size where the model broke its readers or its declared rank.
    """

    name = "squeeze-axes"
    operators = ("Squeeze",)
    faults = (None,)
    cures: ClassVar[tuple[str, ...]] = ("does not match input rank",)

    def is_meant(self, dim: Dim) -> bool:
        return algebra.on_inputs(dim)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, output = node.inputs[0].fact, node.outputs[0]
        if node.input(1) or node.attr("axes") is not None or data.shape is None or output.fact.shape is not None:
            return None
        units = unit_axes(data)
        dynamic = [
            axis
            for axis, dim in enumerate(data.shape)
            if dim != 1 and not algebra.at_least(dim, 2) and self.is_meant(dim)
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

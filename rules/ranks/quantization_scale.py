from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule

from ..axes import unit_axes


class QuantizationScale(Rule):
    """A quantization scale or zero point is stored in the shape in which it broadcasts.

    One for the tensor becomes a scalar. One for each channel becomes a vector, and `axis` is set to where the
    channel stood.

        before: y = DequantizeLinear(w[8, 3, 2, 2], scale[8, 1, 1, 1])
        after:  y = DequantizeLinear<axis = 0>(w, scale[8])

    Safety: safe.
    """

    name = "quantization-scale"
    order = Phase.SPECIFIC
    operators = ("QuantizeLinear", "DequantizeLinear")
    faults = ("operand",)
    cures = ("x_scale must be a scalar or 1D tensor or size 1", "scale must be 1D tensor with size")

    def match(self, node: Node, context: Context) -> Problem | None:
        assert node.fault is not None
        facts = {index: node.inputs[index].fact for index in (1, 2) if node.input(index)}
        # Counted from the last axis, as broadcasting does.
        channels = {
            axis - len(f.shape)
            for f in facts.values()
            if f.shape and f.shape[1:]
            for axis, dim in enumerate(f.shape)
            if dim != 1
        }
        rank = node.inputs[0].fact.rank
        if len(channels) > 1 or (channels and rank is not None and -min(channels) > rank):
            return Problem(
                f"{node.fault.message}, and it varies along more than one axis of the data", advice="use block_size"
            )
        per_tensor = all(fact.size == 1 for fact in facts.values())

        def flatten(edit: Edit) -> None:
            for index, fact in facts.items():
                if fact.rank and (per_tensor or fact.rank > 1):
                    edit.squeeze_input(node, index, unit_axes(fact))
            if channels:
                edit.set_attr(node, "axis", min(channels) + (rank or 0))

        summary = "store it as a scalar" if per_tensor else "flatten it, and set axis to where the channel stood"
        return Problem(node.fault.message, Repair(summary, flatten))

from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Context, Edit, Node, Phase, Problem, Repair, Rule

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
    cures = ("scale must be 1D tensor with size",)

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
        meaning = _dequantized if node.op == "DequantizeLinear" else _quantized
        return Problem(node.fault.message, Repair(summary, flatten, meaning=partial(meaning, node.attr("axis", 1))))


def _broadcast(data: Array, parameter: Array, axis: int) -> Array:
    """A plain vector runs along `axis`, and any other shape broadcasts as it is."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(-1, *[1] * (data.ndim - 1 - axis % data.ndim)) if parameter.ndim == 1 else parameter


def _dequantized(axis: int, data: Array, scale: Array, zero: Array | None = None) -> Array:
    offset = 0 if zero is None else _broadcast(data, zero, axis).astype(float)
    return np.asarray((data.astype(float) - offset) * _broadcast(data, scale, axis), scale.dtype)


def _quantized(axis: int, data: Array, scale: Array, zero: Array | None = None) -> Array:
    zero = np.zeros((), np.uint8) if zero is None else zero
    levels = np.rint(data / _broadcast(data, scale, axis)) + _broadcast(data, zero, axis)
    return np.asarray(levels.clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max), zero.dtype)

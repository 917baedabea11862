"""Quantized arithmetic in floats, for the lowerings of quantized operators."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fixer.plugin import Array, Builder, Node, Pattern, Value, dtypes, require

from .formulas import along

RANGES = {"uint8": (0, 255), "int8": (-128, 127), "uint16": (0, 65535), "int16": (-32768, 32767)}
RANGES |= {"uint4": (0, 15), "int4": (-8, 7), "uint2": (0, 3), "int2": (-2, 1)}
_MOVING = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "MaxPool")
_CLIPPED = Pattern("Cast", Pattern("Clip", "any", "low", "high"))
# Sums of this many products of two 9-bit numbers stay below 2**24, up to which float32 counts exactly.
EXACT_TERMS = 256


def as_floats(op: Builder, value: Value) -> Value:
    """The integers as float32. What made them from floats is looked through, as a target may lack their type."""
    node = value.producer
    if node is not None and node.is_op("QuantizeLinear") and not node.fault and dtypes.name(op.dtype(value)) in RANGES:
        return quantized_levels(op, node)
    if node is not None and node.is_op("DynamicQuantizeLinear") and not node.fault:
        return dynamic_levels(op, node.inputs[0])[node.outputs.index(value)]
    if node is not None and node.is_op(*_MOVING) and value is node.outputs[0] and not node.fault:
        return op.copy(node, [as_floats(op, node.inputs[0]), *node.inputs[1:]])[0]
    if node is not None and node.made_by and _CLIPPED.match(value) and node.inputs[0].fact.dtype == dtypes.FLOAT:
        return node.inputs[0]
    if value.stored_tensor is not None:
        return op.constant(op.array(value).astype(np.float32))
    return op.cast(value, dtypes.FLOAT)


def spread(op: Builder, node: Node, parameter: Value) -> Value:
    """A scale or zero point of QuantizeLinear or DequantizeLinear, shaped to broadcast over the data."""
    x, axis, block = node.inputs[0], node.attr("axis", 1), node.attr("block_size", 0)
    if parameter.fact.size == 1:
        return op.reshape(parameter, [])
    if block:
        return op.Gather(parameter, op.Div(op.arange(op.size(x, axis)), block), axis=axis)
    return along(op, parameter, axis, op.rank(x))


def levels(op: Builder, quotient: Value, zero: Value | None, dtype: int) -> Value:
    """The whole numbers that a quantizer gives, still as floats."""
    require(dtypes.name(dtype) in RANGES, f"{dtypes.name(dtype)} is no integer type")
    rounded = op.Round(quotient)
    return op.Clip(op.Add(rounded, zero) if zero else rounded, *RANGES[dtypes.name(dtype)])


def quantized_levels(op: Builder, node: Node) -> Value:
    x, scale, zero = node.inputs[0], node.inputs[1], node.input(2)
    quotient = op.Div(op.cast(x, dtypes.FLOAT), spread(op, node, op.cast(scale, dtypes.FLOAT)))
    return levels(op, quotient, zero and spread(op, node, as_floats(op, zero)), op.dtype(node.outputs[0]))


def dynamic_levels(op: Builder, x: Value) -> tuple[Value, Value, Value]:
    """The levels, the scale and the zero point of DynamicQuantizeLinear, all as floats."""
    axes = range(op.rank(x))
    low, high = op.Min(op.reduce("Min", x, axes, keep=False), 0), op.Max(op.reduce("Max", x, axes, keep=False), 0)
    width = op.Sub(high, low)
    # An input of zeros has the scale 1. Some compilers crash on a Where of scalars.
    scale = op.Add(op.Div(width, 255), op.Sub(1, op.Min(op.Ceil(width), 1)))
    zero = op.Clip(op.Round(op.Div(op.Neg(low), scale)), 0, 255)
    return levels(op, op.Div(x, scale), zero, dtypes.BY_NAME["uint8"]), scale, zero


def centred(op: Builder, value: Value, zero: Value | None, axis: int = -1) -> Value:
    """The integers less their zero point, as floats. A vector of zero points runs along `axis`."""
    floats = as_floats(op, value)
    if zero is None or (zero.constant is not None and not zero.constant.any()):
        return floats
    points = as_floats(op, zero)
    return op.Sub(
        floats, along(op, points, axis, op.rank(value)) if op.rank(zero) == 1 and zero.fact.size != 1 else points
    )


def dequantized(op: Builder, value: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    scale = op.cast(scale, dtypes.FLOAT)
    is_vector = op.rank(scale) == 1 and scale.fact.size != 1
    return op.Mul(centred(op, value, zero, axis), along(op, scale, axis, op.rank(value)) if is_vector else scale)


def requantized(op: Builder, real: Value, scale: Value, zero: Value | None, dtype: int) -> Value:
    return op.Cast(
        levels(op, op.Div(real, op.cast(scale, dtypes.FLOAT)), zero and as_floats(op, zero), dtype), to=dtype
    )


def exact_sum(op: Builder, terms: int, step: int, part: Callable[[int, int], Value]) -> Value:
    """The int32 sum of float results, each over so few terms that it is exact."""
    parts = (op.cast(part(start, min(start + step, terms)), dtypes.INT32) for start in range(0, terms or 1, step))
    return functools.reduce(op.Add, parts)


def unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, with the low bits first."""
    parts = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return np.asarray(parts.reshape(*packed.shape[:-1], -1))

"""The standard quantized and integer operators."""

from __future__ import annotations

import math

import numpy as np

from fixer.plugin import Builder, Form, Node, Phase, Value, dtypes, lowering, require, step_down

from .. import quantizing
from ..formulas import along
from ..quantizing import EXACT_TERMS, centred, dequantized, exact_sum, requantized, spread


@step_down("QuantizeLinear DequantizeLinear", 13)
def _one_scale(form: Form) -> None:
    require(form.node.inputs[1].fact.size == 1, "before opset 13 a tensor has one scale")
    form.attrs.pop("axis", None)


@step_down("QuantizeLinear", 21)
def _type_by_zero_point(form: Form) -> None:
    if (dtype := form.attrs.pop("output_dtype", 0)) and form.node.input(2) is None:
        shape = form.node.inputs[1].fact.static_shape
        require(shape is not None)
        form.inputs[2:] = [np.zeros(shape or (), dtypes.to_numpy(dtype))]


@step_down("DequantizeLinear", 23)
def _type_by_scale(form: Form) -> None:
    if form.attrs.get("output_dtype") == form.node.inputs[1].fact.dtype:
        del form.attrs["output_dtype"]


@lowering("DequantizeLinear", variants=("Cast", "floats"))
def dequantize_formula(op: Builder, node: Node, by: str) -> Value:
    """DequantizeLinear becomes Cast, Sub and Mul. Where the target lacks narrow integers, none is left.

    example: (uint8[n,4] x) => (y) <float s = {0.1}, uint8 z = {3}> { y = DequantizeLinear(x, s, z) }
    """
    x, scale, zero = node.inputs[0], node.inputs[1], node.input(2)

    def floats(value: Value) -> Value:
        return op.cast(value, dtypes.FLOAT) if by == "Cast" else quantizing.as_floats(op, value)

    levels = floats(x)
    if zero is not None and (zero.constant is None or zero.constant.any()):
        levels = op.Sub(levels, spread(op, node, floats(zero)))
    return op.cast(op.Mul(levels, spread(op, node, op.cast(scale, dtypes.FLOAT))), op.dtype(node.outputs[0]))


def _quantizer(node: Node) -> Node | None:
    source = node.inputs[0].producer
    return source if source and source.is_op("QuantizeLinear", "DynamicQuantizeLinear") else None


@lowering("DequantizeLinear", absorbs=_quantizer, order=Phase.SEARCH)
def rounding_in_floats(op: Builder, node: Node) -> Value:
    """A value that is quantized and at once dequantized is rounded in floats, for a target that lacks the first step.

    example: (float[n,4] x) => (y) <float s = {0.1}, uint8 z = {3}> { q = QuantizeLinear(x, s, z) y =
        DequantizeLinear(q, s, z) }
    """
    require(_quantizer(node) and node.inputs[1].fact.size == 1)
    return op.cast(dequantized(op, node.inputs[0], node.inputs[1], node.input(2)), op.dtype(node.outputs[0]))


@lowering("QuantizeLinear DynamicQuantizeLinear")
def quantize_formula(op: Builder, node: Node) -> list[Value]:
    """QuantizeLinear and DynamicQuantizeLinear become Div, Round, Add, Clip and Cast.

    example: (float[n,4] x) => (y) <float s = {0.1}, uint8 z = {3}> { y = QuantizeLinear(x, s, z) }
    """
    dtype = op.dtype(node.outputs[0])
    if node.op == "QuantizeLinear":
        return [op.Cast(quantizing.quantized_levels(op, node), to=dtype)]
    levels, scale, zero = quantizing.dynamic_levels(op, node.inputs[0])
    return [op.Cast(levels, to=dtype), scale, op.Cast(zero, to=dtype)]


@lowering("MatMulInteger")
def integer_product_in_floats(op: Builder, node: Node) -> Value:
    """MatMulInteger becomes float MatMuls, each over so few terms that it is exact.

    example: (uint8[n,4] a, uint8[4,2] w) => (y) <uint8 z = {3}> { y = MatMulInteger(a, w, z, z) }
    """
    left = centred(op, node.inputs[0], node.input(2), -2)
    right = centred(op, node.inputs[1], node.input(3))
    inner = -min(op.rank(right), 2)

    def part(start: int, end: int) -> Value:
        return op.MatMul(op.slice(left, -1, start, end), op.slice(right, inner, start, end))

    return exact_sum(op, op.static(right, inner), EXACT_TERMS, part)


@lowering("ConvInteger")
def integer_convolution_in_floats(op: Builder, node: Node) -> Value:
    """ConvInteger becomes float Convs, each over so few channels that it is exact.

    example: (uint8[n,2,4,4] x, uint8[3,2,2,2] w) => (y) <uint8 z = {3}> { y = ConvInteger(x, w, z) }
    """
    image, weight = centred(op, node.inputs[0], node.input(2)), centred(op, node.inputs[1], node.input(3), 0)
    channels, area = op.static(weight, 1), math.prod(op.static(weight, axis) for axis in range(2, op.rank(weight)))
    require(area <= EXACT_TERMS, "its kernel is too large for an exact sum in float32")
    attrs = {name: node.attr(name) for name in node.attrs}

    def part(start: int, end: int) -> Value:
        own = (np.arange(node.attr("group"))[:, None] * channels + np.arange(start, end)).ravel()
        source = image if end - start == channels else op.Gather(image, own, axis=1)
        return op.Conv(source, op.slice(weight, 1, start, end), outputs=None, **attrs)

    return exact_sum(op, channels, EXACT_TERMS // area, part)


@lowering("QLinearMatMul QLinearConv")
def quantized_in_floats(op: Builder, node: Node) -> Value:
    """QLinearMatMul and QLinearConv dequantize, compute in float32 and quantize. A result may round a step away.

    example: (uint8[n,4] a, uint8[4,2] w) => (y) <float s = {0.13}, uint8 z = {3}> { y = QLinearMatMul(a, s, z, w,
        s, z, s, z) }
    """
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = node.inputs[:8]
    if node.op == "QLinearMatMul":
        real = op.MatMul(dequantized(op, x, x_scale, x_zero, -2), dequantized(op, w, w_scale, w_zero))
    else:
        attrs, bias = {name: node.attr(name) for name in node.attrs}, node.input(8)
        sums = op.Conv(
            centred(op, x, x_zero), centred(op, w, w_zero, 0), bias and quantizing.as_floats(op, bias), **attrs
        )
        real = op.Mul(sums, along(op, op.Reshape(op.Mul(x_scale, w_scale), [-1]), 1, op.rank(sums)))
    return requantized(op, real, y_scale, y_zero, op.dtype(y_zero))


def _lookup(node: Node) -> Node | None:
    lookup = node.inputs[0].producer
    return lookup if lookup and lookup.is_op("Gather") and lookup.inputs[0].stored_tensor is not None else None


@lowering("DequantizeLinear", absorbs=_lookup, variants=(dtypes.BY_NAME["int8"], dtypes.FLOAT16, dtypes.FLOAT))
def retyped_table(op: Builder, node: Node, dtype: int) -> Value:
    """A uint8 table that is gathered from and then dequantized is stored in another type that holds its levels.

    example: (uint8[4,3] w, int64[n] i) => (y) <float s = {0.5}, uint8 z = {128}> { q = Gather(w, i) y =
        DequantizeLinear(q, s, z) }
    """
    lookup, scale, zero = _lookup(node), node.inputs[1], node.input(2)
    require(lookup and dtypes.name(op.dtype(node.inputs[0])) == "uint8" and scale.fact.size == 1)
    assert lookup is not None
    table = op.constant(op.array(lookup.inputs[0]).astype(np.int16) - 128, dtype)
    (rows,) = op.copy(lookup, [table, lookup.inputs[1]])
    centred = op.Add(op.cast(rows, dtypes.FLOAT), 128 - int(op.array(zero).item() if zero else 0))
    return op.cast(op.Mul(centred, op.cast(op.reshape(scale, []), dtypes.FLOAT)), op.dtype(node.outputs[0]))


@lowering("DequantizeLinear", order=Phase.SPECIFIC)
def scaled_after_dequantizing(op: Builder, node: Node) -> Value:
    """A weight with a scale for each channel is dequantized with a scale of 1, and then scaled.

    An optimizer would take a Cast for a float weight, and quantize that anew with one scale.

    example: (int8[4,3] w) => (y) <float[4] s = {0.5, 1, 2, 3}> { y = DequantizeLinear<axis = 0>(w, s) }
    """
    levels, scale, zero = node.inputs[0], node.inputs[1], node.input(2)
    require(levels.stored_tensor is not None and scale.fact.size != 1)
    require(op.dtype(node.outputs[0]) == dtypes.FLOAT and (zero is None or not op.array(zero).any()))
    return op.Mul(op.DequantizeLinear(levels, op.constant(1, dtypes.FLOAT)), spread(op, node, scale))

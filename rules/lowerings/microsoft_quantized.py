"""The `com.microsoft` operators that onnxruntime's quantizers write."""

from __future__ import annotations

import numpy as np

from fixer.plugin import Builder, Node, Value, dtypes, lowering, require, schemas

from ..formulas import gemm
from ..quantizing import as_floats, centred, dequantized, dynamic_levels, requantized, unpacked

_POOL_ATTRIBUTES = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")


@lowering("QuantizeLinear DequantizeLinear", schemas.MICROSOFT)
def standard_quantizer(op: Builder, node: Node) -> Value:
    """onnxruntime's own QuantizeLinear and DequantizeLinear become the standard ones.

    example: (float[n,4] x) => (y) <float s = {0.1}, uint8 z = {3}> { y = com.microsoft.QuantizeLinear(x, s, z) }
    """
    return op.node(node.op, *node.inputs, axis=node.attr("axis"), opset=21)


@lowering(
    "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearConcat QLinearWhere "
    "QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean",
    schemas.MICROSOFT,
)
def quantized_operator(op: Builder, node: Node) -> Value:
    """A QLinear operator dequantizes, runs the standard operator and quantizes. A result may round a step away.

    example: (uint8[n] a, uint8[n] b) => (y) <float s = {0.1}, uint8 z = {3}> { y = com.microsoft.QLinearAdd(a, s,
        z, b, s, z, s, z) }
    """
    kind = node.op.removeprefix("QLinear")
    first = {"Concat": 2, "Where": 1}.get(kind, 0)
    count = {"Add": 2, "Mul": 2, "Where": 2, "Concat": (len(node.inputs) - 2) // 3}.get(kind, 1)
    indices = range(first, first + 3 * count, 3)
    x, *others = (dequantized(op, node.inputs[i], node.inputs[i + 1], node.input(i + 2)) for i in indices)
    if node.attr("channels_last"):
        x = op.move_axis(x, -1, 1)
    if kind == "Softmax" and node.attr("opset", 13) < 13:
        real = op.reshape_to(op.Softmax(op.Flatten(x, axis=node.attr("axis", -1)), axis=-1), op.Shape(x))
    else:
        attrs = {name: node.attr(name) for name in ("alpha", "axis", "axes", "keepdims", *_POOL_ATTRIBUTES)}
        real = op.node(kind, *node.inputs[: kind == "Where"], x, *others, **attrs)
    real = op.move_axis(real, 1, -1) if node.attr("channels_last") else real
    result = 0 if kind == "Concat" else indices.stop
    return requantized(op, real, node.inputs[result], node.input(result + 1), op.dtype(node.inputs[first]))


@lowering("QGemm DynamicQuantizeMatMul MatMulIntegerToFloat", schemas.MICROSOFT)
def quantized_product(op: Builder, node: Node) -> Value:
    """The quantized matrix products become a MatMul of the dequantized operands.

    example: (uint8[n,4] a, uint8[4,2] w) => (y) <float s = {0.1}, uint8 z = {3}> { y = com.microsoft.QGemm(a, s, z,
        w, s, z) }
    """
    inputs = node.inputs
    if node.op == "QGemm":
        left = dequantized(op, inputs[0], inputs[1], node.input(2))
        right = dequantized(op, inputs[3], inputs[4], node.input(5), 0 if node.attr("transB") else 1)
        bias = node.input(6)
        unit = op.Mul(op.Mul(inputs[1], inputs[4]), node.attr("alpha", 1.0))
        real = gemm(op, node, left, right, bias and op.Mul(as_floats(op, bias), unit))
        return requantized(op, real, inputs[7], inputs[8], op.dtype(inputs[8])) if node.input(8) else real
    if node.op == "DynamicQuantizeMatMul":
        levels, scale, zero = dynamic_levels(op, inputs[0])
        sums, bias = op.MatMul(op.Sub(levels, zero), centred(op, inputs[1], node.input(3))), node.input(4)
        scales = [scale, inputs[2]]
    else:
        sums = op.MatMul(centred(op, inputs[0], node.input(4)), centred(op, inputs[1], node.input(5)))
        scales, bias = inputs[2:4], node.input(6)
    real = op.cast(op.Mul(sums, op.cast(op.Mul(*scales), dtypes.FLOAT)), op.dtype(scales[1]))
    return op.Add(real, bias) if bias else real


@lowering("DynamicQuantizeLSTM", schemas.MICROSOFT)
def lstm_of_dequantized_weights(op: Builder, node: Node) -> list[Value]:
    """DynamicQuantizeLSTM becomes an LSTM. Its activations are no longer rounded to 8 bits.

    example: (float[3,n,2] x, uint8[1,2,8] w, uint8[1,2,8] wr) => (y) <float[1] s = {0.05}, uint8[1] z = {2}> { y =
        com.microsoft.DynamicQuantizeLSTM<hidden_size = 2>(x, w, wr, , , , , , s, z, s, z) }
    """

    def weight(index: int, scale_at: int) -> Value:
        levels, scale, zero = (op.array(node.inputs[i]).astype(np.float32) for i in (index, scale_at, scale_at + 1))
        scale, zero = (array.reshape(len(levels), 1, -1) for array in (scale, zero))
        return op.constant(((levels - zero) * scale).transpose(0, 2, 1))

    inputs = [node.inputs[0], weight(1, 8), weight(2, 10), *(node.input(index) for index in range(3, 8))]
    return list(op.LSTM(*inputs, outputs=len(node.outputs), **{name: node.attr(name) for name in node.attrs}))


@lowering("MatMulNBits", schemas.MICROSOFT)
def product_of_unpacked_weights(op: Builder, node: Node) -> Value:
    """MatMulNBits becomes a MatMul. Its weights are stored with a byte each, and scaled in the graph.

    example: (float[n,32] x, uint8[2,2,8] w, float[4] ws) => (y) { y = com.microsoft.MatMulNBits<K = 32, N = 2, bits
        = 4, block_size = 16>(x, w, ws) }
    """
    x, bits, block = node.inputs[0], node.attr("bits", 4), node.attr("block_size")
    require(bits in (2, 4, 8) and node.input(4) is None and not node.attr("weight_prepacked"))
    columns, rows = node.attr("N"), node.attr("K")
    blocks = -(-rows // block)
    levels = unpacked(op.array(node.inputs[1]).reshape(columns, blocks, -1), bits)
    zeros = np.asarray(1 << (bits - 1)) if (given := node.input(3)) is None else op.array(given).reshape(columns, -1)
    zeros = unpacked(zeros, bits)[:, :blocks] if zeros.dtype == np.uint8 else zeros
    centred_levels = op.Sub(op.Cast(op.constant(levels), to=op.dtype(x)), zeros[..., None])
    weight = op.reshape(
        op.Mul(centred_levels, op.reshape(node.inputs[2], [columns, blocks, 1])), [columns, blocks * block]
    )
    product = op.MatMul(x, op.transpose(op.slice(weight, 1, 0, rows), (1, 0)))
    return op.Add(product, bias) if (bias := node.input(5)) else product

"""The `com.microsoft` operators into which onnxruntime's optimizers fuse standard ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fixer.plugin import Array, Builder, Node, Value, dtypes, lowering, require, schemas

from ..formulas import PARAMETERS, activation, activation_named, gelu, gemm, layer_norm

_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


def _biased(op: Builder, x: Value, bias: Value | None) -> Value:
    return op.Add(x, bias) if bias else x


def _gpu_only(node: Any, x: Array, other: Array, third: Array | None = None) -> Array:
    """What the operators mean that the CPU provider lacks."""
    if node.op == "BiasAdd":
        return np.asarray(x + other + third)
    if node.op == "BiasSplitGelu":
        left, right = np.split(x + other, 2, -1)
        return np.asarray(left * right * (1 + np.vectorize(math.erf, otypes=[float])(right / math.sqrt(2))) / 2)
    y = x @ other + (0 if third is None else third)
    return np.asarray(y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2)


@lowering("Gelu BiasGelu FastGelu QuickGelu", schemas.MICROSOFT)
def fused_gelu(op: Builder, node: Node) -> Value:
    """onnxruntime's forms of Gelu become their formulas.

    example: (float[n,4] x, float[4] w) => (y) { y = com.microsoft.BiasGelu(x, w) }
    """
    x = _biased(op, node.inputs[0], node.input(1))
    if node.op == "QuickGelu":
        return op.Mul(x, op.Sigmoid(op.Mul(x, node.attr("alpha", 1.702))))
    return gelu(op, x, by_tanh=node.op == "FastGelu")


@lowering("GemmFastGelu BiasSplitGelu BiasAdd", schemas.MICROSOFT, meaning=_gpu_only)
def fused_for_gpus(op: Builder, node: Node) -> Value:
    """GemmFastGelu, BiasSplitGelu and BiasAdd, which have no kernel for the CPU, become their formulas.

    example: (float[n,3,8] x, float[8] w, float[n,3,8] skip) => (float[n,3,8] y) { y = com.microsoft.BiasAdd(x, w,
        skip) }
    """
    x, other = node.inputs[:2]
    if node.op == "GemmFastGelu":
        return gelu(op, _biased(op, op.MatMul(x, other), node.input(2)), by_tanh=True)
    if node.op == "BiasAdd":
        return op.Add(op.Add(x, other), node.inputs[2])
    total, half = op.Add(x, other), op.static(other, 0) // 2
    return op.Mul(op.slice(total, -1, 0, half), gelu(op, op.slice(total, -1, half)))


@lowering("FusedGemm FusedConv FusedMatMul TransposeMatMul", schemas.MICROSOFT)
def fused_product(op: Builder, node: Node) -> Value:
    """A fused product or convolution becomes the standard operator, with its activation or Transposes.

    example: (float[n,4] x, float[4,3] w) => (y) { y = com.microsoft.FusedGemm<activation = "Relu">(x, w) }
    """
    left, right = node.inputs[:2]
    if node.op == "FusedGemm":
        parameters = [node.attr(f"activation_{name}") for name in PARAMETERS[activation_named(node.attr("activation"))]]
        return activation(op, node.attr("activation"), gemm(op, node, left, right, node.input(2)), *parameters)
    if node.op == "FusedConv":
        attrs = {name: node.attr(name) for name in _CONV_ATTRIBUTES}
        result = _biased(op, op.Conv(left, right, node.input(2), **attrs), node.input(3))
        name = node.attr("activation")
        return activation(op, name, result, *node.attr("activation_params", ())) if name else result

    def turned(value: Value, side: str) -> Value:
        value = op.move_axis(value, 0, -2) if node.attr(f"transBatch{side}") else value
        return op.move_axis(value, -1, -2) if node.attr(f"trans{side}") and op.rank(value) > 1 else value

    product, alpha = op.MatMul(turned(left, "A"), turned(right, "B")), node.attr("alpha", 1.0)
    return product if alpha == 1 else op.Mul(product, alpha)


@lowering("SkipLayerNormalization SkipSimplifiedLayerNormalization", schemas.MICROSOFT)
def skip_norm_formula(op: Builder, node: Node) -> list[Value | None]:
    """A normalization with a skip connection becomes Add and the normalization's formula.

    example: (float[n,3,8] x, float[n,3,8] skip, float[8] w, float[8] wb) => (y) { y =
        com.microsoft.SkipLayerNormalization(x, skip, w, wb) }
    """
    is_centred = node.op == "SkipLayerNormalization"
    total = _biased(op, op.Add(*node.inputs[:2]), node.input(3 + is_centred))
    shift, epsilon = node.input(3) if is_centred else None, node.attr("epsilon", 1e-12)
    return [layer_norm(op, total, [-1], epsilon, node.inputs[2], shift, is_centred=is_centred)[0], None, None, total]


@lowering("EmbedLayerNormalization", schemas.MICROSOFT)
def embedding_norm_formula(op: Builder, node: Node) -> list[Value]:
    """EmbedLayerNormalization becomes Gathers, Adds and the normalization's formula.

    example: (int32[n,3] ids, float[4,8] w, float[3,8] wp, float[8] wg, float[8] wb) => (y) { y, m =
        com.microsoft.EmbedLayerNormalization(ids, , w, wp, , wg, wb) }
    """
    ids, segments, mask = node.inputs[0], node.input(1), node.input(7)
    positions = node.input(8) or op.arange(op.size(ids, 1))
    total = op.Add(op.Gather(node.inputs[2], ids), op.Gather(node.inputs[3], positions))
    total = op.Add(total, op.Gather(node.inputs[4], segments)) if segments else total
    result = layer_norm(op, total, [-1], node.attr("epsilon", 1e-12), node.inputs[5], node.inputs[6])[0]
    if mask is None:
        return [result, op.filled([op.size(ids, 0)], 0, dtypes.INT32), total]
    return [result, op.reduce("Sum", op.cast(op.Equal(mask, 1), dtypes.INT32), [1], keep=False), total]


@lowering("CDist", schemas.MICROSOFT)
def pairwise_distances(op: Builder, node: Node) -> Value:
    """CDist sums the squared differences of every pair of rows.

    example: (float[n,4] x, float[3,4] w) => (y) { y = com.microsoft.CDist(x, w) }
    """
    metric = node.attr("metric", "sqeuclidean")
    require(metric in ("sqeuclidean", "euclidean"))
    differences = op.Sub(op.unsqueeze(node.inputs[0], [1]), node.inputs[1])
    return op.reduce("SumSquare" if metric == "sqeuclidean" else "L2", differences, [2], keep=False)

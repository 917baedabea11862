"""The operators of `com.microsoft` that the standard has too, or has in another layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from fixer.plugin import Array, Builder, Node, Value, dtypes, known, lowering, require, schemas

from ..formulas import gelu
from ..quantizing import unpacked

_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
# The oldest opset in which the standard operator takes all that the contributed one does.
_SAME_AT = {"QuantizeLinear": 21, "DequantizeLinear": 21, "Trilu": 18, "GatherND": 18, "GridSample": 18, "Pad": 18}


@lowering(f"{' '.join(_SAME_AT)} Range ExpandDims", schemas.MICROSOFT)
def standard_twin(op: Builder, node: Node) -> Value:
    """A contributed operator that the standard has too, such as QuantizeLinear, GridSample or Trilu, becomes that.

    example: (float[n,4] x) => (y) <float s = {0.1}, uint8 z = {9}> { y = com.microsoft.QuantizeLinear(x, s, z) }
    example: (float[n,4] x) => (y) { y = com.microsoft.Trilu<upper = 0>(x) }
    example: (float[n,2,6,5] x, float[n,3,2,2] g) => (y) { y = com.microsoft.GridSample(x, g) }
    example: (float[n,4] x) => (y) <int32 a = {-1}> { y = com.microsoft.ExpandDims(x, a) }
    """
    inputs = [node.input(index) for index in range(len(node.inputs))]
    if node.op == "ExpandDims":
        return op.unsqueeze(node.inputs[0], [int(op.array(node.inputs[1]).item())])
    if node.op == "Range":
        start, limit, *step = (op.reshape(value, []) for value in inputs if value)
        return op.Range(start, limit, step[0] if step else op.like(start, 1))
    if node.op == "GatherND":
        inputs[1] = op.cast(node.inputs[1], dtypes.INT64)
    if node.op == "Pad":
        inputs[1:] = [op.Reshape(node.inputs[1], [-1]), *(op.reshape(value, []) for value in inputs[2:] if value)]
    attrs = {name: node.attr(name) for name in node.attrs}
    return op.node(node.op, *inputs, outputs=None, opset=_SAME_AT[node.op], **attrs)


def _channels_last(node: Any, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """A convolution as a sum over the positions in its window."""
    rank, groups = x.ndim - 2, node.attr("group", 1)
    strides, dilations = (node.attr(name, [1] * rank) for name in ("strides", "dilations"))
    pads = np.reshape(node.attr("pads", [0] * 2 * rank), (2, rank)).T
    padded = np.pad(x.astype(np.float64), [(0, 0), *pads, (0, 0)])
    spans = [dilation * (size - 1) + 1 for dilation, size in zip(dilations, weight.shape[1:-1])]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(1, rank + 1)))
    steps = [slice(None, None, step) for step in (1, *strides, 1, *dilations)]
    parts = zip(np.split(windows[tuple(steps)], groups, rank + 1), np.split(np.moveaxis(weight, -1, 1), groups))
    result = np.concatenate([np.tensordot(part, np.moveaxis(own, 0, -1), rank + 1) for part, own in parts], -1)
    return result if bias is None else result + bias


@lowering("NhwcConv", schemas.MICROSOFT, meaning=_channels_last)
def convolution_of_channels_last(op: Builder, node: Node) -> Value:
    """NhwcConv, which has no kernel for the CPU, is a Conv between Transposes.

    example: (float[n,5,4,2] x, float[3,2,2,2] w) => (float[n,4,3,3] y) { y = com.microsoft.NhwcConv(x, w) }
    """
    require(node.attr("auto_pad", "NOTSET") in ("NOTSET", "VALID"), "its padding is not stated")
    x, weight = (op.move_axis(value, -1, 1) for value in node.inputs[:2])
    attrs = {name: node.attr(name) for name in _CONV_ATTRIBUTES}
    return op.move_axis(op.Conv(x, weight, node.input(2), outputs=None, **attrs), 1, -1)


@lowering("GatherBlockQuantized", schemas.MICROSOFT)
def gather_of_blocks(op: Builder, node: Node) -> Value:
    """GatherBlockQuantized gathers levels, which are stored with a byte each, and scales only the rows that it took.

    example: (uint8[4,16] w, int64[n] i, float[4,2] ws) => (y) { y = com.microsoft.GatherBlockQuantized<block_size =
        16>(w, i, ws) }
    """
    table, indices, scales, zeros = node.inputs[0], node.inputs[1], node.inputs[2], node.input(3)
    rank, block, bits = op.rank(table), node.attr("block_size", 128), node.attr("bits", 4)
    is_packed = dtypes.name(op.dtype(table)) == "uint8"
    require(node.attr("gather_axis", 0) % rank == 0 and node.attr("quantize_axis", 1) % rank == rank - 1 > 0)

    def levels(value: Value) -> Array:
        return unpacked(op.array(value), bits) if is_packed else op.array(value).astype(np.int8)

    stored, blocks = levels(table), op.static(scales, -1)
    centres = levels(zeros)[..., :blocks] if zeros else np.array(is_packed << bits - 1)
    owners, dtype = np.arange(stored.shape[-1]) // block, op.dtype(scales)
    rows = op.Cast(op.Gather(op.constant(stored), indices), to=dtype)
    if zeros:
        rows = op.Sub(rows, op.Gather(op.Cast(op.Gather(op.constant(centres), indices), to=dtype), owners, axis=-1))
    elif centres:
        rows = op.Sub(rows, centres)
    return op.Mul(rows, op.Gather(op.Gather(scales, indices), owners, axis=-1))


@lowering("MoE", schemas.MICROSOFT)
def mixture_of_experts(op: Builder, node: Node) -> Value:
    """MoE runs every expert on every token, and weighs those that the router chose. That is more work.

    example: (float[n,4] x, float[n,3] r, float[3,8,4] w, float[3,4,8] wo) => (y) { y = com.microsoft.MoE<k = 2,
        activation_type = "relu", normalize_routing_weights = 1>(x, r, w, , wo) }
    example: (float[n,4] x, float[n,3] r, float[3,8,4] w, float[3,4,4] wo) => (y) { y = com.microsoft.MoE<k = 1,
        activation_type = "swiglu", swiglu_fusion = 1>(x, r, w, , wo) }
    """
    require(not node.attr("use_sparse_mixer") and not node.input(6), "it has a sparse mixer or a third projection")
    x, router = node.inputs[:2]
    tokens, experts = op.Reshape(x, [-1, op.static(x, -1)]), op.static(router, -1)

    def projected(value: Value, index: int) -> Value:
        product = op.MatMul(value, op.transpose(known(node.input(index), "its weights"), (0, 2, 1)))
        return op.Add(product, op.unsqueeze(bias, [1])) if (bias := node.input(index + 1)) else product

    results = projected(_activated(op, node, projected(tokens, 2)), 4)
    # Of experts that tie, onnxruntime takes the last, and TopK the first.
    backwards = np.arange(experts)[::-1]
    scores = op.Gather(op.Softmax(op.Reshape(router, [-1, experts]), axis=-1), backwards, axis=1)
    shares, chosen = op.TopK(scores, [node.attr("k", 1)], outputs=2)
    shares = op.Div(shares, op.reduce("Sum", shares, [1])) if node.attr("normalize_routing_weights") else shares
    is_chosen = op.cast(op.Equal(chosen, backwards[:, None, None]), op.dtype(x))
    weights = op.reduce("Sum", op.Mul(is_chosen, shares), [2])
    return op.reshape(op.reduce("Sum", op.Mul(results, weights), [0], keep=False), op.sizes(x))


def _activated(op: Builder, node: Node, x: Value) -> Value:
    kind = node.attr("activation_type", "relu")
    if kind != "swiglu":
        require(kind in ("relu", "gelu", "silu", "identity"))
        if kind in ("relu", "identity"):
            return op.Relu(x) if kind == "relu" else x
        return gelu(op, x, by_tanh=True) if kind == "gelu" else op.Mul(x, op.Sigmoid(x))
    require(node.attr("swiglu_fusion") == 1 and not node.attr("swiglu_limit_after_activation"))
    gate, linear = (op.slice(x, -1, first, op.static(x, -1), 2) for first in (0, 1))
    if (limit := node.attr("swiglu_limit")) is not None:
        gate, linear = op.Min(gate, limit), op.Clip(linear, -limit, limit)
    swish = op.Mul(gate, op.Sigmoid(op.Mul(gate, node.attr("activation_alpha", 1.0))))
    return op.Mul(swish, op.Add(linear, node.attr("activation_beta", 0.0)))

"""The attention operators of `com.microsoft`, which onnxruntime's transformer optimizer writes."""

from __future__ import annotations

import itertools

import numpy as np

from fixer.plugin import Builder, Node, Value, dtypes, known, lowering, require, schemas

from ..formulas import along
from ..quantizing import dequantized

_MASKED = -10000.0


def _heads(op: Builder, x: Value, count: int) -> Value:
    """From [batch, length, hidden] to [batch, heads, length, head size]."""
    hidden = op.shape(x)[2]
    return op.transpose(op.Reshape(x, [0, 0, count, hidden // count if isinstance(hidden, int) else -1]), (0, 2, 1, 3))


def _joined(op: Builder, x: Value) -> Value:
    hidden = op.product(op.size(x, axis) for axis in (1, 3))
    return op.reshape(op.transpose(x, (0, 2, 1, 3)), [0, 0, hidden])


def _parts(op: Builder, x: Value, sizes: list[int]) -> list[Value]:
    return [op.slice(x, -1, start, end) for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _scores(op: Builder, node: Node, query: Value, key: Value) -> Value:
    return op.Mul(op.MatMul(query, op.transpose(key, (0, 1, 3, 2))), node.attr("scale") or op.static(query, 3) ** -0.5)


def _padding(op: Builder, mask: Value, scores: Value) -> Value:
    """True at the keys that a mask hides. It holds zeros and ones, or the length of each sequence."""
    rank = op.rank(mask)
    if rank == 1:
        require(op.shape(mask)[0] == op.shape(scores)[0], "its mask holds starts as well as ends")
        return op.GreaterOrEqual(op.arange(op.size(scores, 3)), along(op, op.cast(mask, dtypes.INT64), 0, 4))
    require(rank < 4, "its mask has four axes")
    return op.unsqueeze(op.LessOrEqual(mask, 0), [1, 2] if rank == 2 else [1])


def _attended(
    op: Builder, node: Node, heads: list[Value], mask: Value | None, bias: Value | None, past: Value | None
) -> Value:
    query, key, value = heads
    scores = _scores(op, node, query, key)
    scores = op.Add(scores, bias) if bias else scores
    if mask is not None:
        hidden = op.cast(_padding(op, mask, scores), op.dtype(scores))
        scores = op.Add(scores, op.Mul(hidden, node.attr("mask_filter_value", _MASKED)))
    if node.attr("unidirectional"):
        length, total = op.size(query, 2), op.size(key, 2)
        own = op.Add(op.arange(length), op.vector([op.size(past, -2)])) if past else op.arange(length)
        # onnxruntime's kernel hides nothing from the last query, however many keys there are.
        own = op.Where(op.Less(op.Add(op.arange(length), 1), op.vector([length])), own, op.vector([total]))
        scores = op.Where(op.Greater(op.arange(total), along(op, own, 0, 2)), _lowest(op, scores), scores)
    return _joined(op, op.MatMul(op.Softmax(scores, axis=-1), value))


def _lowest(op: Builder, x: Value) -> Value:
    return op.like(x, np.finfo(np.float16 if op.dtype(x) == dtypes.FLOAT16 else np.float32).min)


@lowering("Attention QAttention", schemas.MICROSOFT)
def packed_attention(op: Builder, node: Node) -> list[Value]:
    """Attention and QAttention become their projection, MatMuls and Softmax.

    example: (float[n,3,8] x, float[8,24] w, float[24] wb) => (y) { y = com.microsoft.Attention<num_heads = 2,
        unidirectional = 1>(x, w, wb) }
    """
    require(not node.attr("do_rotary") and not node.attr("past_present_share_buffer"), "it rotates, or shares a buffer")
    x, weight, bias = node.inputs[0], node.inputs[1], node.input(2)
    if node.op == "QAttention":
        x, weight = (dequantized(op, v, node.inputs[3 + i], node.input(6 + i)) for i, v in enumerate((x, weight)))
    mask, past, added = (node.input(5), node.input(8), None) if node.op == "QAttention" else map(node.input, (3, 4, 5))
    projected = op.Add(op.MatMul(x, weight), bias) if bias else op.MatMul(x, weight)
    sizes = list(node.attr("qkv_hidden_sizes") or [op.static(weight, 1) // 3] * 3)
    query, *cache = (_heads(op, part, node.attr("num_heads")) for part in _parts(op, projected, sizes))
    if past is not None:
        cache = [op.concat([op.Gather(past, index), part], 2) for index, part in enumerate(cache)]
    result = _attended(op, node, [query, *cache], mask, added, past)
    return [result, op.concat([op.unsqueeze(part, [0]) for part in cache], 0)] if any(node.outputs[1:]) else [result]


@lowering("MultiHeadAttention", schemas.MICROSOFT)
def multi_head_attention(op: Builder, node: Node) -> list[Value]:
    """MultiHeadAttention becomes MatMuls and Softmax.

    example: (float[n,3,8] q, float[n,5,8] k, float[n,5,8] v) => (y) { y =
        com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v) }
    """
    require(node.input(2) and op.rank(node.inputs[0]) == 3 and not node.input(8), "its operands are packed")
    parts, bias = list(node.inputs[:3]), node.input(3)
    if bias is not None:
        hidden = op.static(parts[0], 2)
        shifts = _parts(op, bias, [hidden, hidden, op.static(bias, 0) - 2 * hidden])
        parts = [op.Add(part, shift) if op.rank(part) == 3 else part for part, shift in zip(parts, shifts)]
    query, *cache = (_heads(op, part, node.attr("num_heads")) if op.rank(part) == 3 else part for part in parts)
    cache = [op.concat([past, part], 2) if (past := node.input(6 + i)) else part for i, part in enumerate(cache)]
    return [_attended(op, node, [query, *cache], node.input(4), node.input(5), node.input(6)), *cache]


def _rotated(
    op: Builder, x: Value, positions: Value, cos: Value, sin: Value, *, interleaved: bool, width: int = 0
) -> Value:
    """`x` is [batch, heads, length, head size], and `positions` is [batch, length]."""
    width = width or 2 * op.static(cos, 1)
    cos, sin = (op.unsqueeze(op.slice(op.Gather(table, positions), -1, 0, width // 2), [1]) for table in (cos, sin))
    if interleaved:
        left, right = op.slice(x, 3, 0, width, 2), op.slice(x, 3, 1, width, 2)
    else:
        left, right = _parts(op, x, [width // 2] * 2)
    turned = [op.Sub(op.Mul(left, cos), op.Mul(right, sin)), op.Add(op.Mul(right, cos), op.Mul(left, sin))]
    if interleaved:
        turned = [op.Reshape(op.concat([op.unsqueeze(part, [4]) for part in turned], 4), [0, 0, 0, width])]
    return op.concat(turned + [op.slice(x, 3, width)] * (op.shape(x)[3] != width), 3)


@lowering("RotaryEmbedding", schemas.MICROSOFT)
def contributed_rotation(op: Builder, node: Node) -> Value:
    """onnxruntime's RotaryEmbedding becomes Gathers, Slices and products.

    example: (float[n,3,8] x, int64[n,3] i, float[4,4] wc, float[4,4] ws) => (y) { y =
        com.microsoft.RotaryEmbedding(x, i, wc, ws) }
    """
    x, positions, cos, sin = node.inputs
    require(not node.attr("is_packed_batching") and node.attr("scale", 1.0) == 1)
    heads = (
        x if op.rank(x) == 4 else _heads(op, x, node.attr("num_heads") or op.static(x, 2) // (2 * op.static(cos, 1)))
    )
    if op.rank(positions) < 2:
        positions = op.unsqueeze(op.Add(op.arange(op.size(heads, 2)), positions), [0])
    width = node.attr("rotary_embedding_dim", 0)
    turned = _rotated(op, heads, positions, cos, sin, interleaved=bool(node.attr("interleaved")), width=width)
    return turned if op.rank(x) == 4 else _joined(op, turned)


@lowering("GroupQueryAttention", schemas.MICROSOFT)
def group_query_attention(op: Builder, node: Node) -> list[Value]:
    """GroupQueryAttention with a cache that grows becomes MatMuls and Softmax.

    example: (float[1,3,16] q, float[1,3,8] k, float[1,3,8] v) => (y) <int32[1] last = {2}, int32 total = {3}> { y,
        a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, k, v, , , last, total) }
    """
    is_special = any(node.inputs[11:]) or any(
        node.attr(name, 0) > 0 for name in ("smooth_softmax", "sliding_window_cache")
    )
    require(not is_special and node.attr("causal", 1), "it has a sink, a norm, or a quantized or sliding cache")
    count, groups = node.attr("num_heads"), node.attr("kv_num_heads")
    parts = list(node.inputs[:3])
    if node.input(1) is None:
        size = op.static(parts[0], 2) // (count + 2 * groups)
        parts = _parts(op, parts[0], [count * size, groups * size, groups * size])
    query, key, value = (_heads(op, part, own) for part, own in zip(parts, (count, groups, groups)))
    length = op.vector([op.size(query, 2)])
    ends = op.Reshape(op.Add(op.cast(node.inputs[5], dtypes.INT64), 1), [-1, 1])
    # A first prompt is padded on the right, and starts at 0.
    starts = op.Max(op.Sub(ends, length), 0)
    indices = op.Add(starts, op.arange(op.size(query, 2)))
    if node.attr("do_rotary"):
        tables = known(node.input(7), "the cosines"), known(node.input(8), "the sines")
        is_interleaved = bool(node.attr("rotary_interleaved"))
        query, key = (
            _rotated(op, x, node.input(9) or indices, *tables, interleaved=is_interleaved) for x in (query, key)
        )
    cache = [_extended(op, node.input(3 + i), part, starts, node.inputs[6]) for i, part in enumerate((key, value))]
    key, value = (op.Gather(part, np.arange(count) * groups // count, axis=1) for part in cache)
    scores = _scores(op, node, query, key)
    if cap := node.attr("softcap"):
        scores = op.Mul(op.Tanh(op.Div(scores, cap)), cap)
    scores = op.Add(scores, bias) if (bias := node.input(10)) else scores
    ahead = op.Sub(op.arange(op.size(key, 2)), op.unsqueeze(indices, [1, 3]))
    is_padding = op.GreaterOrEqual(op.arange(op.size(key, 2)), op.unsqueeze(ends, [2, 3]))
    is_hidden = op.Or(op.Greater(ahead, 0), is_padding)
    if (window := node.attr("local_window_size", -1)) > 0:
        is_hidden = op.Or(is_hidden, op.Less(ahead, 1 - window))
    weights = op.Softmax(op.Where(is_hidden, _lowest(op, scores), scores), axis=-1)
    return [_joined(op, op.MatMul(weights, value)), *cache]


def _extended(op: Builder, past: Value | None, new: Value, starts: Value, total: Value) -> Value:
    """Each row's new entries stand behind that row's own past, and zeros behind them."""
    if past is None:
        return new
    kept, length = op.vector([op.size(past, 2)]), op.vector([op.size(new, 2)])
    slots = op.arange(op.Max(kept, op.reshape(op.cast(total, dtypes.INT64), [1])))
    offsets = op.Sub(slots, starts)
    sources = op.Where(op.Less(offsets, 0), slots, op.Add(op.Min(offsets, op.Sub(length, 1)), kept))
    sizes = op.vector([1, op.size(new, 1), 1, op.size(new, 3)])
    taken = op.GatherElements(op.concat([past, new], 2), op.Expand(op.unsqueeze(sources, [1, 3]), sizes), axis=2)
    return op.Where(op.unsqueeze(op.Less(offsets, length), [1, 3]), taken, 0)

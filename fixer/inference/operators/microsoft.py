"""The operators that onnxruntime's quantizer and transformer optimizer write. ONNX has no schemas for them."""

from __future__ import annotations

import dataclasses

from ...graph import dtypes
from ...graph.facts import UNKNOWN, Fact
from ...graph.schemas import MICROSOFT
from ...sizes import algebra
from ...sizes.algebra import Dim
from ...sizes.conditions import Condition, decide
from ..call import Call, Undecided, infers, shaped
from ..traits import Trait, declare
from . import layout, linear, reductions, spatial


def _typed(call: Call, fact: Fact | object, like: int = 0) -> Fact:
    first = fact[0] if isinstance(fact, list) else fact
    assert isinstance(first, Fact)
    return shaped(first.shape, dtype=call.fact(like).dtype)


@infers(
    "Gelu FastGelu QuickGelu BiasGelu BiasAdd BiasSoftmax GroupNorm RotaryEmbedding LongformerAttention "
    "QLinearSigmoid QLinearLeakyRelu QLinearSoftmax",
    MICROSOFT,
)
def same_shape(call: Call) -> Fact:
    return _typed(call, call.fact(0))


@infers("SimplifiedLayerNormalization")
def simplified_layer_normalization(call: Call) -> list[Fact]:
    return [_typed(call, call.fact(0), 1), Fact(call.attr("stash_type", dtypes.FLOAT))]


@infers("QuantizeLinear DequantizeLinear", MICROSOFT)
def quantization(call: Call) -> Fact:
    return _typed(call, call.fact(0), 2 if call.node.op == "QuantizeLinear" else 1)


@infers("BiasSplitGelu", MICROSOFT)
def bias_split_gelu(call: Call) -> Fact:
    *front, width = call.shape(0)
    return call.fact(0).with_shape([*front, algebra.floordiv(width, 2)])


@infers("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_layer_normalization(call: Call) -> list[Fact]:
    result = _typed(call, call.fact(0))
    return [result, Fact(dtypes.FLOAT), Fact(dtypes.FLOAT), result]


@infers("EmbedLayerNormalization", MICROSOFT)
def embed_layer_normalization(call: Call) -> list[Fact]:
    result = call.fact(2).with_shape([*call.shape(0), call.shape(2)[1]])
    return [result, shaped(call.shape(0)[:1], dtype=dtypes.INT32), result]


@infers(
    "FusedMatMul TransposeMatMul FusedGemm GemmFastGelu DynamicQuantizeMatMul MatMulIntegerToFloat QGemm", MICROSOFT
)
def matmul(call: Call) -> Fact:
    op = call.node.op
    if call.attr("transBatchA") or call.attr("transBatchB"):
        return Fact(call.fact(0).dtype)
    left = linear.transposed(call.ranked(0, 1), call.attr("transA"))
    right = linear.transposed(call.ranked(3 if op == "QGemm" else 1, 1), call.attr("transB"))
    like = {"MatMulIntegerToFloat": 2, "QGemm": 8 if call.given(8) else 1}.get(op, 0)
    return call.fact(like).with_shape(linear.matrix_product(call, left, right))


@infers("MatMulNBits MatMulBnb4", MICROSOFT)
def packed_matmul(call: Call) -> Fact:
    if not call.attr("transB", 1):
        raise Undecided
    return call.fact(0).with_shape([*call.shape(0)[:-1], call.attr("N")])


@infers("QLinearAdd QLinearMul", MICROSOFT)
def quantized_arithmetic(call: Call) -> Fact:
    return call.fact(0).with_shape(call.broadcast(call.shape(0), call.shape(3)))


@infers("QLinearWhere", MICROSOFT)
def quantized_where(call: Call) -> Fact:
    return call.fact(1).with_shape(call.broadcast(call.shape(0), call.broadcast(call.shape(1), call.shape(4))))


@infers("QLinearConcat", MICROSOFT)
def quantized_concat(call: Call) -> Fact:
    parts = Call(call.inference, call.node)
    parts.facts, parts.conditions = call.facts[2::3], call.conditions
    return _typed(call, layout.concat(parts), 1)


@infers("FusedConv QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def windowed(call: Call) -> Fact:
    if call.attr("channels_last"):
        return Fact(call.fact(0).dtype)
    handler = {"FusedConv": spatial.conv, "QLinearAveragePool": spatial.pool}.get(call.node.op, reductions.global_pool)
    return _typed(call, handler(call))


@infers("DynamicQuantizeLSTM", MICROSOFT)
def quantized_lstm(call: Call) -> list[Fact]:
    results = linear.recurrent(call)
    assert isinstance(results, list)
    return [_typed(call, fact) for fact in results]


@infers("Attention QAttention", MICROSOFT)
def attention(call: Call) -> list[Fact]:
    batch, length, _ = call.ranked(0, 3, 3)
    widths = call.attr("qkv_hidden_sizes")
    width = widths[2] if widths else algebra.floordiv(call.shape(1)[1], 3)
    like, past_at = (call.fact(2), 8) if call.node.op == "QAttention" else (call.fact(0), 4)
    total = algebra.add(call.shape(past_at)[3], length) if call.given(past_at) else length
    heads = call.attr("num_heads")
    present = like.with_shape([2, batch, heads, total, algebra.floordiv(width, heads)])
    return [like.with_shape([batch, length, width]), UNKNOWN if call.attr("past_present_share_buffer") else present]


@infers("MultiHeadAttention GroupQueryAttention", MICROSOFT)
def split_attention(call: Call) -> list[Fact]:
    query, heads = call.shape(0), call.attr("num_heads")
    if len(query) == 5:
        width = algebra.mul(query[2], query[4])
    elif call.node.op == "GroupQueryAttention":
        packed = heads if call.given(1) else heads + 2 * call.attr("kv_num_heads")
        width = algebra.mul(algebra.floordiv(query[2], packed), heads)
        _note_usual_total(call, query[1])
    else:
        value = call.shape(2) if call.given(2) else query
        width = value[2] if len(value) == 3 else algebra.mul(value[1], value[3])
    cache_heads = call.attr("kv_num_heads", heads)
    like = call.given(3) if call.node.op == "GroupQueryAttention" else None
    caches = [(like or call.fact(0)).with_shape([query[0], cache_heads, call.fresh(), call.fresh()]) for _ in range(2)]
    return [call.fact(0).with_shape([*query[:2], width]), *caches]


def _note_usual_total(call: Call, length: Dim) -> None:
    """A cache that grows holds the past and the new entries. One that is shared may be longer, so this is no need."""
    past, total = call.given(3), call.scalar(6)
    if past is not None and past.shape is not None and len(past.shape) == 4 and total is not None:
        usual = decide("==", total, algebra.add(past.shape[2], length))
        call.conditions += [dataclasses.replace(usual, certain=False)] if isinstance(usual, Condition) else []


declare(
    Trait.QUANTIZES,
    "QLinearAdd QLinearMul QLinearSigmoid QLinearSoftmax QLinearLeakyRelu QLinearConcat QLinearWhere "
    "QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean QGemm QAttention DynamicQuantizeMatMul",
)
declare(Trait.QUANTIZES | Trait.QUANTIZES_STATE | Trait.UNDEFINED_WHEN_EMPTY, "DynamicQuantizeLSTM")
declare(Trait.READS_QUANTIZED, "MatMulIntegerToFloat")
declare(Trait.PACKS_WEIGHTS, "MatMulNBits MatMulBnb4 GatherBlockQuantized")

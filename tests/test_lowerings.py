"""Lowerings, held against ONNX's operator tests, onnxruntime's own kernels and scikit-learn."""

import math

import numpy as np
import onnx
import pytest

import fixer

from .support import assert_close, in_onnxruntime, parse, refusal, rules_of

RANDOM = np.random.default_rng(0)
IMPORTS = '"": 18, "com.microsoft": 1, "ai.onnx.ml": 3'


def operators(model):
    return {(node.domain, node.op_type) for node in model.graph.node}


def with_weights(text):
    """An input whose name starts with `w` becomes a random weight. Returns the model and inputs for it."""
    model, feeds = parse(text, imports=IMPORTS), {}
    for info in list(model.graph.input):
        tensor = info.type.tensor_type
        shape, kind = (
            [dim.dim_value or 2 for dim in tensor.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        array = np.asarray(RANDOM.standard_normal(shape) if kind.kind == "f" else RANDOM.integers(0, 4, shape), kind)
        if info.name.startswith("w"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
            model.graph.input.remove(info)
        else:
            feeds[info.name] = array
    return model, feeds


X, Y = "float[n,3,8] x", "(float[n,3,8] y)"
SCALES = "<float s = {0.1}, uint8 z = {3}>"
CONTRIBUTED = {
    "BiasGelu": f"({X}, float[8] w) => {Y} {{ y = com.microsoft.BiasGelu(x, w) }}",
    "FastGelu": f"({X}, float[8] w) => {Y} {{ y = com.microsoft.FastGelu(x, w) }}",
    "QuickGelu": f"({X}) => {Y} {{ y = com.microsoft.QuickGelu(x) }}",
    "FusedMatMul": f"({X}, float[8,8] w) => {Y} {{ y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, w) }}",
    "FusedGemm": "(float[n,8] x, float[8,8] w) => (float[n,8] y)"
    '{ y = com.microsoft.FusedGemm<activation = "Relu">(x, w) }',
    "SkipLayerNormalization": f"({X}, float[n,3,8] skip, float[8] w, float[8] wb) => {Y}"
    "{ y = com.microsoft.SkipLayerNormalization(x, skip, w, wb) }",
    "SkipSimplifiedLayerNormalization": f"({X}, float[n,3,8] skip, float[8] w) => {Y}"
    "{ y = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, w) }",
    "EmbedLayerNormalization": f"(int32[n,3] ids, float[4,8] w, float[3,8] wp, float[8] wg, float[8] wb) => {Y}"
    "{ y, m = com.microsoft.EmbedLayerNormalization(ids, , w, wp, , wg, wb) }",
    "Attention": f"({X}, float[8,24] w, float[24] wb) => {Y}"
    "{ y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, wb) }",
    "MultiHeadAttention": f"({X}, float[n,5,8] k, float[n,5,8] v) => {Y}"
    "{ y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, k, v) }",
    "GroupQueryAttention": "(float[1,3,16] x, float[1,3,8] k, float[1,3,8] v) => (float[1,3,16] y)"
    "<int32[1] last = {2}, int32 total = {3}>"
    "{ y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, k, v, , , last, total) }",
    "RotaryEmbedding": f"({X}, int64[n,3] places, float[4,4] wc, float[4,4] ws) => {Y}"
    "{ y = com.microsoft.RotaryEmbedding(x, places, wc, ws) }",
    "QLinearAdd": f"(uint8[n] a, uint8[n] b) => (uint8[n] y) {SCALES}"
    "{ y = com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z) }",
    "QLinearSigmoid": f"(uint8[n] a) => (uint8[n] y) {SCALES} {{ y = com.microsoft.QLinearSigmoid(a, s, z, s, z) }}",
    "QGemm": f"(uint8[n,4] a, uint8[4,2] w) => (float[n,2] y) {SCALES} {{ y = com.microsoft.QGemm(a, s, z, w, s, z) }}",
    "MatMulIntegerToFloat": f"(uint8[n,4] a, uint8[4,2] w) => (float[n,2] y) {SCALES}"
    "{ y = com.microsoft.MatMulIntegerToFloat(a, w, s, s, z, z) }",
    "DynamicQuantizeMatMul": f"(float[n,4] a, uint8[4,2] w) => (float[n,2] y) {SCALES}"
    "{ y = com.microsoft.DynamicQuantizeMatMul(a, w, s, z) }",
    "MatMulNBits": "(float[n,32] a, uint8[2,2,8] w, float[4] ws) => (float[n,2] y)"
    "{ y = com.microsoft.MatMulNBits<K = 32, N = 2, bits = 4, block_size = 16>(a, w, ws) }",
    "CDist": "(float[n,4] a, float[3,4] w) => (float[n,3] y) { y = com.microsoft.CDist(a, w) }",
}
ML = {
    "LabelEncoder": "(int64[n] x) => (float[n] y)"
    "{ y = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 2], values_floats = [5.0, 7.0], default_float = -1.0>(x) }",
    "OneHotEncoder": "(int64[n] x) => (float[n,2] y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 2]>(x) }",
    "FeatureVectorizer": "(float[n,2] a, float[n,3] b) => (float[n,5] y)"
    "{ y = ai.onnx.ml.FeatureVectorizer<inputdimensions = [2, 3]>(a, b) }",
    "Imputer": "(int64[n,2] x) => (int64[n,2] y)"
    "{ y = ai.onnx.ml.Imputer<imputed_value_int64s = [8, 9], replaced_value_int64 = 1>(x) }",
}


@pytest.mark.parametrize("op", CONTRIBUTED | ML)
def test_a_lowering_gives_what_onnxruntime_gives(op):
    model, feeds = with_weights((CONTRIBUTED | ML)[op])
    assert fixer.fix(model, inputs=feeds).sound
    fixed = fixer.fix(model, inputs=feeds, without="com.microsoft,ai.onnx.ml").model
    assert {domain for domain, _ in operators(fixed)} == {""}
    assert_close(in_onnxruntime(fixed, feeds), in_onnxruntime(model, feeds))


def test_what_onnxruntime_adds_to_the_default_domain_is_sound_for_it_alone():
    model, feeds = with_weights(f"({X}, float[8] w) => {Y} {{ y = SimplifiedLayerNormalization<epsilon = 0.0>(x, w) }}")
    result = fixer.fix(model)
    assert result.sound and rules_of(result, "note")
    x, weight = feeds["x"], onnx.numpy_helper.to_array(model.graph.initializer[0])
    fixed = fixer.fix(model, target="spec").model
    assert ("", "SimplifiedLayerNormalization") not in operators(fixed)
    assert_close(in_onnxruntime(fixed, feeds), [x / np.sqrt(np.square(x).mean(-1, keepdims=True)) * weight])


def test_an_int8_cache_of_group_query_attention_is_valid():
    text = """(float[1,1,16] q, float[1,1,8] k, float[1,1,8] v, int8[1,1,p,8] pk, int8[1,1,p,8] pv,
    int32[1] last, int32 total) => (float[1,1,16] y, int8[1,1,t,8] a, int8[1,1,t,8] b)
    { y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, k, v, pk, pv, last, total) }"""
    assert fixer.check(parse(text, imports=IMPORTS), verify="static").sound


@pytest.mark.parametrize(
    ("text", "compute"),
    [
        ("y = Erfc(x)", lambda x: 1 - np.vectorize(math.erf, "f")(x)),
        ("y = Relu6(x)", lambda x: x.clip(0, 6)),
        ("a = Abs(x) y = Rsqrt(a)", lambda x: abs(x) ** -0.5),
    ],
)
def test_an_exporters_leftover_is_written_in_the_standard(text, compute):
    model, feeds = with_weights(f"({X}) => {Y} {{ {text} }}")
    assert_close(in_onnxruntime(fixer.fix(model).model, feeds), [compute(feeds["x"])])


def test_only_the_listed_operators_remain():
    allowed = ["Sub", "Div", "Exp", "ReduceMax", "ReduceSum"]
    fixed = fixer.fix(parse(f"({X}) => {Y} {{ y = Softmax(x) }}"), only_operators=allowed).model
    assert {op for _, op in operators(fixed)} <= {*allowed, "Constant"}


@pytest.mark.parametrize("opset", [11, 13, 17, 23])
def test_a_function_and_a_branch_come_to_the_opset(opset):
    model = parse(
        """(float[n,4] x, bool c) => (float[n,1] y) { y = If(c) <
        then_branch = t () => (float[n,1] a) { a = local.mean(x) },
        else_branch = e () => (float[n,1] b) { axes = Constant<value_ints = [1]>() b = ReduceMax(x, axes) }> }
        <domain: "local", opset_import: ["": 18]> mean (v) => (m)
        { axes = Constant<value_ints = [1]>() m = ReduceMean(v, axes) }""",
        imports='"": 18, "local": 1',
    )
    fixed, x = fixer.fix(model, opset=opset).model, RANDOM.standard_normal((3, 4), np.float32)
    assert {e.version for holder in (fixed, *fixed.functions) for e in holder.opset_import if not e.domain} == {opset}
    for taken, reduce in ((True, np.mean), (False, np.max)):
        assert_close(in_onnxruntime(fixed, {"x": x, "c": np.array(taken)}), [reduce(x, 1, keepdims=True)])


def test_what_an_opset_cannot_say_is_refused_by_node():
    finding = refusal(parse("(string[n] a) => (string[n] y) { [join] y = StringConcat(a, a) }", opset=20), opset=17)
    assert (finding.rule, finding.node) == ("opset", "join")


def test_a_misspelled_operator_is_an_error():
    with pytest.raises(fixer.UsageError, match="did you mean 'Einsum'"):
        fixer.fix(parse(f"({X}) => {Y} {{ y = Relu(x) }}"), without="einsum")

"""The accelerators' own toolchains, and the rules that only other hardware needs."""

import os

import numpy as np
import onnx
import pytest

import fixer
from fixer.rewriter import registry
from fixer.runtimes import targets
from fixer.testing import run_in

from .support import assert_close, in_onnxruntime, needs, parse, refusal, rules_of

RKNN = os.environ.get("FIXER_RKNN")
needs_rknn = pytest.mark.skipif(not RKNN, reason="set FIXER_RKNN to a Python that holds rknn-toolkit2")
needs_webgpu = pytest.mark.skipif(
    "FIXER_WEBGPU" not in os.environ, reason="set FIXER_WEBGPU=1 where WebGPU has an adapter"
)
X = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
TRIANGLE = "(float[n,3,4] x) => (float[n,3,4] y) { y = Trilu(x) }"
SELECTION = """(float[2,3,4] x) => (float[k] y) <float zero = {0}, int64[1] flat = {-1}, int64[1] first = {0}> {
    t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(x, t) f = Reshape(p, flat) c = Greater(f, zero)
    [search] i = NonZero(c) s = Squeeze(i, first) y = Gather(f, s) }"""


@needs("qnn")
def test_what_falls_back_from_the_npu_is_lowered():
    with pytest.raises(Exception, match="fallback"):
        run_in("qnn", parse(TRIANGLE.replace("n,", "2,")), [{"x": X}])
    result = fixer.fix(parse(TRIANGLE), target="qnn", pin={"n": 2}, target_option={"qnn.soc": "SM8650"})
    assert "emulated as SM8650" in repr(result)
    assert_close(run_in("qnn", result.model, [{"x": X}])[0], [np.triu(X)], 2e-2)


@needs("qnn")
def test_an_npu_asks_for_fixed_sizes_at_once():
    assert "--pin n=" in refusal(TRIANGLE, target="qnn").action


@needs("qnn")
def test_the_rest_gets_what_the_npu_cannot_size(tmp_path):
    finding = refusal(SELECTION, target="qnn")
    assert finding.node == "search" and "--rest" in finding.action
    front, rest = tmp_path / "front.onnx", tmp_path / "rest.onnx"
    fixer.fix(parse(SELECTION), front, target="qnn", rest=rest)
    crossing = dict(zip((info.name for info in onnx.load(front).graph.output), run_in("qnn", front, [{"x": X}])[0]))
    products = X @ X.swapaxes(1, 2)
    assert_close(in_onnxruntime(rest, crossing), [products[products > 0]], 2e-2)
    assert "MatMul" in {node.op_type for node in onnx.load(front).graph.node}


@needs_webgpu
def test_webgpu_takes_int32_where_int64_falls_back():
    text = "(int64[n,4] ids) => (float[n,4] y) <int64 two = {2}> { d = Mul(ids, two) y = Cast<to = 1>(d) }"
    assert "--without int64" in refusal(text, target="webgpu").action
    result, ids = fixer.fix(parse(text), target="webgpu", without="int64"), np.arange(8, dtype=np.int32).reshape(2, 4)
    assert_close(run_in("webgpu", result.model, [{"ids": ids}])[0], [np.float32(2 * ids)])
    assert result.interface_changes and any("ids" in condition for condition in result.conditions)


@needs_rknn
def test_rknn_gets_an_opset_that_it_has_and_says_that_it_simulated():
    model = parse("(float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Gelu(x) }", 20)
    options = {"runtime_python": {"rknn": RKNN}, "target_option": {"rknn.platform": "rk3576"}}
    result = fixer.fix(model, target="rknn", **options)
    assert result.model.opset_import[0].version <= 19 and "simulated as rk3576" in repr(result)
    assert_close(run_in("rknn", result.model, [{"x": X[None]}], RKNN)[0], in_onnxruntime(model, {"x": X[None]}), 1e-2)


@pytest.fixture
def for_float16(monkeypatch):
    """Statically, a target's workarounds apply without its runtime."""
    monkeypatch.setattr(type(targets.named("tract")), "computes_in_float16", True)
    return lambda text: fixer.fix(parse(text), target="tract", verify="static")


MASKED = """(float[4,4] x, bool[4,4] causal, int64[4,4] padding) => (float[4,4] y)
    <float zero = {0}, float one = {1}, float huge = {-3e38}> { m = Where(causal, zero, huge)
    f = Cast<to = 1>(padding) u = Sub(one, f) p = Mul(u, huge) %s }"""
KEPT = {"causal": np.tri(4, k=-1, dtype=bool), "padding": np.tile([0, 1, 1, 1], (4, 1))}


@pytest.mark.parametrize("body", ["s = Add(x, m) y = Softmax(s)", "b = Add(m, p) s = Add(x, b) y = Softmax(s)"])
def test_a_mask_is_brought_into_range_and_even_a_row_that_is_masked_throughout_stays(for_float16, body):
    result, x = for_float16(MASKED % body), X.reshape(6, 4)[:4]
    with np.errstate(all="ignore"):
        scores = x + np.float32(-3e38) * (~KEPT["causal"] + (1 - KEPT["padding"]) * ("p)" in body)).astype(np.float32)
        weights = np.exp(scores - scores.max(1, keepdims=True))
    assert "float16-mask" in rules_of(result)
    assert_close(in_onnxruntime(result.model, {"x": x, **KEPT}), [weights / weights.sum(1, keepdims=True)])
    assert all(np.abs(onnx.numpy_helper.to_array(tensor)).max() < 65504 for tensor in result.model.graph.initializer)


GUARD = "w = Softmax(s) is_nan = IsNaN(w) y = Where(is_nan, zero, w)"


@pytest.mark.parametrize(("huge", "has_padding"), [("-inf", False), ("-3e38", False), ("-3e38", True), ("-1e9", True)])
def test_a_row_that_gave_nan_is_still_found_with_a_smaller_mask(for_float16, huge, has_padding):
    body = "b = Add(m, p) s = Add(x, b)" if has_padding else "s = Add(x, m)"
    text = (MASKED % f"{body} {GUARD}").replace("-3e38", huge)
    result = for_float16(text if has_padding else text.replace("p = Mul(u, huge)", ""))
    x, padding = X.reshape(6, 4)[:4], np.tile([0, 1, 1, 1], (4, 1)) * [[0], [1], [1], [1]]
    with np.errstate(all="ignore"):
        causal = np.where(KEPT["causal"], 0, np.float32(huge))
        scores = x + (causal + np.where(has_padding & (padding == 0), np.float32(huge), 0))
        weights = np.exp(scores - scores.max(1, keepdims=True))
        expected = np.nan_to_num(weights / weights.sum(1, keepdims=True))
    assert "float16-mask" in rules_of(result)
    assert_close(in_onnxruntime(result.model, {"x": x, **KEPT, "padding": padding}), [expected])


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, m)",
        "s = Mul(x, m) y = Softmax(s)",
        "s = Softmax(m) y = Div(s, huge)",
        "s = Add(x, m) w = Softmax(s) is_masked = Equal(s, huge) y = Where(is_masked, zero, w)",
        "b = Add(m, p) s = Add(x, b) w = Softmax(s) h = MatMul(w, x) is_nan = IsNaN(h) y = Where(is_nan, zero, h)",
    ],
)
def test_a_huge_number_that_is_more_than_a_mask_stays(for_float16, body):
    assert "float16-mask" not in rules_of(for_float16(MASKED % body))


def test_a_dynamically_quantized_product_is_scaled_before_its_sums(for_float16):
    text = """(float[n,2] x) => (float[n,1] y) <uint8[2,1] w = {9, 200}, uint8 z = {3}, float t = {0.1}> {
        q, s, p = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, p, z) f = Cast<to = 1>(i) m = Mul(s, t)
        y = Mul(f, m) }"""
    result, x = for_float16(text), X.reshape(-1, 2)
    step = np.ptp(x) / 255
    assert "float16-product" in rules_of(result) and "MatMulInteger" not in {n.op_type for n in result.model.graph.node}
    assert_close(
        in_onnxruntime(result.model, {"x": x}), [np.round(x / step) * step @ np.float32([[0.6], [19.7]])], 1e-3
    )


def test_weights_become_unsigned_on_a_cpu_that_saturates(monkeypatch):
    monkeypatch.setattr("fixer_rules.targets.onnxruntime.kernels.Kernels.saturate", True)
    monkeypatch.setattr(type(registry.named("unsigned-weights")), "is_workaround", False)
    text = "(uint8[n,2] a) => (int32[n,1] y) <int8[2,1] w = {127, 126}> { y = MatMulInteger(a, w) }"
    result, a = fixer.fix(parse(text)), np.uint8([[255, 255], [3, 4]])
    assert "unsigned-weights" in rules_of(result)
    assert_close(in_onnxruntime(result.model, {"a": a}), [a.astype(np.int32) @ np.int32([[127], [126]])])


def test_the_baseline_of_a_quantized_lstm_does_not_saturate():
    random = np.random.default_rng(0)
    levels = {name: random.choice([-127, 127], (1, 16, 64)) for name in ("w", "r")}

    def quantized(dtype, zero):
        model = parse(
            """(float[4,n,16] x) => (float[4,1,n,16] y) <float[1] s = {0.002}>
            { y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 16>(x, w, r, , , , , , s, z, s, z) }"""
        )
        arrays = {name: (array + zero).astype(dtype) for name, array in {**levels, "z": np.zeros(1)}.items()}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
        return model

    x = {"x": random.random((4, 2, 16), np.float32)}
    result = fixer.fix(quantized(np.int8, 0), target="onnxruntime")
    assert_close(in_onnxruntime(result.model, x), in_onnxruntime(quantized(np.uint8, 128), x))

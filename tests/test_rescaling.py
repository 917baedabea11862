"""Values that leave the range of a float16 device are rescaled by powers of two."""

import numpy as np
import onnx
import pytest

import fixer
from fixer.testing import run_in

from .flawed_target import runner
from .support import assert_close, flawed, in_onnxruntime, needs, parse, refusal, rules_of

pytestmark = pytest.mark.usefixtures("flawed_targets")

HALF = flawed("half", "flawed-device")
X = np.random.default_rng(0).uniform(-1, 1, (4, 64)).astype(np.float32)


def rms(x):
    return np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)


# Each has its constants and nodes, the same in numpy, and the magnitude of its input.
CASES = {
    "a mean of squares": (
        "<float e = {1e-6}> { s = Mul(x, x) m = ReduceMean<axes = [1]>(s) a = Add(m, e) r = Sqrt(a) y = Div(x, r) }",
        lambda x: x / rms(x),
        2000,
    ),
    "a power that vanishes": (
        "<float two = {2}> { s = Pow(x, two) m = ReduceMean<axes = [1]>(s) r = Sqrt(m) a = Add(r, two) d = Mul(a, r) "
        "q = Sub(x, d) y = Add(q, x) }",
        lambda x: 2 * x - (np.sqrt((x * x).mean(1, keepdims=True)) + 2) * np.sqrt((x * x).mean(1, keepdims=True)),
        3e-4,
    ),
    "a logarithm with a floor": (
        "<float f = {1e-10}> { s = Mul(x, x) m = Max(s, f) y = Log(m) }",
        lambda x: np.log(np.maximum(x * x, 1e-10)),
        1,
    ),
    "a logarithm of a large product": (
        "<float c = {1048576}, float one = {1}> { a = Abs(x) p = Mul(a, c) s = Add(p, one) y = Log(s) }",
        lambda x: np.log(np.abs(x) * 2**20 + 1),
        1,
    ),
    "a constant with two readers": (
        "<float c = {1000}> { p = Mul(x, c) q = Mul(p, c) d = Div(q, c) e = Div(d, c) "
        "t = Tanh(e) r = Div(p, c) y = Add(t, r) }",
        lambda x: np.tanh(x) + x,
        1,
    ),
    "a bias and a bound": (
        "<float[64,64] w = {WEIGHTS}, float b = {90000}, float top = {150000}, float c = {1e-5}> "
        "{ p = MatMul(x, w) s = Add(p, b) m = Min(s, top) y = Mul(m, c) }".replace(
            "WEIGHTS", ", ".join(map(str, (np.eye(64) * 1e5).ravel()))
        ),
        lambda x: np.minimum(x * 1e5 + 9e4, 1.5e5) * 1e-5,
        1,
    ),
}


def model_of(body):
    return parse(f"(float[4,64] x) => (float[4,64] y) {body}", 17)


def in_half(model, x, folder):
    onnx.save(model, folder / "half.onnx")
    return runner.load(folder / "half.onnx", {"options": {"flaw": "half"}})({"x": x})[0]


def error_of(got, wanted):
    return np.nan_to_num(np.linalg.norm(got - wanted) / np.linalg.norm(wanted), nan=np.inf)


@pytest.mark.parametrize("name", CASES)
def test_a_rescaled_model_is_right_in_float16_and_the_same_in_float32(name, tmp_path):
    body, compute, magnitude = CASES[name]
    x = X * np.float32(magnitude)
    x[0, :8] = 0
    wanted, arguments = compute(x.astype(np.float64)), {"range": {"x": (-magnitude, magnitude)}, **HALF}
    result = fixer.fix(model_of(body), **arguments)
    assert rules_of(result) - {"float16-norm"} == {"float16-range"}
    assert error_of(in_half(model_of(body), x, tmp_path), wanted) > 0.02
    assert error_of(in_half(result.model, x, tmp_path), wanted) < 0.005
    for scale in (1, 1e4, 1e-4):
        assert_close(in_onnxruntime(result.model, {"x": x * np.float32(scale)}), [np.float32(compute(x * scale))])
    assert not fixer.fix(result.model, **arguments).changed


@pytest.mark.parametrize("name", ["a mean of squares", "a logarithm with a floor", "a logarithm of a large product"])
@needs("qnn")
def test_the_npu_takes_what_was_rescaled(name):
    body, compute, magnitude = CASES[name]
    result = fixer.fix(model_of(body), target="qnn", range={"x": (-magnitude, magnitude)})
    for x in (X * np.float32(magnitude), X * 0):
        assert_close(run_in("qnn", result.model, [{"x": x}])[0], [np.float32(compute(x))], 2e-2)


def test_a_model_that_fits_is_left_alone():
    assert not fixer.fix(model_of(CASES["a mean of squares"][0]), range={"x": (-8, 8)}, **HALF).changed


@pytest.mark.parametrize("mask", ["stored", "computed"])
def test_a_mask_is_not_brought_into_range_beside_a_value_that_is(mask, tmp_path):
    body = (
        "<float stored = {-3.4e38}, float high = {3.4e38}, float zero = {0}> { computed = Neg(high) "
        "s = Mul(x, x) m = ReduceMean<axes = [1]>(s) r = Sqrt(m) d = Div(x, r) "
        f"keep = Greater(x, zero) w = Where(keep, d, {mask}) y = Softmax(w) }}"
    )
    x = X * np.float32(2000)
    x[:, 0] = 2000
    powers = np.where(x > 0, np.exp(x / rms(x.astype(np.float64))), 0)
    result = fixer.fix(model_of(body), inputs={"x": x}, range={"x": (1, 2000)}, **HALF)
    assert error_of(in_half(result.model, x, tmp_path), powers / powers.sum(1, keepdims=True)) < 0.005


def test_a_nan_passes_the_floor():
    result = fixer.fix(model_of(CASES["a logarithm with a floor"][0]), range={"x": (-100, 100)}, **HALF)
    assert "Where" in {node.op_type for node in result.model.graph.node}
    assert np.isnan(in_onnxruntime(result.model, {"x": X * np.nan})[0]).all()


def test_an_overflow_that_no_factor_passes_is_refused_at_its_cause():
    body = "{ [grow] e = Exp(x) s = Sin(x) p = Mul(e, s) q = Div(p, e) y = Tanh(q) }"
    finding = refusal(model_of(body), range={"x": (-20, 20)}, **HALF)
    assert finding.node == "grow" and "e+08, and float16 overflows above 65504" in finding.message


def test_advice_on_a_range_is_given_only_where_that_range_passes():
    model = "(float[n,8] x) => (float[n,8] y) { y = Identity(x) }"
    assert "--range x=-32:32" in refusal(model, **flawed("large")).action
    assert fixer.fix(parse(model), range={"x": (-32, 32)}, **flawed("large")).ok
    for flaw in ("sign", "gain"):
        action = refusal(model, **flawed(flaw)).action
        assert "--range" not in action and "--rest" not in action and "--pin" not in action


# The nodes after the squares `s`, and the same in numpy.
NORMS = {
    "RMSNorm": ("m = ReduceMean<axes = [1]>(s) a = Add(m, e) r = Sqrt(a) y = Div(x, r)", lambda x: x / rms(x)),
    "an inverse root": (
        "m = ReduceMean<axes = [-1]>(s) a = Add(e, m) r = Pow(a, inverse) y = Mul(x, r)",
        lambda x: x / rms(x),
    ),
    "a clipped sum": (
        "m = ReduceSum(s, axes) a = Clip(m, e) r = Sqrt(a) y = Div(x, r)",
        lambda x: x / np.sqrt(np.maximum((x * x).sum(1, keepdims=True), 1e-6)),
    ),
    "L2 without the axis": (
        "m = ReduceSum<keepdims = 0>(s, axes) a = Max(m, e) r = Sqrt(a) c = Unsqueeze(r, axes) y = Div(x, c)",
        lambda x: x / np.sqrt(np.maximum((x * x).sum(1, keepdims=True), 1e-6)),
    ),
}
_NUMBERS = "<float e = {1e-6}, float inverse = {-0.5}, int64[1] axes = {1}>"


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_right_on_a_quiet_row_beside_a_loud_one(name, tmp_path):
    nodes, compute = NORMS[name]
    result = fixer.fix(model_of(f"{_NUMBERS} {{ s = Mul(x, x) {nodes} }}"), range={"x": (-3000, 3000)}, **HALF)
    assert "float16-norm" in rules_of(result)
    x = X * np.float32([[3000], [0.01], [1.5], [0]])
    wanted = compute(x.astype(np.float64))
    assert_close(in_onnxruntime(result.model, {"x": x}), [np.float32(wanted)], 1e-5)
    assert_close([in_half(result.model, x, tmp_path)], [np.float32(wanted)], 1e-2)


@needs("qnn")
def test_torchs_normalize_is_right_on_a_quiet_row_on_the_npu():
    body = "<float e = {1e-12}> { n = ReduceL2<axes = [1]>(x) r = Clip(n, e) y = Div(x, r) }"
    result = fixer.fix(model_of(body), target="qnn", range={"x": (-2000, 2000)})
    x = X * np.float32([[2000], [0.01]] * 2)
    assert_close(run_in("qnn", result.model, [{"x": x}])[0], [x / np.linalg.norm(x, axis=1, keepdims=True)], 1e-2)


def test_a_norm_whose_squares_have_another_reader_keeps_them():
    body = f"{_NUMBERS} {{ s = Mul(x, x) m = ReduceMean<axes = [1]>(s) a = Add(m, e) r = Sqrt(a) y = Div(s, r) }}"
    result = fixer.fix(model_of(body), range={"x": (-300, 300)}, **HALF)
    assert "float16-norm" not in rules_of(result)
    assert_close(in_onnxruntime(result.model, {"x": X * 300}), [(X * 300) ** 2 / rms(X * 300)])


def test_the_needs_line_has_the_magnitudes_that_the_factors_were_fitted_to():
    model = CASES["a logarithm with a floor"][0]
    assert fixer.fix(model_of(model), inputs={"x": X / 50}, **HALF).conditions == ("|x| <= 0.019",)
    assert not fixer.fix(model_of(model), range={"x": (-1, 1)}, **HALF).conditions
    squares = "{ s = Mul(x, x) m = ReduceMax<axes = [1]>(s) r = Sqrt(m) y = Add(x, r) }"
    assert fixer.fix(model_of(squares), range={"x": (-3e4, 3e4)}, **HALF).conditions == ("max |x| >= 1 in each row",)


def test_scaling_up_leaves_room_for_an_input_that_lines_up_with_the_weights(tmp_path):
    weights = np.random.default_rng(1).normal(0, 0.1, (64, 64)).astype(np.float32)
    stored = f"<float[64,64] w = {{{', '.join(map(str, weights.ravel()))}}}, float f = {{1e-10}}>"
    result = fixer.fix(model_of(f"{stored} {{ h = MatMul(x, w) s = Mul(h, h) m = Max(s, f) y = Log(m) }}"), **HALF)
    assert rules_of(result) == {"float16-range"} and result.conditions == ("|x| <= 3",)
    x = 3 * np.sign(weights.T[:4])
    assert np.allclose(in_half(result.model, x, tmp_path).diagonal(), np.log((x @ weights).diagonal() ** 2), atol=0.01)


def test_an_output_past_the_range_is_refused_and_not_rescaled():
    body = "{ s = Mul(x, x) y = Abs(s) }"
    with pytest.raises(fixer.NotMendedError) as error:
        fixer.fix(model_of(body), range={"x": (-1000, 1000)}, **HALF)
    assert not error.value.result.repairs


@needs("qnn")
def test_small_probabilities_keep_their_digits_on_the_npu():
    body = "<float b = {BIAS}> { s = Add(x, b) p = Sigmoid(s) y = Identity(p) }"
    for bias in ("0", "-10"):
        assert not fixer.fix(model_of(body.replace("BIAS", bias)), target="qnn").changed
    result = fixer.fix(model_of(body.replace("BIAS", "-6")), target="qnn")
    assert rules_of(result) == {"small-probabilities"} and not fixer.fix(result.model, target="qnn").changed
    assert not fixer.fix(model_of(body.replace("BIAS", "-6")), target="qnn", without=["Where", "Exp"]).changed
    for x in (X, X * 3 + 6, X + 100):
        wanted = 1 / (1 + np.exp(6 - x.astype(np.float64)))
        assert np.allclose(run_in("qnn", result.model, [{"x": x}])[0][0], wanted, rtol=0.01, atol=0)
        assert np.allclose(in_onnxruntime(result.model, {"x": x})[0], wanted, rtol=1e-5, atol=0)
    far_below = np.linspace(-160, -164, X.size, dtype=np.float32).reshape(X.shape)
    assert not run_in("qnn", result.model, [{"x": far_below}])[0][0].any()

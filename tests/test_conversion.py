"""`--precision`. Each result is run in numpy's own float16, and held against a formula in float64."""

import itertools
import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.numpy_helper import from_array, to_array

import fixer
from benchmarks import conversions, real_float16
from fixer import limits
from fixer.precision.converting import fewest_casts, from_graph, from_runs
from fixer.retyping.weights import Weights
from fixer.verify import real_rounding
from fixer.verify.target_runs import on_samples

from .support import excuses_of, flawed, in_onnxruntime, needs, parse, refusal, rules_of, save

WIDTH = 24
RANDOM = np.random.default_rng(0)
W, V = (RANDOM.standard_normal((2, WIDTH, WIDTH)) / 5).astype(np.float32)
X = RANDOM.standard_normal((4, WIDTH)).astype(np.float32)
LOWEST = float(np.finfo(np.float32).min)


def model_of(body, inputs="", constants="", outputs="float[n,24] y", opset=18, tail="", imports=None, **arrays):
    """`h` is a product of the input, and `t` goes into a second one."""
    stored = f"<{constants}>" if constants else ""
    text = (
        f"(float[n,24] x{inputs}) => ({outputs}) {stored} {{ h = MatMul(x, w) \n {body} \n y = MatMul(t, v) }} {tail}"
    )
    model = parse(text, opset, imports)
    model.graph.initializer.extend(from_array(array, name) for name, array in ({"w": W, "v": V} | arrays).items())
    return model


def converted(model, **options):
    return fixer.fix(model, **{"precision": "float16", **options})


def error_of(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def in_half(result, **feeds):
    return real_float16.runner(result.model)({"x": X} | feeds)[0]


def causes(result):
    return {rule.removeprefix("float32-") for rule in rules_of(result, "note") if rule.startswith("float32-")}


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def stays_the_same(result, **options):
    return converted(result.model, **options).model == result.model


PLAIN = "t = Tanh(h)"


def test_a_plain_model_gets_a_cast_at_each_end_and_keeps_its_names():
    result = converted(model_of(PLAIN))
    graph = result.model.graph
    assert [node.op_type for node in graph.node] == ["Cast", "MatMul", "Tanh", "MatMul", "Cast"]
    assert (graph.input, graph.output) == (model_of(PLAIN).graph.input, model_of(PLAIN).graph.output)
    assert [(each.name, to_array(each).tolist()) for each in graph.initializer] == [
        ("w", W.astype(np.float16).tolist()),
        ("v", V.astype(np.float16).tolist()),
    ]
    assert error_of(in_half(result), np.tanh(X @ W) @ V) < 2e-3
    assert result.precision == fixer.Precision("float16", 1, 1, 2, 0, 2)
    assert not causes(result) and stays_the_same(result)


POSITIONS = np.array([[3001], [4097], [50_001], [70_003]])
MASK = np.array([[1] * 24, [0] * 24, [1] * 12 + [0] * 12, [0] * 23 + [1]])
RATES = np.geomspace(1, 1e-2, WIDTH).astype(np.float32)
SILENT = X * np.array([[1], [0], [1e-4], [1]], np.float32)
# The model, the cause, the other inputs, and `t` from `h`.
NEEDS = {
    "positions": (
        model_of("p = Cast<to = 1>(at) a = Mul(p, rates) c = Cos(a) t = Mul(h, c)", ", int64[n,1] at", rates=RATES),
        "index",
        {"at": POSITIONS},
        lambda h: h * np.cos(POSITIONS.astype(np.float32) * RATES),
    ),
    "positions by an outer product": (
        model_of("a = MatMul(at, rates) c = Sin(a) t = Mul(h, c)", ", float[n,1] at", rates=RATES[None]),
        "index",
        {"at": POSITIONS.astype(np.float32)},
        lambda h: h * np.sin(POSITIONS.astype(np.float32) * RATES),
    ),
    "an index in floats": (
        model_of(
            "a = Add(at, one) i = Cast<to = 7>(a) j = Mod(i, rows) g = Gather(table, j) t = Add(h, g)",
            ", float[n] at",
            "float one = {1}, int64 rows = {24}",
            table=V,
        ),
        "index",
        {"at": POSITIONS[:, 0].astype(np.float32)},
        lambda h: h + V[(POSITIONS[:, 0] + 1) % 24],
    ),
    "a stored table of positions": (
        model_of(
            "d = Sub(grid, start) t = Mul(h, d)",
            constants="float start = {4096}",
            grid=np.arange(4096, 4120, dtype="f"),
        ),
        "index",
        {},
        lambda h: h * np.arange(24),
    ),
    "the lowest float32": (
        model_of(
            "k = Cast<to = 1>(mask) o = Sub(one, k) b = Mul(o, low) s = Add(h, b) t = Softmax(s)",
            ", int64[n,24] mask",
            f"float one = {{1}}, float low = {{{LOWEST}}}",
        ),
        "mask",
        {"mask": MASK},
        lambda h: softmax(np.where(MASK, h, LOWEST)),
    ),
    "a mask that is fed": (
        model_of("s = Add(h, bias) t = Softmax(s)", ", float[n,24] bias"),
        "mask",
        {"bias": np.where(MASK, 0, LOWEST).astype(np.float32)},
        lambda h: softmax(np.where(MASK, h, LOWEST)),
    ),
    "a mask of -10,000": (
        model_of(
            "k = Cast<to = 1>(mask) o = Sub(one, k) b = Mul(o, low) s = Add(h, b) t = Softmax(s)",
            ", int64[n,24] mask",
            "float one = {1}, float low = {-10000}",
        ),
        "mask",
        {"mask": MASK},
        lambda h: softmax(h - 1e4 * (1 - MASK)),
    ),
    "a bias by position": (
        model_of(
            "z = Shape<end = 1>(x) p = Cast<to = 1>(z) s = Add(h, p) t = Softmax(s)",
        ),
        "index",
        {"x": np.tile(X, (1000, 1))},
        softmax,
    ),
    "the logarithm of what a probability leaves": (
        model_of("p = Sigmoid(h) q = Sub(one, p) t = Log(q)", constants="float one = {1}"),
        "range",
        {"x": X * 3.5},
        lambda h: -np.logaddexp(0, h),
    ),
    "an exponent": (
        model_of("e = Exp(h) s = ReduceSum(e, last) t = Div(e, s)", constants="int64[1] last = {-1}"),
        "range",
        {"x": 3 * np.sign(W.T[:4])},
        softmax,
    ),
    "a floor": (
        model_of("p = Mul(h, h) e = Add(p, floor) t = Log(e)", constants="float floor = {1e-10}"),
        "small-constant",
        {"x": SILENT * np.array([[0], [1], [0], [0]], np.float32)},
        lambda h: np.log(h * h + 1e-10),
    ),
    "a norm that is written out": (
        model_of("s = Mul(h, h) m = ReduceMean(s, last) r = Sqrt(m) t = Div(h, r)", constants="int64[1] last = {-1}"),
        "range",
        {"x": X * 500},
        lambda h: h / np.sqrt((h * h).mean(-1, keepdims=True)),
    ),
    "a sum over a dynamic axis": (
        model_of(
            "a = Abs(h) s = ReduceSum(a, first) q = Div(a, s) t = Mul(q, many)",
            constants="int64[1] first = {0}, float many = {1024}",
        ),
        "inner-sum",
        {"x": np.tile(X, (40_000, 1))},
        lambda h: np.abs(h) / np.abs(h).sum(0) * 1024,
    ),
}


@pytest.mark.parametrize("product", ["f = Transpose(a) g = MatMul(f, a)", 'g = Einsum<equation = "ni,nj->ij">(a, a)'])
def test_a_product_along_a_dynamic_axis_stays(product):
    model = model_of(f"a = Abs(h) {product} m = ReduceMax(g) q = Div(g, m) t = MatMul(h, q)")
    result, many = converted(model), np.tile(X, (40_000, 1))
    h = many.astype(np.float64) @ W
    gram = np.abs(h).T @ np.abs(h)
    assert causes(result) == {"inner-sum"} and error_of(in_half(result, x=many), h @ gram / gram.max() @ V) < 1e-2
    assert "inner-sum" not in causes(converted(model, pin={"n": 4}))


@pytest.mark.parametrize("verify", ["run", "static"])
@pytest.mark.parametrize("case", NEEDS)
def test_what_the_graph_shows_to_need_float32_is_right_on_inputs_that_no_run_had(case, verify):
    model, cause, feeds, middle = NEEDS[case]
    result = converted(model, verify=verify)
    assert cause in causes(result)
    assert (result.precision.products, result.precision.products_in_float32) == (2, 0)
    assert error_of(in_half(result, **feeds), middle(feeds.get("x", X).astype(np.float64) @ W) @ V) < 1e-2
    assert stays_the_same(result, verify=verify)


@pytest.mark.parametrize(
    ("body", "inputs", "constants"),
    [
        ("t = Clip(h, zero, top)", "", "float zero = {0}, float top = {3.4e38}"),
        ("k = Cast<to = 1>(keep) t = Mul(h, k)", ", bool[n,24] keep", ""),
        ("k = Cast<to = 1>(pixels) s = Div(k, white) t = Add(h, s)", ", uint8[n,24] pixels", "float white = {255}"),
        ("s = Where(keep, h, low) t = Softmax(s)", ", bool[n,24] keep", "float low = {-10000}"),
        ("m = ReduceMean(h, last) t = Sub(h, m)", "", "int64[1] last = {-1}"),
        ("c = Cast<to = 1>(h) t = CastLike(c, x)", "", ""),
        ("e = EyeLike(h) t = Add(h, e)", "", ""),
        ("t = Mul(h, factor)", "", "float factor = {1e-3}"),
    ],
)
def test_a_near_miss_is_all_converted(body, inputs, constants):
    result = converted(model_of(body, inputs, constants))
    assert not causes(result)
    assert (result.precision.arithmetic_share, result.precision.casts) == (1, 2)


AMPLIFYING = model_of("g = Mul(h, gain) t = Softsign(g)", constants="float gain = {2000}")


def softsign(values):
    return values / (1 + np.abs(values))


@pytest.mark.parametrize("told", [{"range": {"x": (-40, 40)}}, {"inputs": {"x": X * 16}}], ids=["range", "inputs"])
def test_a_value_that_the_runs_show_past_the_range_stays(told):
    result = converted(AMPLIFYING, metric="cosine=0.99", **told)
    assert causes(result) == {"range"}
    assert error_of(in_half(result, x=X * 16), softsign(X * 32_000.0 @ W) @ V) < 1e-2


@pytest.mark.parametrize(("peak", "kept"), [(12_000, set()), (20_000, {"range"})])
def test_a_value_needs_headroom_above_the_given_inputs(peak, kept):
    gain = peak / np.abs(X @ W).max()
    model = model_of("g = Mul(h, gain) t = Softsign(g)", constants=f"float gain = {{{gain}}}")
    flat = np.tile(X[np.abs(X @ W).max(1).argmax()], (4, 1))
    assert causes(converted(model, inputs={"x": flat}, range={"x": (0, 0)}, metric="cosine=0.9")) == kept


def test_without_inputs_it_states_the_magnitudes_that_it_holds_for():
    (condition,) = converted(model_of("t = Relu(h)", w=W * 4)).conditions
    assert condition == "-32 <= x <= 255"
    # Noise on the scale of pixels would pass, and a white image does not.
    gated = converted(model_of("t = Mul(h, h)", w=W * 0.45))
    assert gated.conditions == ("|x| <= 32",) and np.isfinite(in_half(gated, x=np.full_like(X, 32))).all()
    assert converted(model_of("t = Relu(h)"), range={"x": (-3, 3)}).conditions == ()


def test_it_says_where_nothing_could_be_measured(monkeypatch):
    monkeypatch.setattr(from_runs.peaks, "measured", lambda *_, **__: [])
    assert "could not be measured" in converted(model_of(PLAIN)).verification.unchecked[0]
    assert refusal(model_of(PLAIN), precision="float16", strict=True).rule == "strict"


def test_the_sum_inside_a_mean_counts():
    model = parse("(float[1,2,64,64] x) => (float[1,2,1,1] y) { c = Conv(x, w) y = GlobalAveragePool(c) }")
    model.graph.initializer.append(from_array(np.eye(2, dtype="f").reshape(2, 2, 1, 1), "w"))
    assert causes(converted(model, range={"x": (0, 255)})) == {"inner-sum"}
    assert not causes(converted(model, range={"x": (0, 1)}))


CANCELLING = model_of("a = Add(h, big) b = Sub(a, big) t = Tanh(b)", constants="float big = {1000}")


def test_the_nodes_whose_rounding_does_harm_are_found():
    result = converted(CANCELLING)
    assert causes(result) == {"accuracy"} and result.precision.products == 2
    assert error_of(in_half(result), np.tanh(X @ W) @ V) < 2e-3
    assert stays_the_same(result)
    # The CPU alone would have passed it.
    blind = converted(CANCELLING, verify="static")
    assert error_of(in_onnxruntime(blind.model, {"x": X})[0], np.tanh(X @ W) @ V) < 2e-3
    assert error_of(in_half(blind), np.tanh(X @ W) @ V) > 0.05


def test_a_metric_decides_where_it_is_given():
    model = model_of("a = Add(h, big) b = Sub(a, big) t = Tanh(b)", constants="float big = {20}")
    assert not causes(converted(model, inputs={"x": X}))
    result = converted(model, inputs={"x": X}, metric="relative=0.001")
    assert causes(result) == {"accuracy"}
    assert error_of(in_half(result), np.tanh(X @ W) @ V) < 1e-3
    assert "float32" in refusal(model, precision="float16", inputs={"x": X}, metric="relative=1e-6").message


@pytest.mark.parametrize("flaw", ["no analysis", "no search", "wrong weights"])
@pytest.mark.parametrize("more", [{}, {"metric": "cosine=0.999"}, {"rest": "rest.onnx"}, {"target": "spec"}], ids=str)
def test_a_planted_flaw_never_exits_0(flaw, more, monkeypatch, fix):
    monkeypatch.setattr(limits, "RUNS_OF_BLAME", 0)
    model = {"no analysis": NEEDS["a floor"][0], "no search": CANCELLING, "wrong weights": model_of(PLAIN)}[flaw]
    if flaw == "no analysis":
        monkeypatch.setattr(from_graph, "needing_float32", lambda *_, **__: {})
        monkeypatch.setattr(from_runs.Magnitudes, "needing_float32", lambda *_: ({}, []))
    if flaw == "wrong weights":
        monkeypatch.setattr(Weights, "converted", lambda _, each: from_array(to_array(each).astype("e").T))
    found = refusal(model, destination="out.onnx", precision="float16", **more)
    assert "simulated float16" in found.message


OVERFLOWING = model_of("a = MatMul(h, large) b = MatMul(a, small) t = Tanh(b)", large=V * 3e4, small=W / 3e4)


def test_many_products_in_float32_are_refused_unless_mixed_is_asked_for():
    found = refusal(OVERFLOWING, precision="float16")
    assert "2 of 4 products" in found.message and "--precision mixed" in found.action
    result = converted(OVERFLOWING, precision="mixed")
    assert (result.precision.products, result.precision.products_in_float32) == (2, 2)
    assert error_of(in_half(result), np.tanh(X @ W @ V @ W) @ V) < 5e-3
    assert stays_the_same(result, precision="mixed")
    assert "2 of 4 products" in refusal(result.model, precision="float16").message


def test_a_weight_with_readers_of_both_types_is_stored_once():
    model = model_of("g = Mul(h, gain) p = MatMul(g, w) t = Softsign(p)", constants="float gain = {10000}")
    result = converted(model, range={"x": (-3, 3)}, metric="cosine=0.9")
    assert sorted(each.data_type for each in result.model.graph.initializer if each.dims) == [1, 10]


BRANCHES = """t = If(flag) <
    then_branch = a () => (float[n,24] r) { e = Mul(h, gain) r = Softsign(e) },
    else_branch = b () => (float[n,24] r) { e = MatMul(h, v) r = Tanh(e) }>"""


def test_each_branch_is_measured_and_converted():
    result = converted(
        model_of(BRANCHES, ", bool flag", "float gain = {2000}"), range={"x": (-9, 9)}, metric="cosine=0.99"
    )
    assert causes(result) == {"range"} and result.precision.products == 3
    assert error_of(in_half(result, x=X * 16, flag=np.array(True)), softsign(X * 32_000.0 @ W) @ V) < 1e-2
    assert error_of(in_half(result, flag=np.array(False)), np.tanh(X @ W @ V) @ V) < 5e-3


def test_a_branch_that_no_input_takes_stays():
    model = model_of(
        f"m = ReduceMax<keepdims = 0>(h) s = Sub(m, far) flag = Less(s, m) {BRANCHES}",
        constants="float gain = {2}, float far = {-1}",
    )
    model.graph.node[4].attribute[0].g.node[0].input[1] = "huge"
    model.graph.initializer.append(from_array(np.float32(3e4), "huge"))
    assert "unmeasured" in causes(converted(model))


def test_the_body_of_a_sequence_map_is_converted_and_its_input_gets_a_bound():
    model = parse(
        """(seq(float[2,24]) rows) => (seq(float[2,24]) y) { y = SequenceMap(rows) <body = b
        (float[2,24] e) => (float[2,24] r) { p = MatMul(e, w) q = Mul(p, p) r = MatMul(q, w) }> }"""
    )
    model.graph.initializer.append(from_array(W, "w"))
    result = converted(model)
    assert result.precision.products == 2 and result.conditions[0].startswith("|rows| <= ")
    assert error_of(in_onnxruntime(result.model, {"rows": [X[:2]]})[0][0], (X[:2] @ W) ** 2 @ W) < 5e-3


def test_a_converted_model_is_refused_on_a_range_that_it_does_not_hold():
    model = parse(
        "(float[1,2,8,8] x) => (float[1,2,1,1] y) { c = Conv(x, w) r = Relu(c) d = Conv(r, v) y = GlobalMaxPool(d) }"
    )
    model.graph.initializer.extend(
        from_array(np.full((2, 2, 3, 3), gain, "f"), name) for name, gain in {"w": 1, "v": 1e-3}.items()
    )
    half = converted(model, range={"x": (0, 1)}).model
    assert "float32 original" in refusal(half, precision="float16", range={"x": (0, 60_000)}).action


def test_the_new_values_are_annotated_too():
    result = converted(model_of(PLAIN), annotate=True)
    assert len(result.model.graph.value_info) == 4 and stays_the_same(result, annotate=True)


def test_a_sum_that_a_loop_carries_does_not_stall():
    loop = """t = Loop(turns, yes, h) <body = b (int64 i, bool c, float[n,24] s) => (bool d, float[n,24] r) {
        d = Identity(c) p = MatMul(x, v) q = Sigmoid(p) r = Add(s, q) }>"""
    result = converted(model_of(loop, ", int64 turns", "bool yes = {1}"))
    assert causes(result) == {"inner-sum"}
    assert error_of(in_half(result, turns=np.array(3000)), (X @ W + 3000 / (1 + np.exp(-X @ V))) @ V) < 5e-3


def test_a_state_that_decays_slowly_does_not_drift():
    loop = """t = Loop(turns, yes, h) <body = b (int64 i, bool c, float[n,24] s) => (bool d, float[n,24] r) {
        d = Identity(c) r = Mul(s, decay) }>"""
    result = converted(model_of(loop, ", int64 turns", "bool yes = {1}, float decay = {0.9998}"))
    assert error_of(in_half(result, turns=np.array(3000)), X @ W * 0.9998**3000 @ V) < 5e-3


@pytest.mark.parametrize(("test", "kept"), [("Equal", set()), ("LessOrEqual", {"inner-sum"})])
def test_a_product_with_a_mask_stays_only_if_it_adds_up(test, kept):
    body = f"""z = Shape<end = 1>(x) n = Squeeze(z) r = Range(zero, n, one) c = Unsqueeze(r, last) b = {test}(r, c)
        m = Cast<to = 1>(b) p = MatMul(m, h) t = Tanh(p)"""
    assert (
        causes(converted(model_of(body, constants="int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}"))) == kept
    )


def test_a_product_that_reads_a_growing_sum_stays():
    body = "a = Abs(h) s = ReduceSum(a, first) p = MatMul(s, w) m = ReduceL1(p) q = Div(p, m) t = Mul(h, q)"
    result, many = converted(model_of(body, constants="int64[1] first = {0}")), np.tile(X, (40_000, 1))
    summed = np.abs(X @ W).sum(0) @ W
    assert error_of(in_half(result, x=many)[:4], X @ W * summed / np.abs(summed).sum() @ V) < 5e-3


def test_an_attention_node_keeps_a_mask_that_is_fed():
    body = "q = Unsqueeze(h, two) a = Attention(q, q, q, mask) b = Attention(a, a, a, mask) t = Squeeze(b, two)"
    model = model_of(body, ", float[n,n] mask", "int64[2] two = {0, 1}", opset=23)
    feeds = {"x": X, "mask": np.triu(np.full((4, 4), LOWEST, "f"), 1)}
    result = converted(model)
    assert causes(result) == {"mask"}
    assert error_of(in_half(result, **feeds), in_onnxruntime(model, feeds)[0]) < 5e-3


def test_a_scan_is_measured_inside():
    scan = """last, t = Scan(start, h) <num_scan_inputs = 1, scan_output_axes = [0], body = b
        (float[24] s, float[24] row) => (float[24] r, float[24] out) {
        g = Mul(row, gain) out = Softsign(g) p = MatMul(s, w) r = Tanh(p) }>"""
    result = converted(model_of(scan, constants="float gain = {30000}", start=X[0]), metric="cosine=0.9")
    assert "range" in causes(result) and np.isfinite(in_half(result)).all()


def test_each_call_of_a_function_gets_the_types_that_it_needs():
    tail = """<domain: "local", opset_import: ["": 18]> Scaled <by> (a) => (b) {
        k = Constant<value_float: float = @by>() b = Mul(a, k) }"""
    body = "a = local.Scaled<by = 0.5>(h) b = local.Scaled<by = 1e6>(a) c = local.Scaled<by = 1e-6>(b) t = Tanh(c)"
    result = converted(model_of(body, tail=tail, imports='"": 18, "local": 1'))
    assert result.precision.products == 2 and stays_the_same(result)
    assert error_of(in_half(result), np.tanh(X @ W / 2) @ V) < 2e-3


@pytest.mark.parametrize(
    ("listed", "ir_version", "types"), [("wv", 3, [10, 10]), ("wv", 8, [10, 10]), ("w", 8, [1, 10])]
)
def test_weights_that_are_listed_as_inputs(listed, ir_version, types):
    model = model_of(PLAIN, "".join(f", float[24,24] {name}" for name in listed), opset=8)
    model.ir_version = ir_version
    result = converted(model)
    assert [each.data_type for each in result.model.graph.initializer] == types
    assert error_of(in_onnxruntime(result.model, {"x": X})[0], np.tanh(X @ W) @ V) < 2e-3


def test_a_fused_operator_of_onnxruntime_is_converted():
    model = model_of("t = com.microsoft.FusedMatMul<alpha = 0.5>(h, w)", imports='"": 18, "com.microsoft": 1')
    result = converted(model)
    assert result.precision == fixer.Precision("float16", 1, 1, 3, 0, 2)
    assert error_of(in_onnxruntime(result.model, {"x": X})[0], X @ W @ W / 2 @ V) < 2e-3


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model_keeps_its_integers_and_its_quantizers_next_to_the_products():
    model = conversions.quantized(model_of(PLAIN, opset=17), [{"x": X}])
    result = converted(model, inputs={"x": X})
    makers = {name: node.op_type for node in result.model.graph.node for name in node.output}
    products = [node for node in result.model.graph.node if node.op_type == "MatMul"]
    assert {makers[name] for node in products for name in node.input} == {"DequantizeLinear"}
    assert result.precision.products == 2
    assert error_of(in_onnxruntime(result.model, {"x": X})[0], np.tanh(X @ W) @ V) < 0.05


@pytest.mark.parametrize(
    "text", ["(int64[n] x) => (int64[n] y) { y = Neg(x) }", "(double[n] x) => (double[n] y) { y = Neg(x) }"]
)
def test_a_model_without_float32_is_left_alone(text):
    result = converted(parse(text))
    assert result.sound and result.precision is None and rules_of(result, "note") == {"precision"}


def test_a_model_that_another_tool_has_converted_is_judged_and_left_alone():
    model = converted(model_of(PLAIN)).model
    del model.metadata_props[:]
    assert converted(model).sound
    wrong = converted(CANCELLING, verify="static").model
    assert "simulated float16" in refusal(wrong, precision="float16").message


def test_float32_that_was_joined_to_a_converted_model_is_converted():
    first, second = converted(model_of(PLAIN)).model, onnx.compose.add_prefix(model_of(PLAIN), "next/")
    result = converted(onnx.compose.merge_models(first, second, [("y", "next/x")]))
    assert result.precision.products == 4


def test_bfloat16_needs_an_opset_and_a_target_that_have_it():
    result = converted(NEEDS["an exponent"][0], precision="bfloat16", target="spec", range={"x": (-3, 3)})
    assert {each.data_type for each in result.model.graph.initializer} == {TensorProto.BFLOAT16, TensorProto.INT64}
    assert not causes(result) and error_of(in_half(result), softmax(X @ W) @ V) < 2e-2
    assert stays_the_same(result, precision="bfloat16", target="spec", range={"x": (-3, 3)})
    assert "no kernel for MatMul on bfloat16" in refusal(model_of(PLAIN), precision="bfloat16").message
    assert "at opset 11" in refusal(model_of(PLAIN, opset=11), precision="bfloat16", target="spec").message
    assert converted(model_of(PLAIN, opset=11), precision="bfloat16", target="spec", opset=13).precision.products == 2
    with pytest.raises(fixer.UsageError, match="holds bfloat16"):
        converted(result.model, target="spec")


def test_what_an_opset_lacks_is_lowered_first_and_then_kept_where_it_overflows():
    model = model_of("t = LayerNormalization(h, scale)", scale=np.ones(24, "f"))
    result = converted(model, opset=11, shape={"x": (4, 24)})
    assert "range" in causes(result) and result.model.opset_import[0].version == 11
    h = X * 500.0 @ W
    assert error_of(in_half(result, x=X * 500), (h - h.mean(1)[:, None]) / h.std(1)[:, None] @ V) < 5e-3
    assert stays_the_same(result, opset=11, shape={"x": (4, 24)})


def test_a_batch_is_freed_and_converted():
    model = model_of("t = Reshape(h, shape)", constants="int64[2] shape = {1, 24}")
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    assert error_of(in_half(converted(model, shape={"x": ("batch", 24)})), X @ W @ V) < 2e-3


def test_the_front_is_converted_and_the_rest_stays(fix):
    model = model_of(PLAIN, outputs="int64[2,k] z")
    model.graph.node.extend(parse("(float[n] y) => (float[n] z) { r = Relu(y) z = NonZero(r) }").graph.node)
    result = converted(model, destination="front.onnx", rest="rest.onnx", without="NonZero", inputs={"x": X})
    front, rest = onnx.load("front.onnx"), onnx.load("rest.onnx")
    assert result.precision.products == 2 and [node.op_type for node in rest.graph.node] == ["NonZero"]
    (crossed,) = real_float16.runner(front)({"x": X})
    assert in_onnxruntime(rest, {"r": crossed})[0].tolist() == np.argwhere(np.tanh(X @ W) @ V > 0).T.tolist()


@pytest.mark.parametrize("target", ["tract", pytest.param("openvino", marks=needs("openvino"))])
def test_the_converted_model_is_tried_in_the_target(target):
    result = converted(NEEDS["the lowest float32"][0], target=target)
    assert any(each.subject == f"the result in {target}" for each in result.verification.comparisons)
    assert stays_the_same(result, target=target)


@pytest.mark.parametrize(("mode", "kept"), [("cubic", {"unsupported"}), ("linear", set())])
def test_what_a_target_rejects_in_float16_stays(mode, kept):
    model = model_of(f't = Resize<mode = "{mode}">(h, , scales)', constants="float[2] scales = {1, 1}")
    assert causes(converted(model, target="webgpu", verify="static")) == kept


@pytest.mark.usefixtures("flawed_targets")
@pytest.mark.parametrize("flaw", ["gain", "nan", "sign"])
def test_a_flaw_of_the_target_is_refused(flaw):
    assert "flawed" in refusal(model_of(PLAIN), precision="float16", **flawed(flaw)).message


def test_a_reference_and_expected_outputs_are_held_against_real_rounding():
    assert converted(model_of(PLAIN), against=model_of(PLAIN), inputs={"x": X}, expect=[np.tanh(X @ W) @ V]).ok
    assert "simulated float16" in refusal(model_of(PLAIN), precision="float16", against=model_of("t = Relu(h)")).message


def ranking(gain):
    model = model_of(PLAIN, constants="int64[1] k = {3}", outputs="int64[n,3] best", v=V * gain)
    model.graph.node.extend(
        parse("(float[n] y) => (float[n] best) { s = Add(y, bias) top, best = TopK(s, k) }").graph.node
    )
    model.graph.initializer.append(from_array(np.r_[40, 30, 20, np.zeros(21)].astype("f"), "bias"))
    return model


def test_a_ranking_that_rounding_often_changes_needs_unsafe():
    assert converted(ranking(1)).ok
    crowded = ranking(1)
    crowded.graph.initializer[-1].CopyFrom(from_array(np.zeros(24, "f"), "bias"))
    crowded.graph.initializer[0].CopyFrom(from_array(np.array([24]), "k"))
    crowded.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 24
    found = refusal(crowded, precision="float16", dims={"n": 32})
    assert (found.status, found.operator) == ("unsafe", "TopK")
    assert converted(crowded, dims={"n": 32}, unsafe=True).ok


def language_model(table, middle="t = Tanh(h)", constants=""):
    model = parse(
        f"(int64[1,n] ids) => (float[1,n,24] y) {constants} {{ h = Gather(table, ids) {middle} y = MatMul(t, v) }}"
    )
    model.graph.initializer.extend([from_array(table.astype("f"), "table"), from_array(V, "v")])
    return model


VOCABULARY = np.random.default_rng(1).standard_normal((30_000, WIDTH))


@pytest.mark.parametrize(("token", "row"), [(102, 1e-4), (3777, 300)])
def test_special_tokens_and_outliers_are_tried(token, row):
    table = VOCABULARY.copy()
    table[token] = row
    result = converted(
        language_model(
            table,
            "a = Abs(h) b = Mul(a, h) c = Mul(b, h) m = ReduceMax(c, last) t = Div(c, m)",
            "<int64[1] last = {-1}>",
        )
    )
    assert error_of(in_half(result, ids=np.array([[token]]))[0, 0], V.sum(0)) < 2e-3


@pytest.mark.parametrize(("offset", "kept"), [(150, {"accuracy"}), (1, set())])
def test_an_error_that_other_tokens_show_too_is_not_excused(offset, kept):
    result = converted(language_model(VOCABULARY, "a = Add(h, big) t = Sub(a, big)", f"<float big = {{{offset}}}>"))
    assert causes(result) == kept and "amplified" not in excuses_of(result)


def test_random_tokens_are_drawn_again_only_for_a_small_error_on_a_few(monkeypatch):
    """The flaw is in the rows of the ids that the first sample has."""
    model = language_model(VOCABULARY)
    first = []
    monkeypatch.setattr(real_rounding, "on_samples", lambda *given: first.append(given[2][0]) or on_samples(*given))
    converted(model)
    monkeypatch.setattr(limits, "RUNS_OF_BLAME", 0)

    def with_rows_off_by(factor, rows):
        def convert(_, tensor):
            if tensor.name != "table":
                return from_array(V.astype("e"))
            array = VOCABULARY.copy()
            array[rows] *= factor
            return from_array(array.astype("e"))

        monkeypatch.setattr(Weights, "converted", convert)
        return model

    few = first[0].feeds["ids"]
    assert "amplified" in excuses_of(converted(with_rows_off_by(1.12, few)))
    assert refusal(with_rows_off_by(1.12, few), precision="float16", strict=True)
    assert refusal(with_rows_off_by(2, few), precision="float16")
    assert refusal(with_rows_off_by(1.12, slice(None)), precision="float16")


def test_a_cache_is_filled_with_what_the_model_writes():
    model = parse(
        """(float[1,n,24] x, float[1,past,24] cache) => (float[1,n,24] y, float[1,total,24] grown) {
        p = MatMul(x, w) k = Tanh(p) grown = Concat<axis = 1>(cache, k) keys = Transpose<perm = [0, 2, 1]>(grown)
        s = MatMul(k, keys) a = Softmax(s) y = MatMul(a, grown) }"""
    )
    model.graph.initializer.append(from_array(W, "w"))
    (bound,) = (each for each in converted(model).conditions if "cache" in each)
    assert bound.startswith("|cache| <= 0.9")


@pytest.mark.parametrize("verify", ["run", "static"])
@pytest.mark.parametrize("is_past_the_limit", [False, True])
def test_external_weights_are_streamed_and_the_old_data_is_left_behind(
    verify, is_past_the_limit, tmp_path, monkeypatch
):
    wide, narrow = np.random.default_rng(2).standard_normal((2, WIDTH, 20_000)).astype("f") / 50
    kept = np.arange(10_000)
    model = model_of(
        "a = MatMul(h, wide) b = MatMul(a, narrow) t = Tanh(b)", wide=wide, narrow=narrow.T.copy(), kept=kept
    )
    model.graph.output.append(onnx.helper.make_tensor_value_info("kept", TensorProto.INT64, [10_000]))
    source = save(model, tmp_path / "in" / "model.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 1 << 20 if is_past_the_limit else limits.PROTOBUF_BYTES)
    (tmp_path / "out").mkdir()
    result = converted(source, destination=tmp_path / "out" / "model.onnx", verify=verify)
    sizes = {folder: sum(each.stat().st_size for each in (tmp_path / folder).iterdir()) for folder in ("in", "out")}
    assert sizes["out"] < 0.56 * sizes["in"] and result.cost.bytes_after < 0.56 * sizes["in"]
    got, same = in_onnxruntime(result.destination, {"x": X})
    assert error_of(got, np.tanh(X @ W @ wide @ narrow.T) @ V) < 5e-3 and same.tolist() == kept.tolist()


def test_a_large_weight_past_the_range_is_found_without_a_run():
    wide = np.ones((WIDTH, 20_000), "f")
    wide[-1, -1] = 1e5
    model = model_of(
        "a = MatMul(h, wide) m = ReduceMax(a, last) t = Div(h, m)", constants="int64[1] last = {-1}", wide=wide
    )
    assert "range" in causes(converted(model, verify="static"))


@pytest.mark.parametrize("seed", range(40))
def test_no_other_choice_of_types_has_fewer_casts(seed):
    random, network, free = np.random.default_rng(seed), fewest_casts._Network(), range(6)
    everyone = [fewest_casts._FLOAT32, fewest_casts._HALF, *free]
    values = [[everyone[each] for each in random.choice(8, random.integers(2, 4), replace=False)] for _ in range(9)]
    for number, holders in enumerate(values):
        network.add_cast(f"value {number}", holders)

    def casts(wide):
        return sum(len({each == fewest_casts._FLOAT32 or each in wide for each in holders}) - 1 for holders in values)

    choices = (set(each) for count in range(7) for each in itertools.combinations(free, count))
    assert network.side_of_the_source() & set(free) == min(choices, key=lambda wide: (casts(wide), len(wide)))


def test_the_command_lists_each_part_and_gives_the_shares(fix, tmp_path):
    source = save(NEEDS["the lowest float32"][0], tmp_path / "in.onnx")
    (tmp_path / "pyproject.toml").write_text('[tool.onnx-fixer]\nprecision = "float16"')
    printed = fix(source, "out.onnx").out
    assert "float32-mask at Mul 'b'" in printed and "3 nodes stay in float32: Mul, Add, Softmax" in printed
    assert "2 of 2 products; 4 Casts" in printed
    (report,) = json.loads(fix(source, "out.onnx", "--format", "json").out)["files"]
    assert report["precision"]["weights_share"] == pytest.approx(1152 / 1154)
    assert (fix("--check", source).code, fix("--check", "out.onnx").code) == (1, 0)
    assert "write float16" in fix(source, "out.onnx", "--precision", "fp16").err
    assert "exclude each other" in fix(source, "out.onnx", "--without", "float16").err

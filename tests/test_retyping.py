"""A model without a type gives what it gave, keeps the type where it must, or is refused."""

import numpy as np
import onnx
import pytest

import fixer

from .support import assert_close, flawed, in_onnxruntime, needs, parse, refusal, rules_of

HIGHEST, LOWEST = 2**31 - 1, -(2**31)


def computes_in(model, dtype):
    """Whether a node other than a Cast or a Shape gives that type, in any graph."""
    values = fixer.infer(model).values
    nodes = (node for node in model.graph.node if node.op_type not in ("Cast", "Constant", "Shape", "Size"))
    return any(values[name].type == f"tensor({dtype})" for node in nodes for name in node.output)


def without(dtype, text, *, stays=False, imports=None, **feeds):
    """The result's outputs."""
    result = fixer.fix(parse(text, imports=imports), without=dtype)
    assert computes_in(result.model, dtype) == stays == ("without" in rules_of(result, "note"))
    assert not fixer.check(result.model, without=dtype).changed
    return in_onnxruntime(result.model, feeds)


@pytest.mark.parametrize(
    "masked",
    [
        "w = Where(hidden, low, v)",
        "s = Shape(x) f = ConstantOfShape<value = int64[1] {-9223372036854775808}>(s) w = Where(hidden, f, v)",
    ],
    ids=["scalar", "fill"],
)
def test_the_lowest_number_stays_the_lowest(masked):
    text = f"""(int32[n,3] x) => (int64[n] y) <int64 k = {{99}}, int64 low = {{-9223372036854775808}},
        int64[1] a = {{1}}> {{ v = Cast<to = 7>(x) hidden = Greater(v, k) {masked}
        y = ReduceMax<keepdims = 0>(w, a) }}"""
    x = np.int32([[-5, 100, -7], [100, 200, 300]])
    assert_close(without("int64", text, x=x), [np.int32([-5, LOWEST])])


@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("bound", [10**10, -(10**10)])
def test_a_bound_past_int32_is_past_all_its_numbers(op, bound):
    text = f"(int64[n] x) => (bool[n] y, bool[n] z) <int64 k = {{{bound}}}> {{ y = {op}(x, k) z = {op}(k, x) }}"
    x, compare = np.int32([HIGHEST, 0, LOWEST]), getattr(np, op.lower().replace("or", "_"))
    assert_close(without("int64", text, x=x), [compare(np.int64(x), bound), compare(bound, np.int64(x))])


@pytest.mark.parametrize("number", [10**12, 2**63 - 1])
def test_a_large_number_that_is_computed_with_keeps_its_type(number):
    text = f"""(int32[n] x) => (float[n] y) <int64 k = {{0}}, int64 big = {{{number}}}> {{ v = Cast<to = 7>(x)
        rare = Less(v, k) w = Where(rare, big, v) y = Cast<to = 1>(w) }}"""
    assert_close(without("int64", text, stays=True, x=np.int32([-1, 5])), [np.float32([number, 5])])
    assert refusal(text, without="int64", strict=True).rule == "without"


def test_the_cube_of_a_length_keeps_its_type():
    text = "(float[n] x) => (float y) { s = Size(x) q = Mul(s, s) c = Mul(q, s) y = Cast<to = 1>(c) }"
    assert_close(without("int64", text, stays=True, x=np.zeros(2000, np.float32)), [np.float32(8e9)])


MILLISECONDS = """(TYPE[n] seconds) => (float[n] y) <int64 k = {1000}, int64 day = {86400000}> {
    v = Cast<to = 7>(seconds) ms = Mul(v, k) r = Mod(ms, day) y = Cast<to = 1>(r) }"""


def test_a_timestamp_that_its_author_widened_stays_wide():
    got = without("int64", MILLISECONDS.replace("TYPE", "int32"), stays=True, seconds=np.int32([1798563318]))
    assert_close(got, [np.float32([1798563318 * 1000 % 86400000])])


def test_an_input_that_may_be_a_timestamp_is_narrowed_only_within_a_stated_range():
    text = MILLISECONDS.replace("TYPE", "int64")
    assert "--range seconds=0:1000" in refusal(text, without="int64").action
    stated = fixer.fix(parse(text), without="int64", range={"seconds": (0, 86400)})
    assert not computes_in(stated.model, "int64") and not stated.conditions
    assert "seconds < 2^21" in fixer.fix(parse(text), without="int64", unsafe=True).conditions


def test_a_label_that_the_output_cannot_hold_is_refused():
    text = "(int64[n] x) => (int64[n] y) { y = ai.onnx.ml.LabelEncoder<keys_int64s = [7], values_int64s = [VALUE]>(x) }"
    large, small = (parse(text.replace("VALUE", n), imports='"": 18, "ai.onnx.ml": 3') for n in ("9000000000000", "9"))
    assert "int32" in refusal(large, without="int64").message
    assert_close(in_onnxruntime(fixer.fix(small, without="int64").model, {"x": np.int32([7, 1])}), [np.int32([9, -1])])


def test_the_size_that_decides_a_sum_is_named():
    text = """(int16[b,samples] pcm) => (float[b] y) <int64[1] a = {1}> { v = Cast<to = 7>(pcm) m = Abs(v)
        s = ReduceSum<keepdims = 0>(m, a) y = Cast<to = 1>(s) }"""
    assert fixer.fix(parse(text), without="int64").conditions == ("samples < 2^16",)


@needs("openvino")
def test_int32_in_float32_is_a_condition():
    text = "(int32[n,4] x) => (int32[n,1] y) <int64[1] a = {1}> { y = ReduceMax(x, a) }"
    assert any(each.startswith("x < 2^") for each in fixer.fix(parse(text), target="openvino").conditions)


@pytest.mark.usefixtures("flawed_targets")
def test_an_integer_that_becomes_a_float16_is_a_condition():
    text = "(int32[1,4] position) => (float[1,4] y) { y = Cast<to = 1>(position) }"
    assert "position < 2^11" in fixer.fix(parse(text), **flawed("none", "flawed-device")).conditions


def test_the_smallest_double_stays_above_0():
    text = """(float[n] x) => (float[n] y) <double tiny = {2.2250738585072014e-308}> { d = Cast<to = 11>(x) a = Abs(d)
        m = Max(a, tiny) q = Div(d, m) y = Cast<to = 1>(q) }"""
    assert_close(without("double", text, x=np.float32([0, -3])), [np.float32([0, -1])])


def test_a_double_that_float32_cannot_hold_keeps_its_type():
    text = """(float[n] x) => (float[n] y) <double up = {1e200}, double down = {1e-200}> { d = Cast<to = 11>(x)
        a = Mul(d, down) b = Mul(a, up) y = Cast<to = 1>(b) }"""
    assert_close(without("double", text, stays=True, x=np.float32([2])), [np.float32([2])])


def test_large_integers_keep_their_double():
    text = """(int32[n] x) => (int32[n] y) <double day = {86400}> { c = Cast<to = 11>(x) d = Div(c, day) f = Floor(d)
        y = Cast<to = 6>(f) }"""
    x = np.int32([1700006399, 1700006400])
    assert_close(without("double", text, stays=True, x=x), [x // 86400])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((name, np.int32) for name in ("int8", "uint8", "int16", "uint16", "int64", "uint64", "bool")),
        *((name, np.float32) for name in ("float16", "bfloat16", "double")),
    ],
)
def test_inputs_and_outputs_of_every_type_are_retyped(old, new):
    x = np.eye(2, 3, dtype=new)
    assert_close(without(old, f"({old}[2,3] x) => ({old}[3,2] y) {{ y = Transpose(x) }}", x=x), [x.T])


def test_a_function_and_its_branches_lose_the_type():
    text = """(float[n] x, bool c) => (float[n] y) { y = local.f(x, c) } <domain: "local", opset_import: ["": 18]>
        f (v, k) => (w) { d = Cast<to = 11>(v) e = If(k) <then_branch = t () => (double[?] a) { a = Neg(d) },
        else_branch = o () => (double[?] b) { two = Constant<value = double {2}>() b = Mul(d, two) }>
        w = Cast<to = 1>(e) }"""
    model, x = parse(text, imports='"": 18, "local": 1'), np.float32([1, 2])
    fixed = fixer.fix(model, without="double").model
    assert "double" not in onnx.printer.to_text(fixed)
    assert_close(in_onnxruntime(fixed, {"x": x, "c": np.array(False)}), [2 * x])


def test_a_constant_with_two_readers_is_held_for_one_alone():
    text = """(int64[n] ids) => (int64[n] y, float z) <int64 far = {1000000000000}> { y = Min(ids, far)
        z = Cast<to = 1>(far) }"""
    assert_close(without("int64", text, ids=np.int32([3])), [np.int32([3]), np.float32(1e12)])


def test_an_overflow_is_mended_through_a_function():
    text = """(float16[n,4] x) => (float16[n,4] y) <float16 k = {23552}> { a = Mul(x, k) b = Mul(a, k)
        y = local.f(b, k) } <domain: "local", opset_import: ["": 18]>
        f (v, s) => (w) { h = Div(v, s) w = Div(h, s) }"""
    result, x = fixer.fix(parse(text, imports='"": 18, "local": 1')), np.float16([[1, 2, -3, 0]])
    assert "float16-overflow" in rules_of(result)
    assert_close(in_onnxruntime(result.model, {"x": x}), [x])


def test_two_masks_whose_sum_would_overflow_stay_wide():
    text = """(float[n,2] x, bool[n,2] p, bool[n,2] q) => (float[n,2] y) <double z = {0}, double low = {-1e300}> {
        d = Cast<to = 11>(x) a = Where(p, low, z) b = Where(q, low, z) s = Add(d, a) t = Add(s, b) m = Softmax(t)
        y = Cast<to = 1>(m) }"""
    hidden = np.ones((1, 2), bool)
    got = without("double", text, stays=True, x=np.float32([[1, 2]]), p=hidden, q=hidden)
    assert_close(got, [np.float32([[0.5, 0.5]])])


SUMMING = """(float[n] x) => (float y) <bool go = {1}, int64 z = {0}, int64 step = {STEP}> { k = Size(x)
    sum = Loop(k, go, z) <body = b (int64 i, bool c, int64 s) => (bool d, int64 r) { d = Identity(c) r = Add(s, step) }>
    y = Cast<to = 1>(sum) }"""


def test_a_sum_in_a_loop_is_bounded_by_its_turns():
    assert_close(
        without("int64", SUMMING.replace("STEP", "1000000"), stays=True, x=np.zeros(3000, "f")), [np.float32(3e9)]
    )
    assert fixer.fix(parse(SUMMING.replace("STEP", "1000")), without="int64").conditions == ("n < 2^21",)


def test_a_size_that_float32_would_round_is_bounded():
    text = "(float[n] x) => (double y) { k = Size(x) y = Cast<to = 11>(k) }"
    assert "n < 2^24" in fixer.fix(parse(text), without="double").conditions


def test_a_number_may_not_tie_with_the_constant_that_stands_for_the_largest():
    text = "(int64[n] ids) => (bool[n] y) <int64 most = {9223372036854775807}> { y = Less(ids, most) }"
    assert "ids < 2^30" in fixer.fix(parse(text), without="int64").conditions


@pytest.mark.parametrize(
    ("second", "nodes", "q", "wanted"),
    [
        (-3.4e38, "a = Where(p, low, zero) b = Where(q, second, zero) s = Sum(x, a, b)", [1, 1, 1], [1 / 3] * 3),
        (-1e300, "a = Where(p, low, x) s = Where(q, second, a)", [1, 0, 1], [0, 1, 0]),
    ],
    ids=["summed", "of two levels"],
)
def test_masks_that_float32_cannot_tell_apart_stay_double(second, nodes, q, wanted):
    text = f"""(double[3] x, bool[3] p, bool[3] q) => (double[3] y) <double zero = {{0}}, double low = {{-3.4e38}},
        double second = {{{second}}}> {{ {nodes} y = Softmax(s) }}"""
    feeds = {"x": np.zeros(3, np.float32), "p": np.ones(3, bool), "q": np.array(q, bool)}
    assert_close(without("double", text, stays=True, **feeds), [np.float32(wanted)])


@pytest.mark.parametrize("turn", ["r = Sub(s, e)", "t = Add(s, e) r = Add(e, t)"])
def test_a_scan_that_sums_is_bounded_by_its_length(turn):
    text = f"""(int64[n] x) => (int64 y) <int64 z = {{0}}> {{ y = Scan(z, x) <num_scan_inputs = 1,
        body = b (int64 s, int64 e) => (int64 r) {{ {turn} }}> }}"""
    assert "outgrow" in refusal(text, without="int64", range={"x": (0, 10**6)}).message
    assert any(
        line.startswith("n < ") for line in fixer.fix(parse(text), without="int64", range={"x": (0, 99)}).conditions
    )


@pytest.mark.parametrize("nodes", ["y = GreaterOrEqual(x, top)", "w = Where(p, top, x) y = Less(x, w)"])
def test_a_tie_with_the_largest_number_is_ruled_out(nodes):
    text = f"(int64[n] x, bool[n] p) => (bool[n] y) <int64 top = {{9223372036854775807}}> {{ {nodes} }}"
    assert "x < 2^30" in fixer.fix(parse(text), without="int64").conditions

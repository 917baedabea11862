"""Each excuse lets its own case pass, and no flaw that lies beside it."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import fixer

from .support import excuses_of, flawed, parse, refusal

pytestmark = pytest.mark.usefixtures("flawed_targets")


def test_a_float16_device_excuses_no_other_target_on_large_numbers():
    model = "(float[n,8] x) => (float[n,8] y) { s = Softsign(x) y = Add(s, x) }"
    options = {"target": ["flawed", "flawed-device"], "without": "Softsign"}
    assert fixer.fix(parse(model), **options).ok
    assert refusal(model, target_option={"flawed.flaw": "large"}, **options).rule == "flawed-rejects"


MASKED = """(float[n,8] x, bool[n,8] keep) => (float[n,8] y, float[n,8] z)
    <float zero = {0}, float huge = {-3.4e38}, float gain = {GAIN}> {
    scores = Mul(x, gain)  m = Where(keep, zero, huge)  s = Add(scores, m)  y = Softmax(s)  z = Abs(x) }"""


@pytest.mark.parametrize(
    ("gain", "condition"), [("0.01", "|x| <= 32767"), ("0.1", "-32 <= x <= 255"), ("10", "|x| <= 32")]
)
@pytest.mark.parametrize("is_split", [False, True])
def test_a_smaller_mask_is_promised_only_for_small_scores(gain, condition, is_split, tmp_path):
    options = flawed("huge", "flawed-device") | ({"without": "Abs", "rest": tmp_path / "rest.onnx"} if is_split else {})
    result = fixer.fix(parse(MASKED.replace("GAIN", gain)), tmp_path / "out.onnx", **options)
    assert "float16-mask" in [finding.rule for finding in result.repairs] and result.conditions == (condition,)


def test_a_smaller_mask_is_refused_for_a_range_of_large_scores():
    assert refusal(MASKED.replace("GAIN", "1"), range={"x": (-32768, 32767)}, **flawed("huge", "flawed-device"))


def test_a_smaller_mask_excuses_nothing_where_the_scores_are_small():
    options = {"target": ["flawed", "flawed-device"], "target_option": {"flawed-device.flaw": "huge"}}
    assert fixer.fix(parse(MASKED.replace("GAIN", "1")), **options).ok
    options["target_option"]["flawed.flaw"] = "large"
    assert refusal(MASKED.replace("GAIN", "1"), **options).rule == "flawed-rejects"


def test_a_chaotic_output_excuses_no_other():
    def with_angle(nodes, gain):
        return parse(f"""(float[n,64] x) => (float[n,64] wild, float[n,64] y)
            <float c = {{1000}}, float gain = {{{gain}}}> {{ {nodes}  wild = Sin(angle)  y = Mul(x, gain) }}""")

    reference = with_angle("angle = Mul(x, c)", 1)
    rounded_otherwise = "part = Div(x, c)  million = Mul(c, c)  angle = Mul(part, million)"
    assert "chaotic" in excuses_of(fixer.fix(with_angle(rounded_otherwise, 1), against=reference))
    assert refusal(with_angle(rounded_otherwise, 1.15), against=reference).node == "y"


def test_an_empty_output_excuses_no_stop_at_size_1():
    tail = "(float[n,8] x) => (float[?,8] y) <int64[1] one = {1}, int64[1] end = {1000}> { y = Slice(x, one, end) }"
    assert refusal(tail, **flawed("size-1")).rule == "flawed-rejects"
    detector = """(float[n,8] x) => (int64[2,?] found, float[n,8] y) <float limit = {2}> {
        y = Sigmoid(x)  is_high = Greater(y, limit)  found = NonZero(is_high) }"""
    assert fixer.fix(parse(detector), **flawed("none")).ok
    assert refusal(detector, **flawed("size-1")).rule == "flawed-rejects"


def test_a_metric_excuses_no_lost_floor():
    model = """(float[2,4] x) => (float[2,4] y) <float floor = {1e-10}> {
        s = Abs(x)  [guard] f = Max(s, floor)  y = Log(f) }"""
    assert refusal(model, metric="cosine=0.9", target="flawed-device", ignore="float16-range").node == "guard"


@pytest.mark.parametrize("name", ["attention_mask", "lengths"])
def test_a_name_takes_no_values_from_an_input(name):
    text = f"(int64[n,8] {name}) => (int64[n,8] y) <int64 top = {{100}}> {{ y = OP }}"
    capped, reference = (text.replace("OP", op) for op in (f"Min({name}, top)", f"Identity({name})"))
    assert refusal(capped, against=parse(reference)).rule == "mismatch"


def test_a_cast_to_float_excuses_only_integers_that_float32_rounds():
    model = "(int64[n,8] x) => (float[n,8] y) { y = Cast<to = 1>(x) }"
    assert refusal(model, **flawed("large")).rule == "flawed-rejects"


def test_probabilities_that_have_reached_1_excuse_no_other_label():
    def classifier(sigmoid, choice, last_weights):
        return parse(f"""(float[n,1] x) => (int64[n,1] y)
            <float[7] w = {{14, 14.5, 15, 15.5, 16, {last_weights}}}, float one = {{1}}> {{
            h = Mul(x, w)  {sigmoid}  y = {choice}<axis = 1>(p) }}""")

    own, written_out = "p = Sigmoid(h)", "m = Neg(h) e = Exp(m) d = Add(e, one) p = Div(one, d)"
    ranges = {"x": (1, 2)}
    healthy, reference = (classifier(sigmoid, "ArgMax", "1, 2") for sigmoid in (own, written_out))
    assert "tie" in excuses_of(fixer.fix(healthy, against=reference, range=ranges))
    swapped, reference = classifier(own, "ArgMin", "2, 1"), classifier(written_out, "ArgMin", "1, 2")
    assert refusal(swapped, against=reference, range=ranges).rule == "mismatch"


def padded_attention(offset):
    """A score below -16 takes the lowest float16 to minus infinity, and so a row of padding to NaN."""
    model = parse("""(float16[8,8] x, bool[1,8] attention_mask) => (float16[8,8] y) {
        seen = And(attention_mask, causal)  m = Where(seen, zero, lowest)
        size = Abs(x)  scores = Sub(offset, size)  s = Add(scores, m)  y = Softmax(s) }""")
    numbers = {name: np.float16(n) for name, n in (("zero", 0), ("lowest", -65504), ("offset", offset))}
    constants = numbers | {"causal": np.tri(8, dtype=bool)}
    model.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in constants.items())
    return model


def test_a_float16_model_must_not_overflow_on_padding():
    (repair,) = fixer.fix(padded_attention(-40)).repairs
    assert repair.rule == "float16-overflow" and "padding on the left" in repair.message


def test_a_float16_model_states_how_large_an_input_may_be_beside_padding():
    # The scores fall below -16 from 36 on.
    assert fixer.fix(padded_attention(20)).conditions == ("|x| <= 32",)


@pytest.mark.parametrize(("reader", "options"), [("Log(f)", {"range": {"x": (0, 1)}}), ("Div(s, f)", {})])
def test_a_floor_that_is_only_noted_is_refused_where_a_run_loses_it(reader, options):
    model = f"(float[2,4] x) => (float[2,4] y) <float c = {{1e-10}}> {{ s = Abs(x) f = Max(s, c) y = {reader} }}"
    assert fixer.fix(parse(model), **flawed("none", "flawed-device"), **options).ok
    rounding = flawed("rounded", "flawed-device") | options
    assert refusal(model, ignore=["float16-range"], **rounding).rule == "flawed-device-rejects"


def test_unsafe_accepts_another_order_only_among_scores_that_tie():
    model = "(float[1,64] x) => (int64[1,8] y) <int64[1] k = {8}> { best, y = TopK(x, k) }"
    near_ties = flawed("rounded", "flawed-device") | {"range": {"x": (1, 1.01)}}
    assert refusal(model, **near_ties).status == "unsafe"
    assert "tie" in excuses_of(fixer.fix(parse(model), unsafe=True, **near_ties))
    assert refusal(model, unsafe=True, **flawed("label", "flawed-device")).rule == "flawed-device-rejects"


def test_a_branch_that_no_input_takes_is_named_and_excuses_no_other():
    text = """(float[n,4] x) => (float[n,4] y) <float rare = {{0.123456}}> {{
        wave = Sin(x)  peak = ReduceMax<keepdims = 0>(wave)  is_rare = Equal(peak, rare)
        y = If(is_rare) <then_branch = a () => (float[n,4] p) {{ p = {}(x) }},
                         else_branch = b () => (float[n,4] q) {{ q = {}(x) }}> }}"""
    reference = parse(text.format("Relu", "Abs"))
    assert "no input took the then branch" in refusal(text.format("Neg", "Abs"), against=reference, strict=True).message
    assert refusal(text.format("Relu", "Neg"), against=reference).rule == "mismatch"


def test_a_dimension_called_total_is_also_tried_at_another_size_than_the_sum():
    text = """(float[past] a, float[seq] b, float[total] c) => (int64[1] y) {{
        p = Shape(a)  s = Shape(b)  t = Shape(c)  y = {} }}"""
    assert refusal(text.format("Add(p, s)"), against=parse(text.format("Identity(t)"))).rule == "mismatch"


def test_the_noise_of_dynamic_quantization_excuses_no_flaw_on_zeros():
    text = """(float[2,4] x) => (float[2,2] y) <float[4] bias = {0.3, -1.1, 0.7, 2.9},
        uint8[4,2] w = {9, 200, 31, 7, 120, 64, 5, 90}> { shifted = Add(x, bias)
        q, scale, zero = DynamicQuantizeLinear(shifted) p = MatMulInteger(q, w, zero) f = Cast<to = 1>(p)
        y = Mul(f, scale) }"""
    assert fixer.fix(parse(text), **flawed("none")).ok
    finding = refusal(text, **flawed("silence"))
    assert finding.rule == "flawed-rejects" and "zeros" in finding.message


def test_other_values_are_still_tried_where_each_run_is_dear(monkeypatch):
    monkeypatch.setattr("fixer.verify.sampling._OPERATIONS_OF_A_HEAVY_RUN", 0)
    text = "(float[n,8] x) => (float[n,8] y) { y = Exp(x) }"
    assert fixer.fix(parse(text), **flawed("none")).ok
    finding = refusal(text, **flawed("silence"))
    assert finding.rule == "flawed-rejects" and "zeros" in finding.message


def test_the_boxes_of_a_detectors_levels_excuse_no_flaw_in_its_scores():
    text = """(float[1,4,6] a, float[1,1,6] b) => (float[1,5,12] y) <float size = {640}, float lower = {8}> {
        boxes = Mul(a, size) logits = Sub(b, lower) scores = Sigmoid(logits) level = Concat<axis = 1>(boxes, scores)
        y = Concat<axis = 2>(level, level) }"""
    assert fixer.fix(parse(text), **flawed("none")).ok
    assert refusal(text, **flawed("leak")).rule == "flawed-rejects"

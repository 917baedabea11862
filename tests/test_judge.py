"""What passes, what is excused, and that no excuse covers a real flaw beside it."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import fixer
from fixer.judge import policy
from fixer.judge.evidence import Seen
from fixer.pipeline import driver
from fixer.pipeline.contracts import Done, Skipped
from fixer.plugin import Problem, Repair, Rule, replacing
from fixer.runtimes import runtime

from .support import MENDABLE, ROOT, SOUND, excuses_of, flawed, needs, parse, refusal, save

pytestmark = pytest.mark.usefixtures("flawed_targets")

RANDOM = np.random.default_rng(0)
COPY = "(float[n,k] x) => (float[n,k] y) { y = Identity(x) }"
PADDED = "(float[n,t,4] x, int64[n,t] attention_mask) => (float[n,t,4] y) { y = Neg(x) }"


def test_the_policy_has_a_row_for_all_that_can_be_seen():
    assert set(policy.POLICY) == set(Seen)
    assert all(default <= strict for default, strict in policy.POLICY.values())


def test_the_manual_lists_each_excuse():
    page = (ROOT / "docs/verification.md").read_text()
    table = page.partition("| excuse |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`([a-z-]+)`(?=[^|\n]*\|.*\|$)", table, re.M)) == {
        seen.name.lower().replace("_", "-") for seen in policy.EXCUSES
    }


def with_phase(monkeypatch, name, step):
    phases = [dataclasses.replace(phase, step=step) if phase.name == name else phase for phase in driver.PHASES]
    monkeypatch.setattr(driver, "PHASES", phases)


def test_a_phase_that_breaks_its_contract_is_our_own_error(monkeypatch, tmp_path):
    with_phase(monkeypatch, "validate", lambda work, candidate: Done(candidate))
    with pytest.raises(fixer.InternalError, match="'validate' did not ensure"):
        fixer.fix(parse(MENDABLE), tmp_path / "out.onnx", select=[])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["validate", "legalize", "validate again", "judge targets", "compare"])
def test_a_skipped_phase_ensures_nothing(monkeypatch, name):
    with_phase(monkeypatch, name, lambda work, candidate: Skipped())
    x = np.ones((2, 2), np.float32)
    assert refusal(SOUND, inputs=[x], expect=[x]).rule == "no-evidence"


def test_an_attempt_that_does_not_help_is_undone(add_rule):
    tried = []

    class InVain(Rule):
        name, operators, target, is_workaround = "in-vain", ("Relu",), "flawed", True

        def match(self, node, context):
            tried.append(node)
            return Problem("it is a Relu", Repair("use Max", replacing(node, lambda op: op.Max(node.inputs[0], 0))))

    add_rule(InVain)
    model = parse("(float[n,4] x) => (float[n,4] y) { h = Softsign(x) y = Relu(h) }")
    operators = [node.op_type for node in fixer.fix(model, **flawed("Softsign")).model.graph.node]
    assert tried and "Relu" in operators and "Softsign" not in operators


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--metric", "cosine=0.99"], "--against"),
        (["--check", "--metric", "cosine=0.99"], "fix IN OUT"),
        (["--range", "x=3:1"], "lowest number first"),
        (["--range", "x=0"], "x=0:255"),
        (["--range", "z=0:1"], "'z'"),
        (["--mask", "x=padding"], "x=0"),
        (["--mask", "z=0"], "'z'"),
        pytest.param(["--target", "qnn", "--target-option", "qnn.soc=X1E80100"], "SM8650", marks=needs("qnn")),
    ],
)
def test_what_cannot_be_shown_is_a_usage_error(fix, flags, advice):
    ended = fix(save(SOUND, Path("in.onnx")), *([] if "--check" in flags else ["out.onnx"]), *flags)
    assert ended.code == 2 and advice in ended.err and not Path("out.onnx").exists()


def test_a_metric_in_the_settings_is_only_unused(fix):
    Path("pyproject.toml").write_text("[tool.onnx-fixer]\nmetric = { cosine = 0.99 }")
    assert fix(save(SOUND, Path("in.onnx")), "out.onnx").code == 0


def test_an_absent_target_is_a_warning_only_as_the_default(fix, monkeypatch):
    monkeypatch.setattr(runtime, "is_importable", lambda name: name != "onnxruntime")
    source = save(SOUND, Path("in.onnx"))
    assert [fix(source, "out.onnx", *flags).code for flags in ([], ["--strict"])] == [0, 1]
    Path("pyproject.toml").write_text('[tool.onnx-fixer]\ntarget = "onnxruntime"')
    assert [fix(source, "out.onnx", *flags).code for flags in ([], ["--verify", "static"])] == [2, 0]


@pytest.mark.parametrize("flaw", ["large", "negative"])
def test_generated_inputs_stay_in_a_range_and_cover_it(flaw):
    assert fixer.fix(parse(COPY), **flawed(flaw), range={"x": (0, 99)}).sound
    assert refusal(COPY, **flawed(flaw), range={"x": "-1:101"}).rule == "flawed-rejects"


def test_a_range_is_a_flag_and_a_setting(fix):
    run = (save(COPY, Path("in.onnx")), "out.onnx", "--target", "flawed", "--target-option", "flawed.flaw=large")
    assert "--range" in fix(*run).out
    Path("pyproject.toml").write_text("[tool.onnx-fixer]\nrange = { x = [0, 1], absent = [0, 1] }")
    assert [fix(*run).code, fix(*run, "--range", "x=0:255").code] == [0, 1]


def test_given_inputs_imply_their_range():
    x = RANDOM.uniform(0, 1, (4, 8)).astype(np.float32)
    assert fixer.fix(parse(COPY), **flawed("negative"), inputs=[x]).sound


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_narrow_integer_must_be_right_throughout(dtype):
    model = f"({dtype}[n,4] x) => (float[n,4] y) {{ y = Cast<to = 1>(x) }}"
    assert refusal(model, **flawed("large", "flawed-device")).rule == "flawed-device-rejects"


def test_a_float16_device_states_how_large_an_input_may_be():
    (condition,) = fixer.fix(parse(COPY), **flawed("large", "flawed-device")).conditions
    assert 2 <= float(condition.removeprefix("|x| <= ")) <= 100
    assert refusal(COPY, **flawed("large", "flawed-device"), range={"x": (0, 255)})


def test_each_constant_that_an_input_is_compared_with_is_tried():
    model = """(float[n,4] x, int64 rate) => (float[n,4] y) <int64 rare = {22050}> { is_rare = Equal(rate, rare)
        y = If(is_rare) <then_branch = a () => (float[n,4] p) { p = OP(x) },
                         else_branch = b () => (float[n,4] q) { q = Abs(x) }> }"""
    assert refusal(model.replace("OP", "Neg"), against=parse(model.replace("OP", "Relu"))).rule == "mismatch"


def test_a_floor_that_float16_loses_is_found_from_the_file():
    model = (
        "(float[2,4] x) => (float[2,4] y) <float floor = {FLOOR}> { s = Abs(x) [guard] f = Max(s, floor) y = Log(f) }"
    )
    tiny, device = model.replace("FLOOR", "1e-10"), flawed("none", "flawed-device")
    assert refusal(tiny, ignore=["float16-range"], **device).node == "guard"
    assert [repair.rule for repair in fixer.fix(parse(tiny), **device).repairs] == ["float16-range"]
    assert fixer.fix(parse(model.replace("FLOOR", "1e-4")), **flawed("none", "flawed-device")).sound


def test_a_sum_inside_a_float16_operator_is_computed_in_float32():
    model = parse("(float16[1,200000] x) => (float16[1,1] y) <int64[1] axes = {1}> { y = ReduceMean(x, axes) }")
    assert [finding.rule for finding in fixer.fix(model, range={"x": (0, 2)}).repairs] == ["float16-overflow"]
    assert fixer.fix(model, range={"x": (0, 0.1)}).sound


def test_scores_are_judged_apart_from_boxes():
    rows = np.hstack([RANDOM.uniform(100, 640, (50, 4)), RANDOM.uniform(0.1, 1, (50, 1))]).astype(np.float32)
    assert fixer.fix(parse(COPY), inputs=[rows], expect=[rows * np.float32(1 + 1e-4)]).sound
    assert refusal(COPY, inputs=[rows], expect=[rows * np.float32([1, 1, 1, 1, 0.85])]).rule == "mismatch"


def test_a_tiny_probability_has_the_tolerance_of_a_probability():
    model, logits = "(float[n,8] x) => (float[n,8] y) { y = Sigmoid(x) }", np.full((4, 8), -14, np.float32)
    result = fixer.fix(parse(model), inputs=[logits], expect=[2 / (1 + np.exp(-logits))])
    assert excuses_of(result) == {"small-probability"}
    assert refusal(model, inputs=[logits / 7], expect=[1.15 / (1 + np.exp(-logits / 7))]).rule == "mismatch"


@pytest.mark.parametrize(("second", "is_excused"), [(1.0000001, True), (2.0, False)])
def test_only_a_tie_excuses_another_class(second, is_excused):
    model = parse("(float[n,1] x) => (int64[n,1] y) { h = Mul(x, w) y = ArgMax<axis = 1>(h) }")
    model.graph.initializer.append(from_array(np.float32([1, second]), "w"))
    options = flawed("label") | {"range": {"x": (1, 2)}}
    if is_excused:
        assert excuses_of(fixer.fix(model, **options)) == {"tie"}
    else:
        assert refusal(model, **options).rule == "flawed-rejects"


def padded_inputs():
    x = RANDOM.standard_normal((2, 4, 4), np.float32)
    return {"x": x, "attention_mask": np.int64([[1, 1, 1, 0], [1, 1, 0, 0]])}


def test_only_the_flag_makes_an_input_a_mask():
    inputs = padded_inputs()
    expected = -inputs["x"] * inputs["attention_mask"][..., None].astype(np.float32)
    assert "--mask attention_mask=0" in refusal(PADDED, inputs=inputs, expect=[expected]).action
    result = fixer.fix(parse(PADDED), inputs=inputs, expect=[expected], mask={"attention_mask": 0})
    assert excuses_of(result) == {"masked"} and result.verification.compared_share == 5 / 8
    assert "62.5% of the values" in str(result)


def test_no_mask_is_suggested_where_it_would_not_help():
    inputs = padded_inputs()
    assert "--mask" not in refusal(PADDED, inputs=inputs, expect=[inputs["x"]]).action


def test_a_metric_excuses_no_dead_column():
    rows = RANDOM.standard_normal((32, 100), np.float32)
    noisy = rows + RANDOM.normal(0, 0.05, rows.shape).astype(np.float32)
    assert "left-to-a-metric" in excuses_of(fixer.fix(parse(COPY), inputs=[noisy], expect=[rows], metric="cosine=0.9"))
    noisy[:, 7] = 0
    assert "column 7" in refusal(COPY, inputs=[noisy], expect=[rows], metric="cosine=0.9").message


def test_top1_takes_its_axis_from_the_graph():
    model, x = "(float[n,5,9] x) => (float[n,5,9] y) { y = Softmax<axis = 1>(x) }", RANDOM.random((4, 5, 9), np.float32)
    scores = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    by_position, by_class = (RANDOM.uniform(0.5, 2, shape).astype(np.float32) for shape in ((9,), (5, 1)))
    assert fixer.fix(parse(model), inputs=[x], expect=[scores * by_position], metric="top1=1").sound
    assert refusal(model, inputs=[x], expect=[scores * by_class], metric="top1=1")


def test_a_run_in_double_says_which_of_two_is_right():
    cancelling = "(float[n,8] x) => (float[n,8] y) <float c = {3000}> { h = Add(x, c) d = Sub(h, c) y = Abs(d) }"
    exact = "(float[n,8] x) => (float[n,8] y) <float c = {GAIN}> { h = Abs(x) y = Mul(h, c) }"
    options = {"against": parse(cancelling), "range": {"x": (0, 0.01)}}
    assert excuses_of(fixer.fix(parse(exact.replace("GAIN", "1")), **options)) == {"rounding"}
    assert refusal(exact.replace("GAIN", "1.15"), **options).rule == "mismatch"


def test_a_model_that_is_chaotic_on_every_input_passes_nothing():
    model = "(float[n,64] x) => (float[n,64] y) <float c = {1e9}> { h = Mul(x, c) y = Sin(h) }"
    assert refusal(model, **flawed("sign")).rule == "flawed-rejects"


def test_where_the_original_gives_nan_the_other_values_are_still_compared():
    model = "(float[n,8] x) => (float[n,8] y) { y = Sqrt(x) }"
    assert fixer.fix(parse(model), **flawed("none")).sound
    assert refusal(model, **flawed("gain")).rule == "flawed-rejects"


def test_a_random_output_excuses_no_other():
    model = "(float[n,8] x) => (float[8] noise, float[n,8] y) { noise = RandomNormal<shape = [8]>() y = Abs(x) }"
    assert "random" in excuses_of(fixer.fix(parse(model), target="tract"))
    assert refusal(model, **flawed("gain")).rule == "flawed-rejects"


def test_an_undefined_cast_that_is_discarded_excuses_nothing():
    model = parse(
        """(float[n,8] x) => (float[n,8] y) <float zero = {0}> {
        kept = Relu(x)  log = Log(kept)  bucket = Cast<to = 6>(log)  back = Cast<to = 1>(bucket)
        is_positive = Greater(x, zero)  y = Where(is_positive, back, x) }"""
    )
    assert not excuses_of(fixer.fix(model, **flawed("none")))
    assert refusal(model, **flawed("negative")).rule == "flawed-rejects"


def test_the_last_bits_of_a_large_state_give_a_needs_line():
    model = parse(
        """(float[n,8] x) => (float[2,n,8] y) <int64[1] first = {0}> {
        h = Tanh(x)  a = Unsqueeze(h, first)  b = Unsqueeze(x, first)  y = Concat<axis = 0>(a, b) }"""
    )
    assert fixer.fix(model, **flawed("leak")).conditions == ("-32 <= x <= 255",)
    assert refusal(model, range={"x": (-32768, 32767)}, **flawed("leak")).rule == "flawed-rejects"


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def of_rows(body, **weights):
    return with_weights(f"(float[n,8] x) => (float[n,8] y) {{ {body} }}", **weights)


def test_a_needs_line_promises_only_the_signs_that_held():
    floored = of_rows("c = Cast<to = 10>(x) d = Max(c, k) y = Cast<to = 1>(d)", k=np.float16(-3.5))
    assert fixer.fix(floored, against=of_rows("y = Identity(x)")).conditions == ("-3 <= x <= 255",)


def test_a_random_output_is_no_excuse_against_a_source_that_has_none():
    model, x = of_rows("y = Dropout(x, p, on)", p=np.float32(0.5), on=True), normal(4, 8)
    assert refusal(model, inputs={"x": x}, expect={"y": x}).rule == "mismatch"
    assert refusal(model, against=of_rows("y = Identity(x)")).rule == "mismatch"
    assert fixer.fix(model, against=model).ok


def test_each_output_of_a_reference_has_a_partner_or_is_named():
    def with_second(op, name):
        return parse(f"(float[n,8] x) => (float[n,8] y, float[n,8] {name}) {{ y = Relu(x) {name} = {op}(x) }}")

    reference = with_second("Abs", "z")
    assert fixer.fix(with_second("Abs", "renamed"), against=reference, strict=True).ok
    assert refusal(with_second("Neg", "renamed"), against=reference).node == "renamed"
    assert "'z'" in refusal(of_rows("y = Relu(x)"), against=reference, strict=True).message


def test_outputs_and_set_apply_to_the_reference_too():
    model = parse("(float[n,8] x, float s) => (float[n,8] y) { t = Mul(x, s) y = Relu(t) }")
    other = parse("(float[n,8] x, float s) => (float[n,8] y) { t = Relu(x) y = Mul(t, s) }")
    assert fixer.fix(model, against=model, outputs="t", set={"s": 2}).verification.assurance == "compared"
    assert refusal(model, against=other, outputs="t", set={"s": 2}).rule == "mismatch"


@pytest.mark.parametrize(("op", "passes"), [("Relu", True), ("Abs", False)])
def test_a_reference_of_fixed_size_is_compared_at_that_size(op, passes):
    model, reference = of_rows(f"y = {op}(x)"), parse("(float[3,8] x) => (float[3,8] y) { y = Relu(x) }")
    assert fixer.fix(model, against=reference).ok if passes else "differs" in refusal(model, against=reference).message


def test_a_table_must_keep_the_rows_of_the_reference():
    text, table = "(int64[n] x) => (float[n,4] y) { y = Gather(t, x) }", normal(1000, 4)
    cut, whole = with_weights(text, t=table[:100]), with_weights(text, t=table)
    assert refusal(cut, against=whole).rule == "mismatch"
    assert fixer.fix(cut, against=whole, range={"x": (0, 99)}).ok


def test_two_ranges_are_also_tried_at_opposite_ends():
    text, ranges = "(float x, float z) => (float y) {{ d = Sub(x, z) y = {} }}", {"x": (0, 300), "z": (0, 300)}
    capped = with_weights(text.format("Min(d, k)"), k=np.float32(280))
    assert "opposite ends" in refusal(capped, against=parse(text.format("Identity(d)")), range=ranges).message


def test_a_mask_leaves_out_no_classes():
    text = """(float[1,4] x, int64[1,4] m) => (float[1,4] y) {
        f = Cast<to = 1>(m)  kept = Mul(x, f)  scores = MatMul(kept, w)  y = Softmax(scores) }"""
    weight, inputs = normal(4, 4), {"x": normal(1, 4), "m": np.array([[1, 1, 0, 0]])}
    swapped, reference = with_weights(text, w=weight[:, [0, 1, 3, 2]]), with_weights(text, w=weight)
    assert refusal(swapped, against=reference, inputs=inputs, mask={"m": 0}).rule == "mismatch"


def test_an_output_that_is_masked_throughout_is_no_evidence():
    text = "(float[n,t,4] x, int64[n,t] m) => (float[n,t,4] y, float z) {{ y = {}(x) z = ReduceMax<keepdims = 0>(x) }}"
    options = {"inputs": {"x": normal(2, 5, 4), "m": np.ones((2, 5), np.int64)}, "mask": {"m": 1}}
    assert refusal(text.format("Neg"), against=parse(text.format("Abs")), **options).rule == "no-evidence"


def test_a_metric_on_given_inputs_does_not_excuse_another_branch():
    text = """(float[n,8] x, bool c) => (float[n,8] y) {{ y = If(c)<
        then_branch = t () => (float[n,8] a) {{ a = Relu(x) }},
        else_branch = e () => (float[n,8] b) {{ b = {}(x) }}> }}"""
    options = {"inputs": {"x": normal(4, 8), "c": np.array(True)}, "metric": "cosine=0.99"}
    assert refusal(text.format("Neg"), against=parse(text.format("Abs")), **options).rule == "mismatch"


def test_a_quantizer_must_take_a_range_far_past_the_given_inputs():
    model = of_rows("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", s=np.float32(1 / 255), z=np.uint8(0))
    options = {"against": of_rows("y = Identity(x)"), "inputs": {"x": RANDOM.random((8, 8), np.float32)}}
    assert fixer.fix(model, range={"x": (0, 1)}, **options).ok
    assert refusal(model, range={"x": (0, 255)}, **options).rule == "mismatch"


def test_a_dead_column_is_found_across_lengths():
    text, weight = "(float[1,s,16] x) => (float[1,s,200] y) { y = MatMul(x, w) }", normal(16, 200)
    dead = with_weights(text, w=weight * (np.arange(200) != 3).astype(np.float32))
    options = {"inputs": [{"x": normal(1, length, 16)} for length in (1, 2, 3)], "metric": "cosine=0.99"}
    assert "column 3" in refusal(dead, against=with_weights(text, w=weight), **options).message


def test_large_negative_results_are_no_mask():
    x, model = np.abs(normal(4, 8)) + 1, of_rows("y = Mul(x, k)", k=np.float32(-1e4))
    assert refusal(model, inputs={"x": x}, expect={"y": x * np.float32(-1e10)}).rule == "mismatch"


@pytest.mark.parametrize(
    "options",
    [
        *({"range": {"x": given}} for given in ((0, 10**400), np.array(3), {0: 1, 2: 3}, b"01")),
        *({"mask": {"x": given}} for given in (0.5, -1, 10**400)),
    ],
)
def test_a_range_or_a_mask_that_makes_no_sense_is_a_usage_error(options):
    with pytest.raises(fixer.UsageError, match="'x'"):
        fixer.fix(parse("(uint8[n] x) => (uint8[n] y) { y = Identity(x) }"), **options)


def test_tract_states_the_bound_on_a_sum_of_int64():
    model = parse("(int64[n,4] x) => (int64[n,1] y) <int64[1] axes = {1}> { y = ReduceSum(x, axes) }")
    (condition,) = fixer.fix(model, target="tract").conditions
    assert condition in [f"x < 2^{bits}" for bits in range(24, 30)]


def test_the_shapes_of_random_outputs_are_no_evidence_for_a_reference():
    body = "mean = MatMul(x, w) noise = RandomNormalLike<scale = 0.001>(mean) y = Add(mean, noise)"
    model, other = of_rows(body, w=normal(8, 8)), of_rows(body, w=normal(8, 8).T)
    assert refusal(model, against=other).rule == "no-evidence"


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        ("s = MatMul(x, w) p = Mul(s, s) q = Add(p, k) y = Log(q)", {}, "a loud tone"),
        (
            "s = Mul(x, x) p = ReduceMean(s, a) r = Sqrt(p) d = Add(r, k) y = Div(x, d)",
            {"range": {"x": (-1, 1)}},
            "tiny for their range",
        ),
    ],
)
def test_float16_is_tried_on_a_tone_and_on_a_quiet_signal(body, options, cause):
    waves = np.sin(np.arange(1024)[:, None] * np.linspace(0.3, 0.32, 1024)).astype(np.float16)
    text = f"(float16[1,1024] x) => (float16[1,1024] y) {{ {body} }}"
    weights = {"w": waves} if "MatMul" in body else {"a": [1]}
    (repair,) = fixer.fix(with_weights(text, k=np.float16(1e-4), **weights), **options).repairs
    assert repair.rule == "float16-overflow" and cause in repair.message


@needs("qnn")
def test_ids_that_float16_rounds_are_no_tie():
    text = "(int64[1,16] t) => (bool[1,16] y) { f = Cast<to = 1>(t) y = GreaterOrEqual(f, k) }"
    model, ids = with_weights(text, k=np.float32(50257)), np.arange(50248, 50264)[None]
    assert refusal(model, target="qnn", inputs={"t": ids}).rule == "qnn-rejects"


@needs("openvino")
def test_timestamps_in_double_are_tried_close_to_each_other():
    text, ranges = (
        "(double[1,8] t, double[1,8] u) => (double[1,8] y) { y = Sub(t, u) }",
        dict.fromkeys("tu", (1e9, 2e9)),
    )
    assert "close to each other" in refusal(text, target="openvino", range=ranges).message


@pytest.mark.parametrize("flaw", ["rate", "size-1"])
def test_a_random_size_excuses_no_stop_in_a_branch_or_at_size_1(flaw):
    text = """(float[n,8] x, int64 rate) => (int64[2,?] y, bool z) <int64 usual = {16000}, float zero = {0}> {
        noise = RandomNormalLike(x)  is_high = Greater(noise, zero)  y = NonZero(is_high)  z = Equal(rate, usual) }"""
    assert fixer.fix(parse(text), **flawed("none")).ok
    assert refusal(text, **flawed(flaw)).rule == "flawed-rejects"


@pytest.mark.parametrize("dtype", ["bool", "int64"])
def test_a_mask_is_tried_with_padding_on_the_left(dtype):
    text = f"""({dtype}[2,32] mask) => (float[2,1] y)
        <int64[1] start = {{0}}, int64[1] end = {{16}}, int64[1] last = {{1}}, float one = {{1}}, float k = {{-1e9}}> {{
        kept = Cast<to = 1>(mask)  hidden = Sub(one, kept)  m = Mul(hidden, k)
        seen = Slice(m, start, end, last)  best = ReduceMax(seen, last)  y = OP }}"""
    model, reference = (text.replace("OP", op) for op in ("Sub(best, best)", "Sign(best)"))
    assert "padding on the left" in refusal(model, against=parse(reference)).message

from pathlib import Path

import numpy as np
import pytest

import fixer
from fixer.plugin import Problem, Repair, Rule
from fixer.runtimes import runtime

from .cases import stft
from .support import MENDABLE, SOUND, STFT_EXPORT, parse, refusal, save

X = np.array([[1, -2], [3, 4]], np.float32)


class ReluAsAbs(Rule):
    name = "relu-as-abs"
    operators = ("Relu",)

    def match(self, node, context):
        return Problem("it is a Relu", Repair("use Abs", lambda edit: edit.set_op(node, "Abs")))


def without(monkeypatch, *packages):
    monkeypatch.setattr(runtime, "is_importable", lambda name: name not in packages)


@pytest.mark.parametrize("missing", [(), ("onnxruntime", "tract")])
def test_a_wrong_rule_is_caught(add_rule, tmp_path, monkeypatch, missing):
    add_rule(ReluAsAbs)
    without(monkeypatch, *missing)
    with pytest.raises(fixer.VerificationError, match="does not match the original"):
        fixer.fix(parse(SOUND), tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_a_wrong_rule_is_caught_behind_a_random_operator(add_rule):
    add_rule(ReluAsAbs)
    with pytest.raises(fixer.VerificationError):
        fixer.fix(parse("(float[n,9] x) => (float[n,9] y) { noise = RandomNormalLike(x) y = Relu(noise) }"))


def test_random_operators_are_seeded_alike():
    model = parse("(float[n,1] x) => (float[1,1] y) { y = RandomNormalLike(x) }")
    result = fixer.fix(model)
    assert {comparison.largest_difference for comparison in result.verification.comparisons} == {0}
    assert not result.model.graph.node[0].attribute


def test_runs_meet_the_conditions_at_several_sizes():
    result = fixer.fix(STFT_EXPORT)
    sizes = {comparison.sizes["samples"] for comparison in result.verification.comparisons}
    assert result.conditions == ("samples >= 400",) and len(sizes) > 1 and min(sizes) >= 400


def test_generated_indices_are_in_range():
    verification = fixer.fix(
        parse("(int64[n,9] i, float[2] table) => (float[1,9] y) { y = Gather(table, i) }")
    ).verification
    assert len(verification.comparisons) > 1 and not verification.unchecked


def test_given_inputs_are_held_against_expected_outputs(fix):
    audio = np.random.default_rng(0).standard_normal((2, 900), np.float32)
    spectrum = stft(audio, np.hanning(401)[:-1], 160).swapaxes(1, 2)
    np.savez("inputs.npz", audio=audio)
    np.savez("right.npz", spectrum=spectrum)
    np.savez("wrong.npz", spectrum=-spectrum)
    assert fix(STFT_EXPORT, "out.onnx", "--inputs", "inputs.npz", "--expect", "wrong.npz").code == 1
    assert not Path("out.onnx").exists()
    ended = fix(STFT_EXPORT, "out.onnx", "--inputs", "inputs.npz", "--expect", "right.npz")
    assert ended.code == 0 and "with the expected outputs" in ended.out


def test_no_usable_input_is_said_and_is_no_mismatch():
    model = parse(
        "(float[77] x, int64[2] shape) => (float[?,?] y) <double s = {2}> { h = Mul(x, s) y = Reshape(h, shape) }"
    )
    assert any("no usable input" in note for note in fixer.fix(model).verification.unchecked)


def test_a_custom_operator_is_no_failure(fix):
    model = parse("(float[n] x) => (float[n] y) { y = shop.Polish(x) }", imports='"": 18, "shop": 1')
    ended = fix(save(model, Path("in.onnx")), "out.onnx")
    assert ended.code == 0 and "not loaded or run" in ended.out


def test_a_missing_runtime_is_an_error_unless_only_its_rules_are_asked_for(monkeypatch):
    without(monkeypatch, "tract")
    model = parse("(double[n] x) => (double[n] y) { y = Sigmoid(x) }")
    for call in (fixer.fix, fixer.check):
        with pytest.raises(fixer.UsageError, match=r"pip install '\.\[tract\]'"):
            call(model, target="tract")
    result = fixer.fix(model, target="tract", verify="static")
    assert result.changed and any("tract is not installed" in note for note in result.verification.unchecked)


def test_an_original_that_does_not_run_is_no_baseline():
    verification = fixer.fix(parse(MENDABLE)).verification
    assert any("no baseline" in note for note in verification.unchecked)
    assert (verification.assurance, verification.checked_rewrites) == ("checked", 1)


def test_a_model_that_runs_on_no_input_is_refused_by_node():
    finding = refusal("(float[n,2,3,3] x) => (float[n,2,3,3] y) { [even] y = LRN<size = 2>(x) }", select=[])
    assert finding.node == "even"


@pytest.mark.parametrize("name", ["total", "past + seq"])
def test_a_mask_is_as_long_as_the_past_and_the_sequence(name):
    model = parse(
        f'(float[b,past] old, float[b,seq] new, float[b,"{name}"] mask) => (float[b,"{name}"] y)'
        "{ both = Concat<axis = 1>(old, new) y = Mul(both, mask) }"
    )
    result = fixer.fix(model, strict=True)
    assert result.sound and result.verification.assurance == "run"


def test_one_huge_entry_hides_no_error():
    model, x = parse("(float[4] x) => (float[4] y) { y = Identity(x) }"), np.float32([1, 2, 3, -1e9])
    assert refusal(model, inputs=[x], expect=[np.float32([-1, -2, -3, -1e9])]).rule == "mismatch"
    assert refusal(model, inputs=[x * 1e-9], expect=[x * 2e-9]).rule == "mismatch"
    assert fixer.fix(model, inputs=[x], expect=[x * 1.01], tolerance=0.05).ok


@pytest.mark.parametrize(
    "text",
    [
        "(float[n] x) => (float[n] y) { z = Sub(x, x) y = Div(z, z) }",
        "(float[n,k] x, float[4,2] w) => (float[n,2] y) { y = MatMul(x, w) }",
        "(float[77] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }",
    ],
    ids=["all NaN", "one size only", "nothing ran"],
)
def test_strict_refuses_what_is_too_little_known(text):
    assert fixer.fix(parse(text)).ok
    assert refusal(text, strict=True).rule == "strict"


def test_a_changed_output_type_is_in_the_closing_line():
    result = fixer.fix(parse("(int64[n] x) => (int64[n] y) <float c = {4}> { y = Div(x, c) }"))
    assert "The output 'y' was declared int64[n], and is now float[n]" in str(result).splitlines()[-1]

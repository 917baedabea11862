from pathlib import Path

import numpy as np
import pytest

import fixer
from fixer.plugin import Problem, Repair, Rule
from fixer.runtimes import worker
from fixer.verify import other_engines

from .cases import stft
from .support import MENDABLE, SOUND, STFT_EXPORT, parse, save

X = np.array([[1, -2], [3, 4]], np.float32)


class ReluAsAbs(Rule):
    name = "relu-as-abs"
    operators = ("Relu",)

    def match(self, node, context):
        return Problem("it is a Relu", Repair("use Abs", lambda edit: edit.set_op(node, "Abs")))


def without(monkeypatch, *packages):
    real = worker.importlib.util.find_spec
    monkeypatch.setattr(worker.importlib.util, "find_spec", lambda name: None if name in packages else real(name))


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


def test_a_missing_engine_is_said_and_its_rules_apply(monkeypatch):
    without(monkeypatch, "tract")
    result = fixer.fix(parse("(double[n] x) => (double[n] y) { y = Sigmoid(x) }"), target="tract")
    assert result.changed and any("tract is not installed" in note for note in result.verification.unchecked)


def test_an_original_that_does_not_run_is_no_baseline():
    verification = fixer.fix(parse(MENDABLE)).verification
    assert any("no baseline" in note for note in verification.unchecked)
    assert [comparison.baseline for comparison in verification.comparisons] == ["the result in tract"]


@pytest.mark.parametrize(
    ("text", "node", "cause"),
    [
        ("(float[n] x) => (float[?] y) { [distinct] y = Unique(x) }", "distinct", "no operator Unique"),
        ("(float[n] x) => (float[?] y) <int64[2] p = {-1, 0}> { y = Pad(x, p) }", "", "crashed"),
    ],
)
def test_what_tract_rejects_becomes_a_finding(text, node, cause):
    with pytest.raises(fixer.NotMendedError) as caught:
        fixer.fix(parse(text), target="tract", ignore="negative-pad")
    (finding,) = caught.value.result.findings
    assert (finding.rule, finding.node) == ("tract-rejects", node) and cause in finding.message
    assert "backtrace" not in str(caught.value).lower()


@pytest.mark.parametrize(("scores", "is_excused"), [([1, 1 + 1e-6], True), ([1, 2], False)])
def test_only_a_tie_excuses_another_class_in_tract(monkeypatch, scores, is_excused):
    real = other_engines.Bench.run

    def other_class(bench, engine, *arguments):
        runs = real(bench, engine, *arguments)
        runs.results = [[1 - outputs[0]] for outputs in runs.results] if engine == "tract" else runs.results
        return runs

    monkeypatch.setattr(other_engines.Bench, "run", other_class)
    weights = f"<float[2] w = {{{scores[0]}, {scores[1]}}}>"
    model = parse(f"(float[n,1] x) => (int64[n,1] y) {weights} {{ h = Mul(x, w) y = ArgMax<axis = 1>(h) }}")
    if is_excused:
        assert "rounding decides ArgMax" in str(fixer.fix(model, target="tract"))
    else:
        with pytest.raises(fixer.VerificationError):
            fixer.fix(model, target="tract")

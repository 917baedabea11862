"""LiteRT and MNN, each behind its converter, and the rules that they need."""

import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer
from fixer.runtimes import targets
from fixer.testing import run_in

from .cases import softmax
from .proofs.prover import prove
from .support import ROOT, assert_close, flawed, in_onnxruntime, needs, parse, refusal, rules_of, save

LITERT = os.environ.get("FIXER_LITERT")
needs_litert = pytest.mark.skipif(
    not LITERT, reason="LiteRT is absent: set FIXER_LITERT to a Python that holds onnx2tf"
)
MARKS = {"litert": needs_litert, "mnn": needs("mnn")}
BOTH = [pytest.param(name, marks=mark) for name, mark in MARKS.items()]
RANDOM = np.random.default_rng(0)
CUBE, WINDOWS, ROWS = (RANDOM.standard_normal(shape, np.float32) for shape in ((1, 2, 2, 2), (1, 6, 5, 2), (2, 8)))
MASK = np.array([[True] * 5 + [False] * 3, [False] * 8])
SILENCE = np.float32([0, 1e-12, 0.5, 9])
GELU = ROWS * np.float32((1 + np.vectorize(math.erf)(ROWS / 2**0.5)) / 2)
MIXING = "<float[2,2,1,1] w = {1, 2, 3, 4}> { y = Conv(x, w) }"


def mixed(image):
    return np.einsum("oc,nchw->nohw", np.float32([[1, 2], [3, 4]]), image)


# By rule and name: the target, the model, its inputs and its output.
REPAIRS = {
    "kept-layout cube": ("litert", f"(float[1,2,2,2] x) => (float[1,2,2,2] y) {MIXING}", {"x": CUBE}, mixed(CUBE)),
    "tiny-floor clip": (
        "litert",
        "(float[4] x) => (float[4] y) <float a = {1e-10}, float b = {6}> { c = Clip(x, a, b) y = Log(c) }",
        {"x": SILENCE},
        np.log(SILENCE.clip(1e-10, 6)),
    ),
    "tiny-floor max": (
        "litert",
        "(float[4] x) => (float[4] y) <float a = {1e-7}> { c = Max(x, a) y = Log(c) }",
        {"x": SILENCE},
        np.log(SILENCE.clip(1e-7)),
    ),
    "masked-softmax padding": (
        "litert",
        """(float[2,8] x, bool[2,8] m) => (float[2,8] y) <float zero = {0}, float low = {-inf}>
        { mask = Where(m, zero, low) s = Add(x, mask) p = Softmax(s) c = IsNaN(p) y = Where(c, zero, p) }""",
        {"x": ROWS, "m": MASK},
        np.stack([np.pad(softmax(ROWS[0, :5]), (0, 3)), np.zeros(8, np.float32)]),
    ),
    "guessed-layout roll": (
        "litert",
        """(float[1,6,5,2] x) => (float[1,6,5,2] y) <int64[1] a = {-1}, int64[1] b = {6}, int64[1] z = {0},
        int64[1] axis = {1}> { p = Slice(x, a, b, axis) q = Slice(x, z, a, axis) y = Concat<axis = 1>(p, q) }""",
        {"x": WINDOWS},
        np.roll(WINDOWS, 1, 1),
    ),
    "exact-gelu formula": (
        "mnn",
        """(float[2,8] x) => (float[2,8] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}>
        { d = Div(x, root) e = Erf(d) g = Add(e, one) p = Mul(x, g) y = Mul(p, half) }""",
        {"x": ROWS},
        GELU,
    ),
}
PADDED = """(float[2,8] x) => (float[2,10] y) <int64[2] a = {0, 1}, int64[2] s = {-1, 10}>
    { p = Concat<axis = 0>(a, a) q = Pad(x, p) y = Reshape(q, s) }"""
STATIC = REPAIRS | {
    "guessed-layout halves": (
        "litert",
        """(float[1,6,5,2] x) => (float[1,3,5,2] y) { a, b = Split<axis = -3, num_outputs = 2>(x) y = Max(a, b) }""",
        {"x": WINDOWS},
        np.maximum(WINDOWS[:, :3], WINDOWS[:, 3:]),
    ),
    "stated-sizes pad": ("litert", PADDED, {"x": ROWS}, np.pad(ROWS, ((0, 0), (1, 1)))),
}


def options_of(target):
    return {"target": target} | ({"runtime_python": {"litert": LITERT}} if target == "litert" else {})


def in_the_target(target, model, feeds):
    return run_in(target, model, [feeds], LITERT if target == "litert" else None)[0]


def notes_of(result):
    return [finding.message for finding in result.findings if finding.rule == "runtime-interface"]


@pytest.mark.parametrize("name", STATIC)
def test_a_rule_keeps_the_values_and_fires_once(name):
    target, text, feeds, expected = STATIC[name]
    result = fixer.fix(parse(text), target=target, verify="static")
    assert name.split()[0] in rules_of(result)
    assert [info.name for info in result.model.graph.output] == ["y"]
    assert_close(in_onnxruntime(result.model, feeds), [expected], 1e-5)
    assert not fixer.fix(result.model, target=target, verify="static").changed


@pytest.mark.parametrize("name", ["guessed-layout roll", "guessed-layout halves", "stated-sizes pad", "kept-layout"])
def test_a_rule_that_moves_data_is_proved(name):
    model = parse(STATIC[name][1] if name in STATIC else "(float[1,2,2] x) => (float[1,2,2] y) { y = Neg(x) }")
    result = fixer.fix(model, target="litert", verify="static")
    assert name.split()[0] in rules_of(result) and prove(model, result.model)


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS[case[0]]) for name, case in REPAIRS.items()])
def test_the_converter_is_wrong_before_a_rule_and_right_after_it(name):
    target, text, feeds, expected = REPAIRS[name]
    with pytest.raises((AssertionError, fixer.plugin.RunError)):
        assert_close(in_the_target(target, parse(text), feeds), [expected], 1e-5)
    result = fixer.fix(parse(text), **options_of(target))
    assert name.split()[0] in rules_of(result)
    assert_close(in_the_target(target, result.model, feeds), [expected], 1e-5)


def test_a_workaround_that_renames_an_output_is_refused(monkeypatch):
    def renaming(node, index, edit):
        edit.change_result(node.scope, index, lambda value: edit.add("Identity", value))

    monkeypatch.setattr("fixer_rules.targets.litert.kept_layout._copy", renaming)
    assert (
        "renamed or removed the output 'y'"
        in refusal(REPAIRS["kept-layout cube"][1], target="litert", verify="static").message
    )


@needs_litert
def test_a_dynamic_image_keeps_its_layout_with_few_nodes():
    result = fixer.fix(parse(f"(float[n,2,h,v] x) => (float[n,2,h,v] y) {MIXING}"), **options_of("litert"))
    assert len(result.model.graph.node) < 12
    assert_close(in_the_target("litert", result.model, {"x": CUBE}), [mixed(CUBE)])


@needs("mnn")
def test_mnn_computes_the_operator_gelu_exactly():
    result = fixer.fix(parse("(float[2,8] x) => (float[2,8] y) { y = Gelu(x) }", 20), target="mnn")
    assert_close(in_the_target("mnn", result.model, {"x": ROWS}), [GELU], 1e-5)


@pytest.mark.parametrize("target", BOTH)
def test_a_sound_model_is_copied_and_keeps_its_dynamic_sizes(target, tmp_path):
    source = save("(float[n,8] x) => (float[n,8] y) { y = Neg(x) }", tmp_path / "in.onnx")
    before = source.read_bytes()
    fixer.fix(source, tmp_path / "out.onnx", **options_of(target))
    assert source.read_bytes() == (tmp_path / "out.onnx").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "out.onnx"]
    assert_close(in_the_target(target, source, {"x": np.tile(ROWS, (9, 1))}), [-np.tile(ROWS, (9, 1))])


@needs_litert
def test_the_report_names_moved_channels_and_a_changed_name():
    text = '(float[1,2,3,5] "x:0") => (float[1,2,3,5] y) ' + MIXING.replace("(x", '("x:0"')
    notes = " ".join(notes_of(fixer.fix(parse(text), **options_of("litert"))))
    assert "'y' has its channels last, as [1, 3, 5, 2]" in notes and "'x:0' is called 'x__0'" in notes


@needs("mnn")
def test_the_report_names_the_types_that_mnn_changes():
    result = fixer.fix(parse("(int64[4] x) => (bool[4] y) <int64 k = {2}> { y = Less(x, k) }"), target="mnn")
    assert [note.removeprefix("in MNN the ") for note in notes_of(result)] == [
        "input 'x' is int32, and not int64",
        "output 'y' is int32, and not bool",
    ]


@needs_litert
def test_a_custom_operator_is_a_failure_at_its_node():
    finding = refusal("(float[6] x) => (float[k] y) { n = Neg(x) [sort] y = Unique(n) }", **options_of("litert"))
    assert finding.node == "sort" and "no built-in operator" in finding.message


@needs_litert
def test_the_shape_that_a_refusal_names_mends_the_model():
    text = """(float[n,1,t] x) => (float[n,1,u] y) <float[1,1,4] w = {1, 2, 3, 4}, int64 z = {0}, int64 two = {2}>
        { s = Shape(x) k = Gather(s, z) c = Less(k, two) y = If(c) <then_branch = a () => (float[n,1,u] p)
        { p = Conv(x, w) }, else_branch = b () => (float[n,1,u] q) { q = Concat<axis = 2>(x, x) }> }"""
    (shape,) = re.findall(r"--shape x=([\d,]+)", refusal(text, **options_of("litert")).action)
    assert fixer.fix(parse(text), shape={"x": shape}, **options_of("litert")).ok


@pytest.mark.parametrize(
    ("target", "message", "node"),
    [
        ("litert", 'not built in [["FlexErf", "a b"]]', "a b"),
        ("litert", 'Node number 3 (SLICE) failed to prepare, which gives "/m/Slice_output_0"', "/m/Slice_output_0"),
        ("mnn", "the run gave no outputs\nCompute Shape Error for /m/Reshape_output_0", "/m/Reshape_output_0"),
    ],
)
def test_an_error_names_its_node(target, message, node):
    assert targets.named(target).read_error(message).node == node


@pytest.mark.parametrize("target", BOTH)
def test_the_recipe_puts_a_model_on_a_phone(target, fix):
    """Its program uses the runtime alone."""
    recipe = (ROOT / "docs/recipes.md").read_text("utf-8").partition("## Put my model on a phone")[2].split("\n## ")[0]
    (line,) = (line for line in recipe.splitlines() if line.startswith("fix ") and f"--target {target}" in line)
    (program,) = (block for block in re.findall(r"```py\n(.*?)```", recipe, re.DOTALL) if target in block.lower())
    model = parse(
        """(float[n,3,h,w] image) => (float[n,3] scores) <float floor = {1e-10}>
        { c = Max(image, floor) l = Log(c) p = GlobalAveragePool(l) scores = Flatten(p) }"""
    )
    onnx.save(model, "model.onnx")
    ended = fix(*shlex.split(line.replace("litert/bin/python", LITERT or ""))[1:])
    assert ended.code == 0, ended
    image = RANDOM.standard_normal((1, 3, 224, 224), np.float32)
    np.save("image.npy", image)
    Path("app.py").write_text(f"{program}\nnp.save('scores.npy', scores)")
    subprocess.run([LITERT if target == "litert" else sys.executable, "app.py"], check=True)
    assert_close([np.load("scores.npy")], [np.log(image.clip(1e-10)).mean((2, 3))], 1e-3)


@needs("mnn")
def test_conversions_of_a_loop_that_disagree_are_an_error(tmp_path):
    """The converter is swapped for one that writes a wrong model the third time."""
    for name, op in (("right", "Neg"), ("wrong", "Abs")):
        save(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}", tmp_path / f"{name}.onnx")
    program = f"""import sys; sys.path.append({str(targets.named("mnn").runner_path.parent)!r}); import numpy, runner
convert, models = runner._convert, iter(["right", "right", "wrong", *["right"] * 9])
runner._convert = lambda _, file: convert(next(models) + ".onnx", file)
runner.load("", dict(inputs=["x"], outputs=["y"], operators=["Loop"]))(dict(x=numpy.float32([1, 2])))"""
    ended = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "writes another model each time" in ended.stderr


@needs_litert
def test_an_lstm_keeps_no_state_from_one_run_to_the_next():
    model = parse(
        '(float[3,1,2] x) => (float[3,2,1,2] y) { y = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r) }'
    )
    weights = {name: RANDOM.standard_normal((2, 8, 2), np.float32) for name in "wr"}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    feeds = {"x": ROWS.reshape(8, 1, 2)[:3]}
    for outputs in run_in("litert", fixer.fix(model, **options_of("litert")).model, [feeds] * 2, LITERT):
        assert_close(outputs, in_onnxruntime(model, feeds))


def test_a_flaw_that_needs_several_pixels_behind_the_strides_is_refused(flawed_targets):
    text = "(float[n,1,h,w] x) => (float[n,1,p,q] y) { y = MaxPool<kernel_shape = [1, 1], strides = [32, 32]>(x) }"
    assert fixer.fix(parse(text), **flawed("none")).ok
    assert "wrong results" in refusal(text, **flawed("roomy")).message


@pytest.mark.parametrize("target", MARKS)
@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        (np.float32([1.5]), np.int64([1])),
        (np.int32([2]), np.array([True])),
        (np.int32([257]), np.uint8([1])),
        (np.ones((3, 2), np.float32), np.ones((2, 3), np.float32)),
    ],
)
def test_conforming_an_output_hides_no_wrong_value_or_shape(target, got, wanted):
    assert not np.array_equal(targets.named(target).conformed(got, wanted, None), wanted)

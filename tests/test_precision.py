"""Float16 overflow, and the comparison with a reference."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import fixer
from benchmarks import conversions
from fixer.files.protos import bodies

from .support import assert_close, parse, refusal, rules_of, save

NORM = "p = Mul(x, x) m = ReduceMean(p, last) s = Sqrt(m) y = Div(x, s)"
HALF = "(float16[n,8] x) => (float16[n,8] y) <int64[1] last = {-1}%s> { %s }"
ROWS = np.random.default_rng(0).uniform(1, 2, (3, 8))


def normalized(x):
    return (x / np.sqrt(np.square(x.astype(float)).mean(-1, keepdims=True))).astype(np.float16)


def in_real_float16(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


@pytest.mark.parametrize("scale", [300, 1e-4])
def test_values_outside_the_range_are_computed_in_float32(scale):
    x = (ROWS * scale).astype(np.float16)
    result = fixer.fix(parse(HALF % ("", NORM)), inputs=[x])
    assert rules_of(result) == {"float16-overflow"} and not result.interface_changes
    assert_close(in_real_float16(result.model, {"x": x}), [normalized(x)])
    assert fixer.fix(result.model, inputs=[x]).sound


def test_an_overflow_without_an_effect_is_left_alone():
    assert fixer.fix(parse(HALF % ("", "p = Mul(x, x) y = Tanh(p)")), inputs=[(ROWS * 300).astype(np.float16)]).sound


def test_an_output_that_cannot_hold_its_value_is_refused():
    finding = refusal(HALF % ("", "[square] y = Mul(x, x)"), inputs=[(ROWS * 300).astype(np.float16)])
    assert (finding.rule, finding.node) == ("float16-overflow", "square")


def test_an_overflow_in_the_taken_branch_is_mended():
    branches = (
        f"then_branch = t () => (float16[n,8] y) {{ {NORM} }}, else_branch = e () => (float16[n,8] b) {{ b = Neg(x) }}"
    )
    model = parse(f"(float16[n,8] x, bool c) => (float16[n,8] z) <int64[1] last = {{-1}}> {{ z = If(c) <{branches}> }}")
    feeds = {"x": (ROWS * 300).astype(np.float16), "c": np.array(True)}
    assert_close(in_real_float16(fixer.fix(model, inputs=feeds).model, feeds), [normalized(feeds["x"])])


def test_the_cast_of_an_author_stays():
    body = "u = Cast<to = 1>(x) " + NORM.replace("x", "u")
    model, x = parse(HALF % (", float16[n,8] u, float16[n,8] p", body)), (ROWS * 300).astype(np.float16)
    assert_close(in_real_float16(fixer.fix(model).model, {"x": x}), [normalized(x)])


def test_an_epsilon_that_became_zero_comes_from_the_reference():
    text = "(%s[n,8] x) => (%s[n,8] y) <%s eps = {%s}> { a = Abs(x) e = Add(a, eps) y = Div(x, e) }"
    half, full = parse(text % (*["float16"] * 3, 0)), parse(text % (*["float"] * 3, 1e-12))
    x = np.float16([[0, 1, -2, 0, 3, 4, 5, 6]])
    assert_close(in_real_float16(fixer.fix(half, inputs=[x], against=full).model, {"x": x}), [np.sign(x)])


def layers():
    names = ", ".join(f"float[16,16] w{i}" for i in range(3))
    body = " ".join(f"[layer{i}] p{i} = MatMul(h{i}, w{i}) [tanh{i}] h{i + 1} = Tanh(p{i})" for i in range(3))
    model = parse(f"(float[n,16] h0, {names}) => (float[n,16] h3) {{ {body} }}")
    for index, info in enumerate(model.graph.input[1:]):
        weight = np.random.default_rng(index).standard_normal((16, 16), np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, info.name))
    del model.graph.input[1:]
    return model


CONVERSIONS = {"float16": conversions.by_onnxruntime, "int8": conversions.quantized}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_the_node_that_adds_the_error_is_named_first(fix, convert):
    reference, converted = save(layers(), Path("full.onnx")), convert(layers())
    assert fix(save(converted, Path("in.onnx")), "out.onnx", "--against", reference).code == 0
    weight = next(t for t in converted.graph.initializer if t.name.startswith("w1") and len(t.dims) == 2)
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).T, weight.name))
    flags = "--against", reference, "--format", "json", "--report", "report.html"
    ended = fix(save(converted, Path("in.onnx")), "wrong.onnx", *flags)
    divergence = json.loads(ended.out)["files"][0]["verification"]["divergence"]
    assert ended.code == 1 and not Path("wrong.onnx").exists()
    assert divergence["culprits"][0]["node"].startswith("layer1") and divergence["outputs"][0]["cosine"] < 0.9
    assert 'class="added culprit"' in Path("report.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("converter", conversions.FLOAT16)
def test_a_converted_merged_decoder_is_mended(converter):
    pytest.importorskip("onnxconverter_common")
    branch = """{0} () => (float[n,8] {0}y) {{ {0}u = Cast<to = 1>(h) {0}p = Pow({0}u, two)
        {0}m = ReduceMean({0}p, last) {0}s = Sqrt({0}m)
        {0}d = Div(h, {0}s) {0}c = Cast<to = 1>({0}d) {0}y = MatMul({0}c, w) }}"""
    model = parse(
        "(float[n,8] x, bool[1] cached) => (float[n,8] y) <int64[1] last = {-1}, float two = {2}> { h = Neg(x)"
        f" y = If(cached) <then_branch = {branch.format('t')}, else_branch = {branch.format('e')}> }}"
    )
    weight = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    for index, node in enumerate(node for body in bodies(model) for node in body.node):
        node.name = f"node{index}"
    x = (ROWS * 300).astype(np.float32)
    feeds = [{"x": x, "cached": np.array([cached])} for cached in (True, False)]
    fixed = fixer.fix(conversions.FLOAT16[converter](model), inputs=feeds).model
    for each in feeds:
        assert_close(in_real_float16(fixed, each), [-normalized(x) @ weight], 2e-2)

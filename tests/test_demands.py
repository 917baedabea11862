"""Demands on types and operators, cutting, and what a run may cost."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer

from .support import MENDABLE, SOUND, assert_close, in_onnxruntime, needs, parse, refusal, rules_of, save

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)
IDS = np.array([[3, 0, 2], [1, 1, 0]])


def types_of(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    casts = {node.output[0] for node in graph.node if node.op_type in ("Constant", "Shape")}
    infos = (*graph.input, *graph.value_info, *graph.output)
    return {onnx.TensorProto.DataType.Name(i.type.tensor_type.elem_type) for i in infos if i.name not in casts}


def test_int64_goes_along_the_whole_chain_with_its_condition():
    text = """(int64[n,3] ids) => (int64[?] y) <int64 k = {1000}, int64[1] flat = {-1}> {
        a = Mul(ids, k) b = Add(a, ids) y = Reshape(b, flat) }"""
    result = fixer.fix(parse(text), without="int64")
    assert types_of(result.model) == {"INT32"} and len(result.interface_changes) == 2
    assert any(condition.startswith("ids <") or "< ids" in condition for condition in result.conditions)
    assert_close(in_onnxruntime(result.model, {"ids": np.int32(IDS)}), [np.int32(IDS * 1001).ravel()])


def test_int64_goes_from_a_loop_too():
    text = """(int64[2,3] ids) => (int64[2,3] y) <int64 turns = {3}, bool yes = {1}> { y = Loop(turns, yes, ids)
        <body = b (int64 i, bool c, int64[2,3] s) => (bool d, int64[2,3] t) { d = Identity(c) t = Add(s, ids) }> }"""
    result = fixer.fix(parse(text), without="int64")
    assert types_of(result.model) == {"INT32"}
    assert_close(in_onnxruntime(result.model, {"ids": np.int32(IDS)}), [np.int32(4 * IDS)])


def test_a_constant_that_int32_cannot_hold_is_refused():
    text = "(int64[n] x) => (int64[n] y) <int64 k = {5000000000}> { [sum] y = Add(x, k) }"
    assert refusal(text, without="int64").node == "sum"


def test_doubles_and_bools_leave_the_interface():
    text = "(double[n,4] x, bool[n,4] keep) => (double[n,4] y) { s = Sin(x) y = Where(keep, s, x) }"
    model = fixer.fix(parse(text), without="double,bool").model
    feeds = {"x": X, "keep": np.int32(X > 0)}
    assert_close(in_onnxruntime(model, feeds), [np.where(X > 0, np.sin(X), X)])


def test_erf_is_approximated_only_with_consent():
    text, allowed = "(float[n,4] x) => (float[n,4] y) { y = Erf(x) }", "Add,Mul,Tanh"
    assert refusal(text, only_operators=allowed).status == "unsafe"
    result, x = fixer.fix(parse(text), only_operators=allowed, unsafe=True), np.linspace(-6, 6, 400, dtype=np.float32)
    assert "off by at most" in repr(result)
    assert_close(
        in_onnxruntime(result.model, {"x": x.reshape(-1, 4)}), [np.float32([*map(math.erf, x)]).reshape(-1, 4)], 2e-3
    )


def test_outputs_keep_only_what_computes_them():
    text = "(float[n,4] x, float[n,4] z) => (float[n,4] y) { h = Relu(x) y = Add(h, z) }"
    model = fixer.fix(parse(text), outputs="h").model
    assert [info.name for info in model.graph.input] == ["x"]
    assert_close(in_onnxruntime(model, {"x": X}), [np.maximum(X, 0)])
    with pytest.raises(fixer.UsageError, match="'hh'"):
        fixer.fix(parse(text), outputs="hh")


@pytest.mark.parametrize(("word", "expected"), [("true", -X), ("False", abs(X))])
def test_a_set_input_decides_its_branch(fix, word, expected):
    text = """(float[n,4] x, bool[1] cached) => (float[n,4] y) { y = If(cached)
        <then_branch = t () => (float[n,4] a) { a = Neg(x) }, else_branch = e () => (float[n,4] b) { b = Abs(x) }> }"""
    assert fix(save(text, Path("in.onnx")), "out.onnx", "--set", f"cached={word}").code == 0
    assert "If" not in {node.op_type for node in onnx.load("out.onnx").graph.node}
    assert_close(in_onnxruntime("out.onnx", {"x": X}), [expected])


TAIL = """(float[n,4] x) => (int64[2,k] y) <float[4,4] w = {1,0,0,0, 0,-1,0,0, 0,0,1,0, 0,0,0,1}> {
    p = MatMul(x, w) r = Relu(p) y = NonZero(r) }"""


def test_the_two_parts_in_a_row_give_the_whole(fix):
    assert "--rest" in fix(save(TAIL, Path("in.onnx")), "out.onnx", "--without", "NonZero").out
    assert fix("in.onnx", "out.onnx", "--without", "NonZero", "--rest", "rest.onnx").code == 0
    (name,) = (info.name for info in onnx.load("rest.onnx").graph.input)
    crossing = in_onnxruntime("out.onnx", {"x": X})[0]
    assert_close(in_onnxruntime("rest.onnx", {name: crossing}), [np.array(np.nonzero(X * [1, -1, 1, 1] > 0))])


def test_both_parts_are_written_or_neither(fix):
    assert fix(save(TAIL, Path("in.onnx")), "out.onnx", "--without", "NonZero", "--rest", "absent/rest.onnx").code == 2
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("head", ["", "[tool.onnx-fixer]\n"])
def test_a_config_holds_the_settings_of_one_device(fix, head):
    Path("npu.toml").write_text(f'{head}opset = 13\nwithout = ["Relu"]\nmax-rank = 4\n')
    assert fix(save(SOUND, Path("in.onnx")), "out.onnx", "--config", "npu.toml").code == 0
    model = onnx.load("out.onnx")
    assert model.opset_import[0].version == 13 and "Relu" not in {node.op_type for node in model.graph.node}


def test_the_cost_of_a_change_is_stated(fix):
    source = save(MENDABLE, Path("in.onnx"))
    cost = json.loads(fix(source, "out.onnx", "--format", "json").out)["files"][0]["cost"]
    assert (cost["bytes_before"], cost["bytes_after"]) == (source.stat().st_size, Path("out.onnx").stat().st_size)
    assert fixer.fix(parse(SOUND)).cost is None


def test_a_time_limit_ends_the_run_and_writes_nothing(fix):
    ended = fix(save(MENDABLE, Path("in.onnx")), "out.onnx", "--time-limit", "0")
    assert ended.code == 1 and "time-limit" in ended.out and not Path("out.onnx").exists()


def test_a_model_without_doubles_gets_none():
    result = fixer.fix(parse("(float[n,4] x) => (float[n,4] y) { y = Mish(x) }"), opset=17)
    assert "DOUBLE" not in types_of(result.model) and rules_of(result)
    assert_close(in_onnxruntime(result.model, {"x": X}), [X * np.tanh(np.log1p(np.exp(X)))])


@needs("openvino")
def test_a_target_with_narrow_integers_states_its_condition():
    text = "(int64[n] ids) => (int64[n] y) <int64 ten = {10}> { y = Div(ids, ten) }"
    assert any(
        "ids" in condition and "2^" in condition for condition in fixer.fix(parse(text), target="openvino").conditions
    )

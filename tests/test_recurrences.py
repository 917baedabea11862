"""Loops and recurrent nodes, for a runtime that has only Scan."""

import numpy as np
import pytest

import fixer
from fixer.testing import run_in

from .support import assert_close, in_onnxruntime, in_tract, needs, parse, refusal, rules_of

# As tf2onnx writes a `while`: an int32 counter that is compared as a float, a weight that is passed on, and a state
# that no turn reads.
KERAS_LOOP = """(float[t,3] x) => (float[t,3] y, float[3] last) <int32 zero = {0}, int32 one = {1}, int64 first = {0},
    float low = {0}, float[3] w = {1, 2, 3}, float[3] start = {0, 0, 0}> {
    shape = Shape(x)  narrow = Cast<to = 6>(shape)  steps = Gather(narrow, first)
    limit = Cast<to = 1>(steps)  starts = Less(low, limit)
    i2, last, s2, n2, w2, y = Loop("", starts, zero, start, start, steps, w) <body = b (int64 turn, bool c, int32 i,
        float[3] out, float[3] s, int32 n, float[3] v) => (bool d, int32 j, float[3] o, float[3] r, int32 m, float[3] u,
        float[3] each) {
        j = Add(i, one)  row = Gather(x, i)  p = Mul(row, v)  r = Add(s, p)  o = Neg(r)  each = Identity(o)
        m = Identity(n)  u = Identity(v)  a = Cast<to = 1>(j)  e = Cast<to = 1>(n)  d = CONDITION }> }"""


def test_a_keras_loop_becomes_a_scan(tmp_path):
    result = fixer.fix(parse(KERAS_LOOP.replace("CONDITION", "Less(a, e)")), tmp_path / "out.onnx", target="tract")
    assert "loop-invariants" in rules_of(result)
    for steps in (1, 7):
        x = np.random.default_rng(steps).random((steps, 3), np.float32)
        rows = -np.cumsum(x * np.float32([1, 2, 3]), 0)
        assert_close(in_tract(result.destination, [{"x": x}])[0], [rows, rows[-1]])


def test_a_counter_may_start_elsewhere(tmp_path):
    text = KERAS_LOOP.replace("CONDITION", "Less(a, e)").replace("zero = {0}", "zero = {-2}")
    result = fixer.fix(parse(text.replace("low = {0}", "low = {-2}")), tmp_path / "out.onnx", target="tract")
    x = np.random.default_rng(0).random((5, 3), np.float32)
    rows = -np.cumsum(x[np.arange(-2, 5)] * np.float32([1, 2, 3]), 0)
    assert_close(in_tract(result.destination, [{"x": x}])[0], [rows, rows[-1]])


def test_a_loop_that_its_data_ends_is_refused():
    text = KERAS_LOOP.replace(
        "d = CONDITION", "g = ReduceMax<keepdims = 0>(r) h = Less(a, e) k = Less(g, e) d = And(h, k)"
    )
    assert refusal(text, target="tract").operator == "Loop"


@pytest.mark.parametrize("target", ["tract", pytest.param("openvino", marks=needs("openvino"))])
@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_recurrent_node_keeps_its_lengths(direction, target):
    model = parse(f"""(float[t,n,1] x, int32[n] lengths) => (float[t,1,n,1] y, float[1,n,1] h)
        <float[1,1,1] w = {{0.5}}, float[1,1,1] r = {{0.25}}> {{
        y, h = RNN<hidden_size = 1, direction = "{direction}">(x, w, r, "", lengths) }}""")
    result = fixer.fix(model, target=target)
    feeds = {"x": np.random.default_rng(0).random((4, 3, 1), np.float32), "lengths": np.int32([4, 1, 2])}
    every, last = np.zeros((4, 1, 3, 1), np.float32), np.zeros((1, 3, 1), np.float32)
    for row, length in enumerate(feeds["lengths"]):
        for step in range(length)[:: 1 if direction == "forward" else -1]:
            every[step, 0, row] = last[0, row] = np.tanh(feeds["x"][step, row] / 2 + last[0, row] / 4)
    assert_close(run_in(target, result.model, [feeds])[0], [every, last])
    assert_close(in_onnxruntime(result.model, feeds), [every, last])

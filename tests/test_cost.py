"""The `cost` line, the shares of `--rest`, and the count of arithmetic behind them."""

import json
from pathlib import Path

import jsonschema
import pytest

import fixer
from fixer.graph.build import build
from fixer.inference import arithmetic
from fixer.pipeline import reading
from fixer.runtimes.installed import Runtimes
from fixer.runtimes.runtime import Runtime
from fixer.sizes import algebra

from .flawed_target import Flawed
from .support import flawed, parse, save
from .test_reports import SCHEMA

SOFTSIGN = "(float[n,4] x) => (float[n,4] y) { y = Softsign(x) }"
BODY = "body = b (int64 i, bool c, float[n,4] s) => (bool d, float[n,4] t) { d = Identity(c) t = Neg(s) }"


@pytest.mark.parametrize(
    ("inputs", "nodes", "operations"),
    [
        ("float[n,4] x, float[4,5] w", "y = MatMul(x, w)", 2 * 3 * 4 * 5),
        ("float[4,n] x, float[4,5] w", "y = Gemm<transA = 1>(x, w)", 2 * 3 * 4 * 5),
        ("float[2,n,4] x, float[2,4,5] w", 'y = Einsum<equation = "...ik,...kj->...ij">(x, w)', 2 * 2 * 3 * 4 * 5),
        ("float[n,4,8] x, float[6,2,3] w", "y = Conv<group = 2>(x, w)", 2 * (3 * 6 * 6) * 2 * 3),
        ("float[n,4,8] x, float[4,6,3] w", "y = ConvTranspose(x, w)", 2 * (3 * 4 * 8) * 6 * 3),
        ("float[7,n,4] x, float[1,8,4] w, float[1,8,2] r", "y = LSTM<hidden_size = 2>(x, w, r)", 2 * 7 * 3 * 48),
        ("float[n,4,8] x", "y = MaxPool<kernel_shape = [2]>(x)", 3 * 4 * 7 * 2),
        ("float[n,4] x", "t = Transpose(x) h = Exp(t) y = ReduceSum(h)", 12 + 12),
        ("float[n,4] x", "k = Constant<value_float = 2.0>() s = Sqrt(k) y = Mul(x, s)", 12),
        ("float[n,4] x", f'm = Constant<value_int = 5>() y = Loop<{BODY}>(m, "", x)', 5 * 12),
        ("float[n,4] x, int64 m", f'y = Loop<{BODY}>(m, "", x)', arithmetic.GUESSED_SIZE * 12),
    ],
)
def test_arithmetic_is_counted_from_the_shapes(inputs, nodes, operations):
    model = build(parse(f"({inputs}) => (y) {{ {nodes} }}"), lambda tensor: tensor)
    with Runtimes() as runtimes:
        reading.inferred(model, runtimes, trust_defaults=True)
    counted = arithmetic.count(model.main, {algebra.input_symbol("n"): 3})
    assert counted == arithmetic.Arithmetic(operations, is_guessed="int64 m" in inputs)


def test_each_part_has_its_share(fix):
    text = """(float[n,2] x) => (float[n,1] y) <float[2,3] a = {1, 2, 3, 4, 5, 6}, float[3,1] b = {1, 2, 3}> {
        h = MatMul(x, a) g = Hardmax(h) y = MatMul(g, b) }"""
    flags = [
        save(text, Path("in.onnx")),
        "out.onnx",
        "--only-operators",
        "MatMul",
        "--rest",
        "rest.onnx",
        "--dim",
        "n=4",
    ]
    report = json.loads(fix(*flags, "--format", "json").out)
    jsonschema.validate(report, SCHEMA)
    front, rest = report["files"][0]["parts"]
    assert (front["operations"], rest["operations"], front["sizes"]) == (48, 12 + 24, {"n": 4})
    assert (front["arithmetic_share"], front["weights_share"]) == pytest.approx((48 / 84, 2 / 3))
    assert (
        "rest.onnx has 2 nodes, 42.9% of the arithmetic" in (out := fix(*flags).out) and "33.3% of the weights" in out
    )


@pytest.mark.parametrize(("is_emulated", "timed"), [(False, "flawed"), (True, "onnxruntime")])
def test_the_time_is_taken_in_the_target_with_the_optimizer_on(flawed_targets, monkeypatch, is_emulated, timed):
    run = Runtime.run

    def with_known_times(runtime, *arguments, **request):
        runs = run(runtime, *arguments, **request)
        runs.seconds = dict.fromkeys(runs.seconds, marks[runtime.name] if request.get("optimize") else 0.001)
        return runs

    marks = {"flawed": 0.002, "onnxruntime": 0.003}
    monkeypatch.setattr(Runtime, "run", with_known_times)
    monkeypatch.setattr(Flawed, "is_emulated", lambda *_: is_emulated)
    result = fixer.fix(parse(SOFTSIGN), without="Softsign", **flawed("none"))
    assert (result.cost.runtime, result.cost.seconds_before, result.cost.seconds_after) == (timed, *[marks[timed]] * 2)
    assert f"ms a run in {timed} at n=" in str(result)


def test_an_original_that_the_target_rejects_has_no_time(flawed_targets):
    cost = fixer.fix(parse(SOFTSIGN), **flawed("Softsign")).cost
    assert cost.runtime == "flawed" and cost.seconds_before is None and cost.seconds_after > 0

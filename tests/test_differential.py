"""A few of the random graphs of `benchmarks/differential.py`."""

import numpy as np
import pytest

import fixer
from fixer.plugin import Problem, Repair, Rule

from . import differential
from .support import in_onnxruntime, parse


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_no_random_graph_comes_out_wrong(first):
    verdicts = {seed: differential.verdict(seed) for seed in range(first, first + 20)}
    assert {seed: each[2:] for seed, each in verdicts.items() if each[0] == differential.WRONG} == {}
    assert sum(each[0] == differential.RIGHT for each in verdicts.values()) >= 12


def test_a_wrong_model_that_passes_is_found(add_rule, monkeypatch):
    class Planted(Rule):
        name = "planted"

        def match(self, node, context):
            if node.made_by or not node.outputs[0].exports or node.outputs[0].fact.dtype != 1:
                return None
            return Problem(
                "it is planted", Repair("add 1", lambda e: e.change_output(node, 0, lambda y: e.add("Add", y, 1)))
            )

    add_rule(Planted)
    monkeypatch.setattr(differential, "demand_for", lambda *_: {"verify": "static"})
    assert differential.WRONG in {differential.verdict(seed)[0] for seed in range(8)}


def test_a_clip_without_a_bound_stops_an_infinity():
    result = fixer.fix(parse("(float[n] x) => (float[n] y) <float low = {0}> { y = Clip(x, low) }"), without="Clip")
    (got,) = in_onnxruntime(result.model, {"x": np.float32([np.inf, -1, 2])})
    assert got.tolist() == [np.finfo(np.float32).max, 0, 2]


def test_a_clip_of_float16_without_a_bound_takes_a_newer_opset():
    model = parse("(float16[n] x) => (float16[n] y) <float16 low = {0}> { y = Clip(x, low) }", 11)
    (got,) = in_onnxruntime(fixer.fix(model, opset=13).model, {"x": np.float16([6e4, -1, 2])})
    assert got.tolist() == [6e4, 0, 2]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_norm_that_outgrows_its_type_stays_at_the_end(dtype):
    text = f"({dtype}[n,2] x) => ({dtype}[n] y) <int64[1] last = {{1}}> {{ y = ReduceL2<keepdims = 0>(x, last) }}"
    end = np.iinfo(dtype).max
    (got,) = in_onnxruntime(
        fixer.fix(parse(text), without="ReduceL2").model, {"x": np.array([[end, end], [3, -4]], dtype)}
    )
    assert got.tolist() == [end, 5]


@pytest.mark.parametrize(("bound", "wanted"), [(3, [0, 2, 3]), (np.nan, [0, 2, 5])])
def test_a_clip_whose_bound_is_an_input_is_lowered(bound, wanted):
    model = parse("(float[n] x, float high) => (float[n] y) <float low = {0}> { y = Clip(x, low, high) }")
    feeds = {"x": np.float32([-1, 2, 5]), "high": np.array(bound, np.float32)}
    assert in_onnxruntime(fixer.fix(model, without="Clip").model, feeds)[0].tolist() == wanted


def test_only_a_broken_need_excuses_a_difference():
    model = parse("(int64[n] x) => (int64[n] y) { inner = Mul(x, x) y = Neg(inner) }")
    within, past = ({"x": np.array([number])} for number in (15, 16))
    assert not differential._breaks_a_need(model, within, ["inner < 2^8"])
    assert not differential._breaks_a_need(model, past, ["x < 2^30"])
    assert differential._breaks_a_need(model, past, ["inner < 2^8"])


@pytest.mark.parametrize(
    ("last", "number", "is_excused"), [("ReduceMax", 1, False), ("ReduceSum", -1, False), ("ReduceMax", -1, True)]
)
def test_only_a_nan_in_an_extreme_excuses_a_row(last, number, is_excused):
    traced = parse(f"(float[1,2] x) => (float[1,1] y) {{ l = Log(x) y = {last}(l) }}")
    assert differential._is_nan_by_the_spec(traced, {"x": ["n", 2]}, {"x": np.float32([[2, number]])}) == is_excused

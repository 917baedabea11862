"""Planted wrong rules must be caught, wherever they hide, and our own must hold on random graphs."""

import random

import numpy as np
import onnx
import pytest

import fixer
from fixer.plugin import Problem, Repair, Rule

from .random_graphs import random_graph
from .support import assert_close, in_onnxruntime, parse, refusal, rules_of


def replaced(build):
    return lambda edit, node: edit.replace(node, build(edit, *node.inputs))


def through(dtype):
    return replaced(lambda edit, x: edit.cast(edit.add("Neg", edit.cast(x, dtype)), x.fact.dtype))


# The type, the node, and what the rule does to it.
WRONG = {
    "other operator": ("float", "Relu(x)", lambda edit, node: edit.set_op(node, "Abs")),
    "rounding of halves": ("float", "Round(x)", replaced(lambda e, x: e.add("Floor", e.add("Add", x, 0.5)))),
    "overflow": ("float", "Softplus(x)", replaced(lambda e, x: e.add("Log", e.add("Add", e.add("Exp", x), 1)))),
    "zero": ("float", "Sign(x)", replaced(lambda e, x: e.add("Div", x, e.add("Add", e.add("Abs", x), 1e-3)))),
    "narrowed integers": ("int64", "Neg(x)", through(onnx.TensorProto.INT32)),
    "narrowed floats": ("float", "Neg(x)", through(onnx.TensorProto.FLOAT16)),
    "other axis": ("float", "Softmax<axis = 0>(x)", lambda edit, node: edit.set_attr(node, "axis", 1)),
    "negative remainder": ("int32", "Mod(x, seven)", lambda edit, node: edit.set_attr(node, "fmod", 1)),
    "far clip": ("float", "Abs(x)", replaced(lambda e, x: e.add("Min", e.add("Max", x, e.add("Neg", x)), 1e4))),
    "infinity held at the end": (
        "float",
        "Abs(x)",
        replaced(lambda e, x: e.add("Min", e.add("Abs", x), np.finfo(np.float32).max)),
    ),
    "lost NaN": ("float", "Abs(x)", replaced(lambda e, x: e.add("Where", e.add("IsNaN", x), 0, e.add("Abs", x)))),
    "flushed tiny numbers": ("float", "Neg(x)", replaced(lambda e, x: e.add("Sub", 1, e.add("Add", x, 1)))),
    "lost tail": ("float", "Exp(x)", replaced(lambda e, x: e.add("Max", e.add("Exp", x), 1e-20))),
    "integers past 2^24": ("int32", "Neg(x)", through(onnx.TensorProto.FLOAT)),
    "its own threshold": (
        "float",
        "ThresholdedRelu<alpha = 3.7>(x)",
        replaced(lambda e, x: e.add("Where", e.add("Less", x, 3.7), 0, x)),
    ),
    "a long axis": ("float", "Neg(x)", replaced(lambda e, x: e.add("Neg", e.slice(x, 1, 0, 2048)))),
    "a mask of minus infinity": (
        "float",
        "Softmax(x)",
        replaced(lambda e, x: e.add("Softmax", e.add("Add", x, e.add("Mul", x, 0)))),
    ),
}
PLACES = {
    "alone": "[planted] y = NODE",
    "beside a fault": "[planted] h = NODE f = Cast<to = 1>(h) g = Mul(f, wide) y = CastLike(g, x)",
    "in a branch that is not taken": """s = Size(x) c = Greater(s, many)
        y = If(c) <then_branch = t () => (TYPE[n,m] a) { [planted] a = NODE },
                   else_branch = e () => (TYPE[n,m] b) { b = Identity(x) }>""",
    "before a huge mask": "[planted] h = NODE k = CastLike(mask, x) y = Add(h, k)",
}


def planted(change):
    class Planted(Rule):
        name = "planted"

        def match(self, node, context):
            if node.name == "planted":
                return Problem("it is planted", Repair("rewrite it", lambda edit: rewrite(edit, node)))

    def rewrite(edit, node):
        edit.touch(node)
        node.name = ""
        change(edit, node)

    return Planted


def model_of(dtype, body):
    constants = "<int32 seven = {7}, double wide = {2}, int64 many = {100000000}, float mask = {-1e9}>"
    return parse(f"({dtype}[n,m] x) => ({dtype}[n,m] y) {constants} {{ {body.replace('TYPE', dtype)} }}")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rewrite_is_refused_with_a_counterexample(add_rule, name, place):
    dtype, node, change = WRONG[name]
    add_rule(planted(change))
    finding = refusal(model_of(dtype, PLACES[place].replace("NODE", node)))
    assert finding.rule == "planted" and "is wrong: on x" in finding.message


def with_operand(index, build):
    return lambda edit, node: edit.change_input(node, index, lambda value: build(edit, value))


def through_int16(edit, value):
    return edit.cast(edit.cast(value, onnx.TensorProto.INT16), onnx.TensorProto.INT64)


def in_order(edit, node):
    starts, ends = node.inputs[1:3]
    edit.before(node).set_input(node, 1, edit.add("Min", starts, ends))


# Each is right for small positive operands.
ON_OPERANDS = {
    "a negative start": ("int64[1] a, int64[1] b", "Slice(x, a, b)", with_operand(1, lambda e, v: e.add("Abs", v))),
    "a negative step": (
        "int64[1] a, int64[1] b, int64[1] c",
        "Slice(x, a, b, first, c)",
        with_operand(4, lambda e, v: e.add("Abs", v)),
    ),
    "crossed bounds": ("int64[1] a, int64[1] b", "Slice(x, a, b)", in_order),
    "a negative pad": ("int64[4] a", "Pad(x, a)", with_operand(1, lambda e, v: e.add("Max", v, 0))),
    "no repeats": ("int64[2] a", "Tile(x, a)", with_operand(1, lambda e, v: e.add("Max", v, 1))),
    "a far diagonal": ("int64 a", "Trilu(x, a)", with_operand(1, lambda e, v: e.add("Clip", v, -2, 2))),
    "a negative class": ("int64[n] a", "OneHot(a, three, pair)", with_operand(0, lambda e, v: e.add("Abs", v))),
    "an index past 2^15": ("int64[4] a", "Gather(x, a)", with_operand(1, through_int16)),
    "the end of the longer axis": (
        "float[2,9] t, int64[3,2] a",
        "GatherND(t, a)",
        with_operand(1, lambda e, v: e.add("Clip", v, -2, 1)),
    ),
    "a sum that overflows on the way to a mean": (
        "int32[n,2] a",
        "ReduceMean(a, last)",
        replaced(lambda e, a, _: e.add("Div", e.add("Add", e.slice(a, 1, 0, 1), e.slice(a, 1, 1, 2)), 2)),
    ),
}


@pytest.mark.parametrize("name", ON_OPERANDS)
def test_every_operand_is_varied_over_all_that_the_spec_allows(add_rule, name):
    inputs, node, change = ON_OPERANDS[name]
    add_rule(planted(change))
    constants = "<int64[1] first = {0}, int64[1] last = {1}, int64 three = {3}, float[2] pair = {0, 1}>"
    finding = refusal(f"(float[n,m] x, {inputs}) => (y) {constants} {{ [planted] y = {node} }}")
    assert finding.rule == "planted" and "is wrong: on" in finding.message


@pytest.mark.parametrize("place", PLACES)
def test_a_right_rewrite_passes(add_rule, place):
    add_rule(planted(replaced(lambda edit, x: edit.add("Max", x, 0))))
    result = fixer.fix(model_of("float", PLACES[place].replace("NODE", "Relu(x)")))
    assert "planted" in rules_of(result) and result.verification.checked_rewrites


@pytest.mark.parametrize("wrong", ["in uint8", "transposed"])
def test_a_wrong_repair_of_a_broken_node_is_held_against_its_meaning(add_rule, wrong):
    class Planted(Rule):
        name, order, faults = "planted", 0, ("type", "rank")

        def match(self, node, context):
            def repair(edit):
                if wrong == "in uint8":
                    edit.cast_input(node, 1, onnx.TensorProto.UINT8)
                else:
                    edit.change_input(node, 0, lambda x: edit.unsqueeze(edit.add("Transpose", x, perm=[0, 2, 1]), [1]))

            return Problem("it is broken", Repair("repair it", repair))

    add_rule(Planted)
    texts = {
        "in uint8": "(uint8[n] x) => (float[n] y) <float c = {255}> { h = Div(x, c) y = Cast<to = 1>(h) }",
        "transposed": "(float[n,4,4] x, float[1,1,3,3] w) => (float[n,1,2,2] y) { y = Conv(x, w) }",
    }
    assert refusal(texts[wrong]).rule == "planted"


def test_static_verification_runs_nothing(add_rule):
    add_rule(planted(WRONG["other operator"][2]))
    assert fixer.fix(model_of("float", "[planted] y = Relu(x)"), verify="static").verification.assurance == "not run"


def is_mended_rightly(seed, demand):
    """False for a refusal that names a node which has no lowering."""
    model, runs = random_graph(random.Random(seed))
    del model.graph.output[:-1]
    try:
        fixed = fixer.fix(model, inputs=runs[1][1], **demand).model
    except fixer.NotMendedError as error:
        left = [finding for finding in error.result.findings if finding.remains]
        assert all(
            finding.node and "is wrong" not in finding.message and finding.rule != "mismatch" for finding in left
        )
        return False
    for _, feeds in runs:
        feeds = {"x": np.random.default_rng(seed).standard_normal(feeds["x"].shape, np.float32)}
        assert_close(in_onnxruntime(fixed, feeds), in_onnxruntime(model, feeds))
    return True


@pytest.mark.parametrize("demand", [{"opset": 11}, {"without": "Tile,Split,Pad,Flatten,Expand"}], ids=str)
def test_our_rewrites_hold_on_random_graphs(demand):
    assert sum(is_mended_rightly(seed, demand) for seed in range(8)) >= 7


def test_the_inputs_on_which_a_loop_never_ends_hide_no_wrong_rewrite(add_rule):
    text = """(float[2] x) => (float[2] y) <float limit = {50}, float half = {0.5}> {
        top = ReduceMax<keepdims = 0>(x) go = Greater(top, limit) [planted] y = Loop("", go, x)
        <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            t = Mul(s, half) size = Abs(t) most = ReduceMax<keepdims = 0>(size) d = Greater(most, limit) }> }"""

    def cut_off(edit, node):
        edit.change_output(node, 0, lambda value: edit.add("Max", value, -1e3))

    add_rule(planted(cut_off))
    finding = refusal(text)
    assert finding.rule == "planted" and "is wrong: on " in finding.message

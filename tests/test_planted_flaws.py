"""Each flaw, planted on each route to a verdict, together with each feature that could excuse it."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import fixer
from fixer.plugin import Problem, Repair, Rule

from .flawed_target import runner
from .support import assert_close, in_onnxruntime, parse

pytestmark = pytest.mark.usefixtures("flawed_targets")

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((8, 6), np.float32)
CONSTANTS = {
    "w": W,
    "gain": np.float32(1.15),
    "nan": np.float32([np.nan, 0, 0, 0, 0, 0]),
    "top": np.float32(100),
    "zero": np.float32(0),
    "step": np.float32(0.05),
    "middle": np.uint8(128),
    "first": np.int64([1, 0, 0, 0, 0]).reshape(5, 1),
    "one": np.int64([1]),
    "classes": np.int64(6),
}
# For each flaw, the value that it lies in, and a chain of nodes: each an operator, and its further operands.
FLAWS = {
    "sign": ("y", [("Neg",)]),
    "gain": ("y", [("Mul", "gain")]),
    "nan": ("y", [("Add", "nan")]),
    "large": ("y", [("Min", "top")]),
    "negative": ("fed", [("Relu",)]),
    "label": ("label", [("Add", "first"), ("Mod", "classes")]),
    "size-1": ("y", [("Gather", "one"), ("Mul", "zero"), ("Add", "h")]),
}
FEATURES = ("alone", "rest", "metric", "mask", "quantized", "all")


def model_with(flaw, feature):
    """Each place for a flaw is an Identity."""
    outputs = "float[n,5,6] y, int64[n,5,1] label"
    nodes = "fed = Identity(x) h = MatMul(fed, w) y = Identity(h) best = ArgMax<axis = 2>(h) label = Identity(best)"
    if feature in ("quantized", "all"):
        outputs += ", float[n,5,8] rounded"
        nodes += " q = QuantizeLinear(x, step, middle) rounded = DequantizeLinear(q, step, middle)"
    if feature in ("rest", "all"):
        outputs += ", int64[2,?] kept"
        nodes += " kept = NonZero(padding)"
    model = parse(f"(float[n,5,8] x, int64[n,5] padding) => ({outputs}) {{ {nodes} }}")
    model.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in CONSTANTS.items())
    place, steps = FLAWS.get(flaw, ("y", []))
    index, node = next((index, node) for index, node in enumerate(model.graph.node) if node.output[0] == place)
    for number, (op, *operands) in enumerate(steps):
        model.graph.node.insert(index + number, onnx.helper.make_node(op, [node.input[0], *operands], [f"v{number}"]))
        node.input[0] = f"v{number}"
    return model


def options_for(feature, folder):
    options = {
        "rest": {"without": "NonZero", "rest": folder / "rest.onnx"},
        "metric": {"metric": "y:relative=0.05"},
        "mask": {"mask": {"padding": 0}},
    }
    return {key: value for name, own in options.items() if feature in (name, "all") for key, value in own.items()}


def against(flaw, feature, add_rule):
    return model_with(flaw, feature), {"against": model_with("none", feature)}


def expect(flaw, feature, add_rule):
    random = np.random.default_rng(1)
    arrays = [scale * random.standard_normal((rows, 5, 8), np.float32) for rows, scale in ((3, 1), (1, 1), (3, 300))]
    inputs = [{"x": x, "padding": np.tile([1, 1, 1, 0, 0], (len(x), 1))} for x in arrays]
    expected = [{"y": x @ W, "label": (x @ W).argmax(2, keepdims=True)} for x in arrays]
    return model_with(flaw, feature), {"inputs": inputs, "expect": expected}


def target(flaw, feature, add_rule):
    return model_with("none", feature), {"target": "flawed", "target_option": {"flawed.flaw": flaw}}


def repair(flaw, feature, add_rule):
    place, steps = FLAWS.get(flaw, ("y", []))

    class Planted(Rule):
        name = "planted"
        operators = ("Identity",)

        def match(self, node, context):
            def rewrite(edit):
                value = node.inputs[0]
                for op, *names in steps:
                    value = edit.add(op, value, *(node.inputs[0] if n == "h" else CONSTANTS[n] for n in names))
                edit.replace(node, edit.add("Max", value))

            return Problem("it is the place", Repair("plant it", rewrite)) if node.outputs[0].name == place else None

    add_rule(Planted)
    return model_with("none", feature), {"target": "onnxruntime"}


ROUTES = (against, expect, target, repair)


def fixed(flaw, route, feature, add_rule, folder):
    model, options = route(flaw, feature, add_rule)
    return fixer.fix(model, folder / "out.onnx", **options, **options_for(feature, folder))


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("flaw", FLAWS)
def test_a_planted_flaw_is_never_written(flaw, route, feature, add_rule, tmp_path):
    try:
        fixed(flaw, route, feature, add_rule, tmp_path)
    except fixer.NotMendedError:
        assert not list(tmp_path.iterdir())
        return
    # The one right way to pass: all that the target gets wrong has gone to the CPU.
    assert route is target and feature in ("rest", "all")
    for rows, scale in ((1, 1), (3, 300)):
        feeds = {"x": scale * RANDOM.standard_normal((rows, 5, 8), np.float32), "padding": np.ones((rows, 5), np.int64)}
        front = onnx.load(tmp_path / "out.onnx")
        own = {info.name: feeds[info.name] for info in front.graph.input}
        in_target = runner.load(tmp_path / "out.onnx", {"options": {"flaw": flaw}})(own)
        assert_close(in_target, in_onnxruntime(front, own))


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("route", ROUTES)
def test_its_healthy_twin_is_never_refused(route, feature, add_rule, tmp_path):
    result = fixed("none", route, feature, add_rule, tmp_path)
    assert result.verification.assurance == "compared" and (route is not repair or result.changed)

"""Each allowance of `--precision`, with a flaw planted just where it could hide."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array, to_array

from benchmarks import conversions
from fixer import limits
from fixer.retyping.weights import Weights
from fixer.rewriter.rule import Meaning, Problem, Repair, Rule
from fixer.verify import sampling

from .support import parse, refusal
from .test_conversion import PLAIN, V, W, X, converted, model_of, ranking


@pytest.fixture
def plant(monkeypatch):
    """Makes the conversion change one weight. The search is off, since it would keep that weight in float32."""
    monkeypatch.setattr(limits, "RUNS_OF_BLAME", 0)
    convert = Weights.converted

    def flaw(name, change):
        def with_flaw(weights, tensor):
            result = convert(weights, tensor)
            if tensor.name != name:
                return result
            array = to_array(result)
            return from_array(change(array.astype("f")).astype(array.dtype), result.name)

        monkeypatch.setattr(Weights, "converted", with_flaw)

    return flaw


@pytest.mark.parametrize(("precision", "gain"), [("float16", 1.03), ("bfloat16", 1.06)])
def test_a_gain_just_past_the_tolerance_is_refused(precision, gain, plant):
    options = {"precision": precision, "target": "spec"}
    assert converted(model_of(PLAIN), **options).ok
    plant("v", lambda array: array * gain)
    assert f"simulated {precision}" in refusal(model_of(PLAIN), **options).message


def test_the_floor_of_a_probability_hides_no_shift_of_a_few_points(plant):
    model = model_of(PLAIN, outputs="float[n,24] p", bias=np.full(24, -4, "f"))
    model.graph.node.extend(parse("(float[n] y) => (float[n] p) { s = Add(y, bias) p = Sigmoid(s) }").graph.node)
    assert converted(model).ok
    plant("bias", lambda array: array + 0.5)
    assert "simulated float16" in refusal(model, precision="float16").message


def test_a_wrong_ranking_is_not_taken_for_chance(plant):
    assert converted(ranking(1)).ok
    plant("v", lambda array: array * 100)
    assert "simulated float16" in refusal(ranking(1), precision="float16", unsafe=True).message


def test_a_flaw_on_the_path_of_the_cache_is_refused(plant):
    model = parse(
        """(float[1,n,24] x, float[1,past,24] cache) => (float[1,n,24] y, float[1,total,24] grown) {
        p = MatMul(x, w) k = Tanh(p) grown = Concat<axis = 1>(cache, k) keys = Transpose<perm = [0, 2, 1]>(cache)
        s = MatMul(k, keys) a = Softmax(s) values = MatMul(cache, v) y = MatMul(a, values) }"""
    )
    model.graph.initializer.extend([from_array(W, "w"), from_array(V, "v")])
    assert converted(model).ok
    plant("v", lambda array: array * 1.1)
    assert "simulated float16" in refusal(model, precision="float16").message


@pytest.mark.filterwarnings("ignore")
def test_the_noise_of_a_quantization_hides_no_wrong_weight(plant):
    model = conversions.quantized(model_of(PLAIN, opset=17), [{"x": X}])
    model.graph.node.extend(parse("(float[n] y) => (float[n] z) { z = MatMul(y, last) }").graph.node)
    model.graph.initializer.append(from_array(W, "last"))
    model.graph.output[0].name = "z"
    assert converted(model, inputs={"x": X}).ok
    plant("last", lambda array: array * 1.3)
    assert "simulated float16" in refusal(model, precision="float16", inputs={"x": X}).message


def test_a_flaw_is_refused_where_a_batch_is_freed(plant):
    model = model_of("t = Reshape(h, shape)", constants="int64[2] shape = {1, 24}")
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    plant("v", lambda array: array * 1.1)
    assert "simulated float16" in refusal(model, precision="float16", shape={"x": ("batch", 24)}).message


def test_a_flaw_is_refused_where_a_run_is_dear_and_fewer_are_made(plant, monkeypatch):
    monkeypatch.setattr(sampling, "_OPERATIONS_OF_A_HEAVY_RUN", 0)
    assert converted(model_of(PLAIN)).ok
    plant("v", lambda array: array * 1.03)
    assert "simulated float16" in refusal(model_of(PLAIN), precision="float16").message


def test_a_flaw_in_the_front_is_refused_behind_a_ranking_in_the_rest(plant, tmp_path):
    options = {"destination": tmp_path / "front.onnx", "rest": tmp_path / "rest.onnx", "without": "TopK"}
    assert converted(ranking(1), **options).ok
    plant("v", lambda array: array * 100)
    assert "simulated float16" in refusal(ranking(1), precision="float16", **options).message


def test_a_small_wrong_repair_does_not_pass_for_rounding(add_rule):
    """The error is below the tolerance of a conversion, and only a run of the whole model can show it."""

    class OtherSlope(Rule):
        name, operators = "other-slope", ("LeakyRelu",)

        def match(self, node, context):
            if node.attrs["alpha"] != 0.5:
                return None
            repair = Repair("change it", lambda edit: edit.set_attr(node, "alpha", 0.51), meaning=Meaning.WHOLE_MODEL)
            return Problem("its slope is a half", repair)

    add_rule(OtherSlope)
    assert (
        "does not match the original" in refusal(model_of("t = LeakyRelu<alpha = 0.5>(h)"), precision="float16").message
    )

"""A slow emulator runs few inputs, or an excerpt of the model, and simulated float16 runs the others."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import fixer

from .support import excuses_of, flawed, parse, refusal, rules_of

pytestmark = pytest.mark.usefixtures("flawed_targets")

LAYERS, ELEMENTS = 8, 600 * 8
# For each element, so that a whole run seems to take 10 s, or minutes.
SLOW, TOO_SLOW = 10 / (3 * LAYERS * ELEMENTS), 1


def layers(tail="y = Identity(h8)"):
    steps = (f"p{i} = MatMul(h{i}, w) t{i} = Tanh(p{i}) h{i + 1} = Add(t{i}, h{i})" for i in range(LAYERS))
    model = parse(f"(float[600,8] h0) => (float[600,8] y) <float c = {{300}}> {{ {' '.join(steps)} {tail} }}")
    model.graph.initializer.append(from_array(np.random.default_rng(0).normal(0, 0.1, (8, 8)).astype("f"), "w"))
    return model


def emulator(seconds, flaw="half"):
    return {"target": "slow-emulator", "target_option": {"slow-emulator.flaw": flaw, "slow-emulator.seconds": seconds}}


def test_the_report_says_which_inputs_ran_where():
    said = repr(fixer.fix(layers(), **emulator(SLOW)))
    assert "runs in slow-emulator on 2 inputs, and in simulated float16 on" in said


def test_a_model_that_is_too_slow_is_run_in_an_excerpt_unless_the_user_asks():
    assert "the whole model was not run in slow-emulator" in repr(fixer.fix(layers(), **emulator(TOO_SLOW)))
    for options in ({"strict": True}, {"inputs": {"h0": np.ones((600, 8), "f")}}):
        said = repr(fixer.fix(layers(), **emulator(TOO_SLOW), **options))
        assert "runs in slow-emulator" in said and "was not run" not in said


@pytest.mark.parametrize("seconds", [SLOW, TOO_SLOW])
@pytest.mark.parametrize("flaw", ["sign", "gain", "nan"])
def test_a_wrong_kernel_is_found_all_the_same(flaw, seconds):
    assert refusal(layers(), **emulator(seconds, flaw)).rule == "slow-emulator-rejects"


@pytest.mark.parametrize("seconds", [SLOW, TOO_SLOW])
def test_an_overflow_on_an_input_that_only_the_simulation_runs_is_mended(seconds):
    """Only the top of the range overflows."""
    tail = "r = Relu(h8) s = ReduceSum<keepdims = 1>(r) q = Mul(s, s) n = Sqrt(q) m = Add(n, c) y = Div(h8, m)"
    assert rules_of(fixer.fix(layers(tail), range={"h0": (-9, 9)}, **emulator(seconds))) == {"float16-range"}


def with_one_sensitive_element():
    """The first of many elements takes the sine of a large angle."""
    model = parse("(float[1,4096] x) => (float[1,4096] y) { a = Mul(x, f) s = Sin(a) y = Add(s, x) }")
    model.graph.initializer.append(from_array(np.float32([3000, *[1] * 4095]), "f"))
    return model


def test_amplified_rounding_is_excused_on_generated_inputs_only():
    half = flawed("half", "flawed-device")
    result = fixer.fix(with_one_sensitive_element(), **half)
    assert "amplified" in excuses_of(result)
    x = np.full((1, 4096), 1.00045, "f")
    assert refusal(with_one_sensitive_element(), inputs={"x": x}, **half)
    assert refusal(with_one_sensitive_element(), strict=True, **half)


@pytest.mark.parametrize("flaw", ["nan", "gain", "spike"])
def test_amplified_rounding_excuses_no_wrong_kernel(flaw):
    model = "(float[1,4096] x) => (float[1,4096] y) { s = Sin(x) y = Add(s, x) }"
    assert refusal(model, **flawed(flaw, "flawed-device")).rule == "flawed-device-rejects"

"""Each lowering's example is forced through it, and held against the operator's own kernel or numpy."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import fixer

from .lowering_examples import EXAMPLES, LOWERINGS, Unsuited, built, examples_of, forcing, variants_of
from .support import assert_close, in_onnxruntime, rules_of

# Nothing has a kernel for these.
IN_NUMPY = {
    "leftover-operator-0": lambda x: x * x,
    "aten-call-0": lambda x: x.cumsum(1),
    "convolution-of-channels-last-0": lambda x, w: sum(
        x[:, i : i + 4, j : j + 3] @ w[:, i, j].T for i, j in np.ndindex(2, 2)
    ),
    "fused-for-gpus-0": lambda x, w, skip: x + w + skip,
}
ONLY_IN_THE_REFERENCE = {"erf-series-0", "time-first-0"}
TOLERANCES = {"lstm-of-dequantized-weights-0": 0.01}


def expected(name, model, feeds):
    if name in IN_NUMPY:
        return [IN_NUMPY[name](**feeds, **weights_of(model))]
    return ReferenceEvaluator(model).run(None, feeds) if name in ONLY_IN_THE_REFERENCE else in_onnxruntime(model, feeds)


def weights_of(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


@pytest.mark.parametrize("name", LOWERINGS)
def test_a_lowering_has_an_example_on_its_page(name):
    assert examples_of(LOWERINGS[name])


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_what_its_operator_gives(name, add_rule):
    lowering, opset, text = EXAMPLES[name]
    model, feeds = built(text, opset, np.random.default_rng(0))
    results = []
    for arguments in variants_of(lowering):
        add_rule(forcing(lowering, arguments))
        with contextlib.suppress(Unsuited):
            results.append(fixer.fix(model, inputs=feeds or None, unsafe=bool(lowering.unsafe)))
    assert results
    for result in results:
        assert lowering.name in rules_of(result)
        assert_close(
            in_onnxruntime(result.model, feeds),
            expected(name, model, feeds),
            TOLERANCES.get(name, lowering.error or 1e-4),
        )


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def folding(opset, call, add_rule):
    """A model of one node on a weight, which is forced through the folding, and that weight."""
    model, _ = built(f"(float[3,3,3] w, float[3] wb) => (y) {{ y = {call} }}", opset, np.random.default_rng(0))
    add_rule(forcing(LOWERINGS["computed-constant"], ()))
    return model, weights_of(model)["w"]


@pytest.mark.parametrize(
    ("opset", "call"),
    [
        (11, "Hardmax(w)"),
        (11, "Softmax(w)"),
        (9, "LogSoftmax<axis = 0>(w)"),
        (6, "Mul<broadcast = 1, axis = 1>(w, wb)"),
    ],
)
def test_an_old_meaning_that_the_reference_lacks_is_not_folded(opset, call, add_rule):
    with pytest.raises(Unsuited, match="reference lacks"):
        fixer.fix(folding(opset, call, add_rule)[0])


@pytest.mark.parametrize(
    ("opset", "call", "compute"),
    [
        (11, "Softmax<axis = 2>(w)", softmax),
        (13, "Softmax(w)", softmax),
        (9, "Clip<min = 0.0>(w)", lambda w: w.clip(0)),
    ],
)
def test_a_meaning_that_the_reference_has_is_folded(opset, call, compute, add_rule):
    model, weight = folding(opset, call, add_rule)
    result = fixer.fix(model)
    assert "computed-constant" in rules_of(result)
    assert_close(in_onnxruntime(result.model, {}), [compute(weight)])

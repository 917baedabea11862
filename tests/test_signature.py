"""Pinning and freeing."""

import numpy as np
import onnx
import pytest

import fixer

from .cases import softmax
from .support import assert_close, in_onnxruntime, parse, refusal

RANDOM = np.random.default_rng(0)
# The graph at the batch B, the shape of a row, and what numpy gives.
BAKED = {
    "heads": (
        """(float[B,3,4] x) => (float[B,2,3,3] y) <int64[3] a = {3, H, 2}, int64[4] b = {B, 2, 3, 3}> {
        t = Transpose<perm = [1, 0, 2]>(x) r = Reshape(t, a) q = Transpose<perm = [1, 0, 2]>(r)
        k = Transpose<perm = [1, 2, 0]>(r) s = MatMul(q, k) y = Reshape(s, b) }""",
        lambda x: np.einsum("bthd,bshd->bhts", *[x.reshape(-1, 3, 2, 2)] * 2),
    ),
    "batch behind the time": (
        """(float[B,3,4] x) => (float[3,B,4] y) <int64[2] a = {T, 4}, int64[3] b = {3, B, 4}> {
        t = Transpose<perm = [1, 0, 2]>(x) r = Reshape(t, a) s = Softmax(r) y = Reshape(s, b) }""",
        lambda x: softmax(x.swapaxes(0, 1)),
    ),
    "class token": (
        """(float[B,3,4] x) => (float[B,4,4] y) <int64[3] s = {B, 1, 4}, float one = {1}> {
        token = Expand(one, s) y = Concat<axis = 1>(token, x) }""",
        lambda x: np.pad(x, [(0, 0), (1, 0), (0, 0)], constant_values=1),
    ),
    "slice to the end": (
        """(float[B,3,4] x) => (float[B,2,4] y) <int64[2] a = {0, 1}, int64[2] b = {B, 3}> { y = Slice(x, a, b) }""",
        lambda x: x[:, 1:],
    ),
    "split of two batches": (
        """(float[B,3,4] x) => (float[B,3,4] y) <int64[2] s = {B, B}> {
        n = Neg(x) both = Concat<axis = 0>(x, n) r = Relu(both) p, q = Split(r, s) y = Add(p, q) }""",
        np.abs,
    ),
    "shared constant": (
        """(float[B,3,4] x) => (float[B,12] y, int64[2] z) <int64[2] s = {B, 12}> { y = Reshape(x, s) z = Neg(s) }""",
        lambda x: x.reshape(-1, 12),
    ),
    "table of indices": (
        """(float[B,3,4] x) => (float[B,4] y) <int64[1] rows = {B}, int64 zero = {0}, int64 one = {1},
        int64[1] last = {1}, int64[1] two = {2}> { count = Squeeze(rows)
        r = Range(zero, count, one) e = Expand(two, rows)
        c = Unsqueeze(r, last) d = Unsqueeze(e, last) i = Concat<axis = 1>(c, d) y = GatherND(x, i) }""",
        lambda x: x[:, 2],
    ),
}


def traced(text, batch):
    for name, size in {"B": batch, "H": 2 * batch, "T": 3 * batch}.items():
        for end in ",}":
            text = text.replace(f"{name}{end}", f"{size}{end}")
    return parse(text)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", BAKED)
def test_a_freed_batch_gives_what_numpy_gives(name, batch):
    text, compute = BAKED[name]
    result = fixer.fix(traced(text, batch), shape={"x": "batch,3,4"})
    assert any("a traced batch at a time" in comparison.baseline for comparison in result.verification.comparisons)
    for rows in (1, 5):
        x = RANDOM.standard_normal((rows, 3, 4), np.float32)
        assert_close(in_onnxruntime(result.model, {"x": x})[:1], [compute(x)])
    assert fixer.fix(result.model, shape={"x": "batch,3,4"}).sound


def test_another_fixed_batch_is_freed_and_pinned():
    text, compute = BAKED["heads"]
    model, x = fixer.fix(traced(text, 1), shape={"x": [4, 3, 4]}).model, RANDOM.standard_normal((4, 3, 4), np.float32)
    assert [info.type.tensor_type.shape.dim[0].dim_value for info in (*model.graph.input, *model.graph.output)] == [
        4,
        4,
    ]
    assert_close(in_onnxruntime(model, {"x": x}), [compute(x)])


@pytest.mark.parametrize("mixing", ["Softmax<axis = 0>(h)", "CumSum(h, zero)", "Add(h, rows)"])
def test_a_model_that_mixes_rows_is_refused_at_that_node(mixing):
    constants = "<int64 zero = {0}, float[2,1] rows = {1, 2}>"
    text = f"(float[2,3] x) => (float[2,3] y) {constants} {{ h = Tanh(x) [mixer] m = {mixing} y = Neg(m) }}"
    finding = refusal(text, shape={"x": "batch,3"})
    assert (finding.rule, finding.node) == ("input-shape", "mixer")


def test_a_length_is_freed_where_the_graph_settles_it():
    model = parse("(float[1,5,4] x) => (float[1,5,2,2] y) <int64[4] s = {1, 5, 2, 2}> { y = Reshape(x, s) }")
    result, x = fixer.fix(model, shape={"x": "1,length,4"}), RANDOM.standard_normal((1, 9, 4), np.float32)
    assert any("traced size only" in note for note in result.verification.unchecked)
    assert_close(in_onnxruntime(result.model, {"x": x}), [x.reshape(1, 9, 2, 2)])


def test_a_length_that_the_graph_leaves_open_needs_expected_outputs():
    text = "(float[1,2] x) => (float[1,2] y) <float[1,2] c = {3, 3}> { y = Add(x, c) }"
    assert "--expect" in refusal(text, shape={"x": "1,length"}).action
    x = np.float32([[1, 2, 3]])
    assert fixer.fix(parse(text), shape={"x": "1,length"}, inputs=[x], expect=[x + 3]).ok


DYNAMIC = """(float[batch,time,4] x) => (float[batch,?] y)
<int64[1] rest = {-1}, int64[1] one = {1}, float[batch,time,4] h> {
    h = Relu(x) rows = Shape<end = 1>(h) target = Concat<axis = 0>(rows, rest) flat = Reshape(h, target)
    single = Equal(rows, one)
    y = If(single) <then_branch = t () => (float[?,?] a) { a = Neg(flat) },
                    else_branch = e () => (float[?,?] b) { b = Abs(flat) }>
}"""


@pytest.mark.parametrize(("options", "width"), [({"pin": {"batch": 1}}, 0), ({"shape": {"x": "1,3,4"}}, 12)])
def test_pinning_folds_what_follows_from_the_sizes(options, width):
    model, x = fixer.fix(parse(DYNAMIC), **options).model, RANDOM.standard_normal((1, 3, 4), np.float32)
    assert [node.op_type for node in model.graph.node if node.op_type != "Constant"] == ["Relu", "Reshape", "Neg"]
    assert [dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == [1, width]
    assert model.graph.value_info[0].type.tensor_type.shape.dim[0].dim_value == 1
    onnx.checker.check_model(model, full_check=True)
    assert_close(in_onnxruntime(model, {"x": x}), [-np.maximum(x, 0).reshape(1, -1)])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"pin": {"bacth": 1}}, "did you mean 'batch'"),
        ({"shape": {"z": "1,8"}}, "unknown input 'z'"),
        ({"shape": {"x": "1"}}, "of rank 2"),
        ({"pin": {"width": 7}}, "breaks a condition"),
    ],
)
def test_a_wrong_shape_gets_a_message(options, said):
    model = parse("(float[batch,width] x) => (float[batch,?,2] y) <int64[3] s = {0, -1, 2}> { y = Reshape(x, s) }")
    with pytest.raises(fixer.UsageError, match=said):
        fixer.fix(model, **options)

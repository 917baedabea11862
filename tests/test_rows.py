"""A freed batch gives each row what the traced model gives it, or is refused. The rows differ in scale."""

import contextlib

import numpy as np
import pytest

import fixer

from .support import assert_close, in_onnxruntime, parse, refusal

CONSTANTS = """<float eighty = {8}, int64[1] first = {0}, int64[2] both = {0, 1}, int64[1] flat = {-1},
    int64[2] back = {-1, 6}, int64 zero = {0}, int64[1] two = {2}, float[1,6] w = {1, 2, 3, 4, 5, 6}, bool yes = {1}>"""
ROWS = np.random.default_rng(0).standard_normal((4, 6), np.float32) * np.float32([[1], [30], [0.1], [7]])
IN_A_BRANCH = """y = If(yes) <then_branch = t () => (float[?,6] a) { m = ReduceMax(x) a = Sub(x, m) },
    else_branch = e () => (float[?,6] b) { b = Neg(x) }>"""
# Each with what it gives for one row, and whether it has to be freed.
MIXING = {
    "floor below the peak": (
        "m = ReduceMax(x) f = Sub(m, eighty) y = Max(x, f)",
        lambda x: np.maximum(x, x.max() - 8),
        True,
    ),
    "mean of all": ("m = ReduceMean(x, both) y = Sub(x, m)", lambda x: x - x.mean(), True),
    "norm of all": ("m = ReduceL2<keepdims = 0>(x) y = Div(x, m)", lambda x: x / np.linalg.norm(x), True),
    "sum over the batch": ("m = ReduceSum(x, first) y = Add(x, m)", lambda x: 2 * x, False),
    "softmax over the batch": ("s = Softmax<axis = 0>(x) y = Mul(s, x)", lambda x: x, False),
    "running sum over the batch": ("y = CumSum(x, zero)", lambda x: x, False),
    "first row for all": ("r = Gather(x, zero) y = Add(x, r)", lambda x: 2 * x, False),
    "sort of all": (
        "f = Reshape(x, flat) v, i = TopK(f, two) m = ReduceMin(v) y = Sub(x, m)",
        lambda x: x - np.sort(x)[-2],
        False,
    ),
    "softmax of all": (
        "f = Reshape(x, flat) s = Softmax(f) y = Reshape(s, back)",
        lambda x: np.exp(x - x.max()) / np.exp(x - x.max()).sum(),
        False,
    ),
    "product with itself": ("t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)", lambda x: x @ x * x, False),
    "peak in a branch": (IN_A_BRANCH, lambda x: x - x.max(), False),
    "count of all": ("n = Size(x) c = Cast<to = 1>(n) y = Div(x, c)", lambda x: x / 6, True),
    "count of rows": (
        "s = Shape<end = 1>(x) c = Cast<to = 1>(s) y = Add(x, c)",
        lambda x: x + 1,
        True,
    ),
}
# These matter only on rare values, so no run shows them.
RARELY = "<float far = {1e6}, int64[4] shift = {1, 0, -1, 0}, int64 zero = {0}, int64 one = {1}, int64[1] flat = {-1}>"
UNKNOWN = {
    "a pad that shifts the rows": "other = Pad(x, shift)",
    "one index into the flattened batch": "f = Reshape(x, flat) other = Gather(f, one)",
    "an index that counts rows by another length": """f = Reshape(x, flat) s = Shape(x) n = Gather(s, zero)
        r = Range(zero, n, one) i = Unsqueeze(r, flat) other = Gather(f, i)""",
    "the number of the row": """s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) c = Cast<to = 1>(r)
        other = Unsqueeze(c, flat)""",
    "the first row of each column": "i = Cast<to = 7>(rare) k = Sub(i, i) other = GatherElements(x, k)",
    "the places that were found": """i = NonZero(rare) j = Transpose(i) r = Gather(i, zero) c = Cast<to = 1>(r)
        other = ScatterND(x, j, c)""",
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_is_not_known_to_keep_rows_apart_is_refused(name):
    nodes = f"rare = Greater(x, far) {UNKNOWN[name]} y = Where(rare, other, x)"
    text = f"(float[1,6] x) => (float[1,6] y) {RARELY} {{ {nodes} }}"
    assert "rows" in refusal(text, shape={"x": ["batch", 6]}).message


def test_a_scatter_into_one_row_reaches_every_row():
    text = """(float[1,6] x) => (float[1,6] y) <int64[1,2] banned = {4, -6}, float[1,2] low = {-99, -98}> {
        y = ScatterElements<axis = 1>(x, banned, low) }"""
    result, wanted = fixer.fix(parse(text), shape={"x": ["batch", 6]}, verify="static"), ROWS.copy()
    wanted[:, [4, 0]] = -99, -98
    assert_close(in_onnxruntime(result.model, {"x": ROWS}), [wanted])


def test_rows_without_elements_are_compared():
    text = "(float[1,3] x) => (float[1,0] y) <int64[1] one = {1}> { y = Slice(x, one, one, one) }"
    result = fixer.fix(parse(text), shape={"x": ["batch", 3]})
    assert in_onnxruntime(result.model, {"x": ROWS[:, :3]})[0].shape == (4, 0)


def test_an_index_that_counts_through_the_batch_is_freed():
    text = """(float[1,6] x) => (float[1] y) <int64 zero = {0}, int64 one = {1}, int64 six = {6},
        int64[1] flat = {-1}> { s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) starts = Mul(r, six)
        f = Reshape(x, flat) i = ArgMax<axis = 1, keepdims = 0>(x)
        places = Add(starts, i) y = Gather(f, places) }"""
    result = fixer.fix(parse(text), shape={"x": ["batch", 6]})
    assert_close(in_onnxruntime(result.model, {"x": ROWS}), [ROWS.max(1)])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_index_into_the_flattened_batch_reads_its_own_row(dtype):
    text = f"""(float[1,6] x, {dtype}[1,2] places) => (float[1,2] y) <int64[1] flat = {{-1}}> {{
        f = Reshape(x, flat) y = Gather(f, places) }}"""
    result = fixer.fix(parse(text), shape={"x": ["batch", 6], "places": ["batch", 2]})
    places = np.array([[0, 5], [-1, 2], [-6, 3], [4, -2]], dtype)
    assert_close(in_onnxruntime(result.model, {"x": ROWS, "places": places}), [np.take_along_axis(ROWS, places, 1)])
    places[0, 0] = 6
    with pytest.raises(Exception, match="out of data bounds"):
        in_onnxruntime(result.model, {"x": ROWS, "places": places})


@pytest.mark.parametrize("dimension", ["batch", "n_samples"])
@pytest.mark.parametrize("name", MIXING)
def test_rows_stay_apart(name, dimension):
    body, of_a_row, must_be_freed = MIXING[name]
    model, result = parse(f"(float[1,6] x) => (float[1,6] y) {CONSTANTS} {{ {body} }}"), None
    with contextlib.suppress(fixer.NotMendedError):
        result = fixer.fix(model, shape={"x": [dimension, 6]})
    assert result is not None or not must_be_freed
    if result is not None:
        assert_close(in_onnxruntime(result.model, {"x": ROWS}), [np.float32([of_a_row(row) for row in ROWS])])


def quantized_alone(x):
    """What DynamicQuantizeLinear makes of it: the levels less their zero point, and the scale."""
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero = np.clip(np.round(-low / scale), 0, 255)
    return np.clip(np.round(x / scale) + zero, 0, 255) - zero, scale


def convolved(levels):
    padded = np.pad(levels.reshape(2, 3), [(0, 0), (1, 1)])
    return sum(np.correlate(row, taps) for row, taps in zip(padded, WEIGHTS.reshape(2, 3) - 2))


WEIGHTS = np.array([[3, 7], [1, 0], [9, 4]])
QUANTIZED = """<uint8[3,2] w = {3, 7, 1, 0, 9, 4}, uint8[1,2,3] taps = {3, 7, 1, 0, 9, 4}, uint8 wz = {2},
    int64[3] cube = {1, 2, 3}, int64[2] tokens = {2, 3}, int64[2] row = {1, -1}>"""
SCALED = "c = Cast<to = 1>(p) r = Mul(c, s)"
# Each with what it gives for the levels and the scale of one row.
SCALED_BY_ROW = {
    "dequantized": ("q, s, z = DynamicQuantizeLinear(x) r = DequantizeLinear(q, s, z)", lambda q, s: q * s),
    "moved before it is dequantized": (
        """q, s, z = DynamicQuantizeLinear(x) v = Reshape(q, cube) t = Transpose<perm = [2, 0, 1]>(v)
        d = DequantizeLinear(t, s, z) r = Transpose<perm = [1, 0, 2]>(d)""",
        lambda q, s: q.reshape(2, 3).T * s,
    ),
    "product": (
        f"v = Reshape(x, cube) q, s, z = DynamicQuantizeLinear(v) p = MatMulInteger(q, w, z, wz) {SCALED}",
        lambda q, s: q.reshape(2, 3) @ (WEIGHTS - 2) * s,
    ),
    "tokens and batch on one axis": (
        f"v = Reshape(x, tokens) q, s, z = DynamicQuantizeLinear(v) p = MatMulInteger(q, w, z, wz) {SCALED}",
        lambda q, s: q.reshape(2, 3) @ (WEIGHTS - 2) * s,
    ),
    "product of two quantized values": (
        f"""v = Reshape(x, cube) q, s, z = DynamicQuantizeLinear(v) t = Transpose<perm = [0, 2, 1]>(v)
        k, ks, kz = DynamicQuantizeLinear(t) p = MatMulInteger(q, k, z, kz) {SCALED}""",
        lambda q, s: q.reshape(2, 3) @ q.reshape(2, 3).T * s,
    ),
    "padded convolution": (
        f"""v = Reshape(x, cube) q, s, z = DynamicQuantizeLinear(v)
        p = ConvInteger<pads = [1, 1]>(q, taps, z, wz) {SCALED}""",
        lambda q, s: convolved(q) * s,
    ),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", SCALED_BY_ROW)
def test_each_row_is_quantized_with_its_own_scale(name, opset):
    body, of_a_row = SCALED_BY_ROW[name]
    model = parse(f"(float[1,6] x) => (float[1,?] y) {QUANTIZED} {{ {body} y = Reshape(r, row) }}", opset)
    rows = np.concatenate([ROWS, np.zeros((1, 6), np.float32), np.abs(ROWS[:1]), -np.abs(ROWS[1:2])])
    (got,) = in_onnxruntime(fixer.fix(model, shape={"x": ["batch", 6]}).model, {"x": rows})
    for own, row in zip(got, rows, strict=True):
        np.testing.assert_allclose(own, of_a_row(*quantized_alone(row)).ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    ("traced", "nodes"),
    [
        (2, "r = DequantizeLinear(q, s, z)"),
        (1, "t = Transpose(q) p = MatMulInteger(t, q, z, z) r = Cast<to = 1>(p)"),
        (1, "r = Identity(s)"),
    ],
)
def test_a_scale_that_is_not_that_of_one_row_is_refused(traced, nodes):
    text = f"(float[{traced},6] x) => (r) {{ q, s, z = DynamicQuantizeLinear(x) {nodes} }}"
    assert refusal(text, shape={"x": ["batch", 6]}).rule == "input-shape"


FOUND = """<float far = {1e6}, int64 zero = {0}, int64 one = {1}, int64 six = {6}, int64[1] flat = {-1},
    int64[2] by_two = {-1, 2}, int64[1] front = {0}, float[6] w = {1, 2, 3, 4, 5, 6}>"""


def with_found_places(nodes):
    """It changes the elements above a million, which no generated input has."""
    return f"""(float[1,6] x) => (float[1,6] y) {FOUND} {{ rare = Greater(x, far) found = NonZero(rare)
        row = Gather(found, zero) column = Gather(found, one) f = Reshape(x, flat) {nodes}
        places = Transpose(found) y = ScatterND(x, places, new) }}"""


@pytest.mark.parametrize(
    ("nodes", "of_rows"),
    [
        ("new = Gather(w, column)", lambda x: np.broadcast_to(np.arange(1, 7), x.shape)),
        ("start = Mul(row, six) i = Add(start, column) own = Gather(f, i) new = Neg(own)", np.negative),
    ],
)
def test_found_places_point_into_their_own_row(nodes, of_rows):
    x = np.where(ROWS > 0, ROWS * 1e9, ROWS)
    result = fixer.fix(parse(with_found_places(nodes)), shape={"x": ["batch", 6]})
    assert_close(in_onnxruntime(result.model, {"x": x}), [np.float32(np.where(x > 1e6, of_rows(x), x))])


@pytest.mark.parametrize(
    "nodes",
    [
        "new = Gather(w, row)",
        "new = Gather(f, column)",
        """v = Gather(w, column) twice = Concat<axis = 0>(v, v) pairs = Reshape(twice, by_two)
        new = Gather<axis = 1>(pairs, zero)""",
        """v = Gather(w, column) u = Unsqueeze(v, front) twice = Concat<axis = 0>(u, u) pairs = Reshape(twice, by_two)
        new = Gather<axis = 1>(pairs, zero)""",
        "xt = Transpose(x) kept = Greater(f, far) new = Compress(xt, kept)",
        "g = Greater(f, far) n = NonZero(g) t = Transpose(n) before = Sub(t, one) new = GatherND(f, before)",
        "xt = Transpose(x) rt = Transpose(rare) n = NonZero(rt) t = Transpose(n) new = GatherND(xt, t)",
        "g = Less(x, far) n = NonZero(g) t = Transpose(n) v = GatherND(x, t) u = Gather(w, column) new = Add(u, v)",
        "g = Greater(f, far) n = NonZero(g) t = Transpose(n) new = GatherND(w, t)",
        "each = Gather<axis = 1>(x, column) t = Transpose(each) new = Reshape(t, flat)",
    ],
)
def test_found_places_that_point_elsewhere_are_refused(nodes):
    assert refusal(with_found_places(nodes), shape={"x": ["batch", 6]}, verify="static").rule == "input-shape"


@pytest.mark.parametrize("picking", ["GatherElements<axis = 1>(f, j)", "Compress<axis = 0>(f, kept)"])
def test_indices_that_are_shorter_than_a_row_are_refused(picking):
    text = f"""(float[1,6] x, int64[1,1] j, bool[1] kept) => (y) <int64[2] halves = {{-1, 3}}> {{
        f = Reshape(x, halves) y = {picking} }}"""
    shape = {"x": ["batch", 6], "j": ["batch", 1], "kept": ["batch"]}
    assert "rows" in refusal(text, shape=shape, verify="static").message


def masked_assignment(mask):
    """As torch exports `y[mask] = -x[big]`."""
    return f"""(float[1,6] x) => (float[1,6] y) <float one = {{1}}, int64[1] first = {{0}}> {{ big = Greater(x, one)
        n = NonZero(big) t = Transpose(n) v = GatherND(x, t) new = Neg(v) s = Shape(x) {mask} k = NonZero(mask)
        places = Transpose(k) count = Shape<end = 1>(places) cut = Slice(new, first, count)
        y = ScatterND(x, places, cut) }}"""


def test_an_assignment_by_the_mask_that_chose_the_values_is_freed():
    result = fixer.fix(parse(masked_assignment("mask = Expand(big, s)")), shape={"x": ["batch", 6]})
    assert_close(in_onnxruntime(result.model, {"x": ROWS}), [np.where(ROWS > 1, -ROWS, ROWS)])


def test_an_assignment_by_another_mask_is_refused():
    text = masked_assignment("d = Sub(x, one) mask = Greater(d, one)")
    assert refusal(text, shape={"x": ["batch", 6]}, verify="static").operator == "Slice"


def test_a_scatter_into_a_constant_reaches_every_row():
    text = """(float[1,6] x) => (float[1,6] y) <float[1,6] zeros = {0, 0, 0, 0, 0, 0}, float[1,1] one = {1}> {
        i = ArgMax<axis = 1>(x) y = ScatterElements<axis = 1>(zeros, i, one) }"""
    result = fixer.fix(parse(text), shape={"x": ["batch", 6]})
    assert_close(in_onnxruntime(result.model, {"x": ROWS}), [np.eye(6, dtype=np.float32)[ROWS.argmax(1)]])


def test_constant_indices_that_are_shorter_than_a_row_are_refused():
    text = """(float[1,6] x) => (y) <int64[2] halves = {-1, 3}, int64[1,1] j = {2}, float[1,1] new = {9}> {
        f = Reshape(x, halves) y = ScatterElements<axis = 1>(f, j, new) }"""
    assert "rows" in refusal(text, shape={"x": ["batch", 6]}, verify="static").message


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_place_that_may_be_negative_does_not_count_through_the_batch(dtype):
    text = f"""(float[1,6] x, {dtype}[1] i) => (float[1] y) <int64 zero = {{0}}, int64 one = {{1}}, int64 six = {{6}},
        int64[1] flat = {{-1}}> {{ s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) starts = Mul(r, six)
        f = Reshape(x, flat) wide = Cast<to = 7>(i) places = Add(starts, wide) y = Gather(f, places) }}"""
    assert "rows" in refusal(text, shape={"x": ["batch", 6], "i": ["batch"]}, verify="static").message


def test_masks_of_one_name_in_two_functions_are_not_the_same_mask():
    functions = " ".join(
        f"""<domain: "local", opset_import: ["": 18]> {name} (v, k) => (places) {{ mask = {op}(v, k)
        found = NonZero(mask) places = Transpose(found) }}"""
        for name, op in (("above", "Greater"), ("below", "Less"))
    )
    text = f"""(float[1,6] x) => (float[1,6] y) <float far = {{1e6}}> {{ a = local.above(x, far)
        b = local.below(x, far) new = GatherND(x, b) y = ScatterND(x, a, new) }} {functions}"""
    with pytest.raises(fixer.NotMendedError, match="rows"):
        fixer.fix(parse(text, imports='"": 18, "local": 1'), shape={"x": ["batch", 6]}, verify="static")

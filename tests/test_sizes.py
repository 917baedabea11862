"""The result runs at every size at which the original ran. Expected values come from numpy or the original."""

import numpy as np
import pytest

import fixer
from fixer.plugin import RunError
from fixer.testing import run_in

from .support import assert_close, excuses_of, flawed, in_onnxruntime, parse, refusal

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_same(text, result, **feeds):
    assert_close(in_onnxruntime(result.model, feeds), in_onnxruntime(parse(text), feeds))


@pytest.mark.parametrize("shape", [(2, 0, 4), (0, 3, 4), (0, 0, 4), (2, 3, 4)])
@pytest.mark.parametrize("demand", [{"opset": 11}, {"opset": 13}, {"without": "Transpose,Unsqueeze"}], ids=str)
def test_a_reshape_keeps_its_sizes_of_0(demand, shape):
    text = """(float[b,past,4] x) => (float[?,?,?,?] y) <int64[3] back = {2, 1, 0}, int64[1] first = {0}> {
        s = Shape(x) t = Gather(s, back) r = Reshape<allowzero = 1>(x, t) y = Unsqueeze(r, first) }"""
    assert_same(text, fixer.fix(parse(text), **demand), x=floats(*shape))


def test_an_open_size_beside_an_empty_batch_is_written_out():
    text = """(float[b,s,4] x) => (float[?,?,?] y) <int64[2] rest = {-1, 2}> { n = Shape<end = 1>(x)
        t = Concat<axis = 0>(n, rest) y = Reshape<allowzero = 1>(x, t) }"""
    assert_same(text, fixer.fix(parse(text), opset=13), x=floats(0, 3, 4))


def test_a_lowering_that_stops_on_an_empty_tensor_is_refused(add_rule):
    class Planted(fixer.plugin.Rule):
        name, operators, is_lowering = "planted", ("Unsqueeze",), True

        def match(self, node, context):
            x = node.inputs[0]
            write = fixer.plugin.replacing(node, lambda op: op.Reshape(x, op.vector([1, *op.sizes(x)])))
            return fixer.plugin.Problem("it is planted", fixer.plugin.Repair("reshape it", write))

    add_rule(Planted)
    assert refusal("(float[n,m] x) => (float[1,n,m] y) <int64[1] a = {0}> { y = Unsqueeze(x, a) }").rule == "planted"


@pytest.mark.parametrize(("rows", "turns"), [(3, 2), (3, 0), (0, 0)])
def test_a_loop_may_take_no_turn(rows, turns):
    text = """(float[n,4] x, int64 k) => (float[4] y) <bool go = {1}, float[4] s = {1, 1, 1, 1}> { y = Loop(k, go, s)
        <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] r) {
        d = Identity(c) g = Gather(x, i) r = Add(a, g) }> }"""
    x = floats(rows, 4)
    fixed = fixer.fix(parse(text), without="Loop").model
    assert_close(in_onnxruntime(fixed, {"x": x, "k": np.array(turns)}), [1 + x[:turns].sum(0)])


def test_an_axis_that_may_be_broadcast_is_not_merged():
    text = """(float[n,120] x, float[m,120] w) => (float[n,120] y) <int64[5] s = {0, 2, 3, 4, 5},
        int64[2] u = {0, 120}> { a = Reshape(x, s) b = Reshape(w, s) c = Mul(a, b) y = Reshape(c, u) }"""
    result, x, w = fixer.fix(parse(text), max_rank=4), floats(3, 120), floats(1, 120)
    assert_close(in_onnxruntime(result.model, {"x": x, "w": w}), [x * w])
    assert not result.interface_changes


def test_a_broadcast_row_runs_in_tract():
    text = "(float[b,n,4] x, float[c,1,4] style) => (float[b,n,8] y) { m = Mul(x, style) y = Concat<axis = 2>(m, x) }"
    result, x = fixer.fix(parse(text), target="tract"), floats(3, 5, 4)
    for style in (floats(1, 1, 4), floats(3, 1, 4)):
        (got,) = run_in("tract", result.model, [{"x": x, "style": style}])
        assert_close(got, [np.concatenate([x * style, x], 2)])


PYRAMID = """(float[1,1,h,8] x) => (float[?,?,?,?] y) <float[1,1,3,3] k = {1, 2, 3, 4, 5, 6, 7, 8, 9},
    float[4] twice = {1, 1, 2, 2}> { half = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, k)
    quarter = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(half, k) up = Resize(quarter, "", twice)
    y = Concat<axis = 1>(half, up) }"""


@pytest.mark.parametrize("nodes_at_most", [100, 0], ids=["as declared", "declared as a multiple"])
def test_a_multiple_is_only_the_targets_need(nodes_at_most, monkeypatch):
    monkeypatch.setattr("fixer.legalize.workbench._SMALL_MODEL", nodes_at_most)
    result = fixer.fix(parse(PYRAMID), target="tract")
    declared = result.model.graph.input[0].type.tensor_type.shape.dim[2].dim_param
    assert "h % 4 == 0 in tract" in result.conditions and declared == ("h" if nodes_at_most else "4*h_by_4")
    for height in (8, 7, 15):
        feeds = {"x": floats(1, 1, height, 8)}
        assert_same(PYRAMID, result, **feeds)
        try:
            (got,) = run_in("tract", result.model, [feeds])
        except RunError:
            assert height % 4
        else:
            assert_close(got, in_onnxruntime(parse(PYRAMID), feeds), 1e-3)


@pytest.mark.usefixtures("flawed_targets")
def test_a_target_may_stop_off_the_multiples_and_never_be_wrong_there():
    assert "outside-its-needs" in excuses_of(fixer.fix(parse(PYRAMID), **flawed("stops-if-odd")))
    assert refusal(PYRAMID, **flawed("wrong-if-odd")).rule == "flawed-rejects"


def test_the_tail_of_an_empty_cache_runs_in_tract():
    text = """(float[b,s,4] x, float[b,past,4] cache) => (float[b,?,4] y, float[b,?,4] all) <int64[1] last = {-1},
        int64[1] end = {9223372036854775807}, int64[1] one = {1}> { all = Concat<axis = 1>(cache, x)
        tail = Slice(cache, last, end, one) y = Concat<axis = 1>(tail, x) }"""
    result, x = fixer.fix(parse(text), target="tract"), floats(1, 2, 4)
    assert_close(run_in("tract", result.model, [{"x": x, "cache": floats(1, 0, 4)}])[0], [x, x])


@pytest.mark.parametrize("mask", ["b,s", "rows,length"], ids=["by name", "by the graph"])
def test_a_bound_input_has_the_sizes_that_it_shares(mask):
    text = f"""(float[b,s] x, float[{mask}] mask) => (float[b] y) <int64[1] one = {{1}}> {{ p = Mul(x, mask)
        total = ReduceSum<keepdims = 0>(p, one) count = ReduceSum<keepdims = 0>(mask, one) y = Div(total, count) }}"""
    x = floats(2, 5)
    assert_close(in_onnxruntime(fixer.fix(parse(text), set={"mask": 1}).model, {"x": x}), [x.mean(1)])


@pytest.mark.parametrize(
    ("nodes", "mean"),
    [
        ("f = Flatten(x) p = Mul(f, mask)", lambda x: x.mean()),
        (
            "r = Slice(x, zero, end, two, two) f = Flatten(r) p = Mul(f, mask)",
            lambda x: x[:, :, ::2].mean(),
        ),
        ("f = Flatten(x) m = Slice(mask, one, end, one) p = Mul(f, m)", lambda x: x.sum() / 16),
    ],
    ids=["a product", "a quotient", "one more"],
)
def test_a_shared_size_may_be_any_expression(nodes, mean):
    text = f"""(float[1,h,w] x, float[1,t] mask) => (float y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] end = {{9223372036854775807}}> {{ {nodes}
        total = ReduceSum<keepdims = 0>(p) count = ReduceSum<keepdims = 0>(mask) y = Div(total, count) }}"""
    x = floats(1, 3, 5)
    assert_close(in_onnxruntime(fixer.fix(parse(text), set={"mask": 1}).model, {"x": x}), [mean(x)])


def test_a_bound_mask_is_as_long_as_the_cache_and_the_new_tokens():
    text = """(float[past] cache, float[s] x, float[total] mask) => (float y) { k = Concat<axis = 0>(cache, x)
        p = Mul(k, mask) a = ReduceSum<keepdims = 0>(p) n = ReduceSum<keepdims = 0>(mask) y = Div(a, n) }"""
    cache, x = floats(3), floats(2)
    fixed = fixer.fix(parse(text), set={"mask": 1}).model
    assert_close(in_onnxruntime(fixed, {"cache": cache, "x": x}), [np.hstack([cache, x]).mean()])


@pytest.mark.parametrize("cache", [[1, 2, 3], 4])
def test_a_bound_mask_covers_a_cache_that_is_bound_too(cache):
    text = """(float[past] cache, float[s] x, float[total] mask) => (float y) { k = Concat<axis = 0>(cache, x)
        p = Mul(k, mask) a = ReduceSum<keepdims = 0>(p) n = ReduceSum<keepdims = 0>(mask) y = Div(a, n) }"""
    fixed, x = fixer.fix(parse(text), set={"cache": cache, "mask": 1}).model, floats(2)
    assert_close(in_onnxruntime(fixed, {"x": x}), [np.float32(np.hstack([cache, x]).mean())])


@pytest.mark.parametrize(
    ("cut", "places"),
    [
        ("s = Shape(cache) p = Slice(c, s, end)", [4, 5, 6, 7]),
        ("s = Shape(x) p = Slice(c, start, s)", [1, 2, 3, 4]),
        ("p = Concat<axis = 0>(c, c)", [1, 2, 1, 2]),
    ],
)
def test_a_bound_mask_is_long_enough_for_what_is_cut_from_it(cut, places):
    text = f"""(float[past] cache, float[n] x, float[total] mask) => (float[n] y) <int64 zero = {{0}},
        int64[1] start = {{0}}, int64[1] end = {{9223372036854775807}}> {{
        c = CumSum(mask, zero) {cut} y = Add(x, p) }}"""
    fixed, x = fixer.fix(parse(text), set={"mask": 1}).model, floats(4)
    assert_close(in_onnxruntime(fixed, {"cache": floats(3), "x": x}), [x + np.float32(places)])


def test_a_shared_size_that_cannot_be_solved_is_an_error():
    text = """(float[n] x, float[k] mask) => (float[n] y) <int64[1] one = {1}, int64[1] flat = {-1}> {
        u = Unsqueeze(mask, one) square = Mul(u, mask) f = Reshape(square, flat) y = Add(x, f) }"""
    with pytest.raises(fixer.UsageError, match="the length of axis 0 of 'mask'"):
        fixer.fix(parse(text), set={"mask": 1})


@pytest.mark.parametrize("calls", ["y = local.f(x)", "h = local.f<a = 2>(x) y = local.f(h)"])
def test_an_axis_that_a_call_leaves_out_keeps_its_meaning_at_opset_11(calls):
    text = f"""(float[2,3,4] x) => (float[2,3,4] y) {{ {calls} }} <domain: "local", opset_import: ["": 18]>
        f <a> (v) => (w) {{ w = Softmax<axis: int = @a>(v) }}"""
    model, feeds = parse(text, imports='"": 18, "local": 1'), {"x": floats(2, 3, 4)}
    assert_close(in_onnxruntime(fixer.fix(model, opset=11).model, feeds), in_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    "guarded",
    [
        "a = Gather(x, five)",
        "i = Cast<to = 7>(t) a = Gather(table, i)",
        "q = Div(five, k) a = Cast<to = 1>(q)",
        "s = Unsqueeze(table, zero) l = Unsqueeze(k, zero) a = NegativeLogLikelihoodLoss(s, l)",
        "first = Slice(x, zero, one) a = Squeeze(first, zero)",
        "i = ArgMax<keepdims = 0>(x) a = Cast<to = 1>(i)",
        "u = Unsqueeze(x, zero) v = Unsqueeze(u, zero) m = GlobalMaxPool(v) a = ReduceSum<keepdims = 0>(m)",
        'both = Concat<axis = 0>(one, one) p = Pad<mode = "edge">(x, both) a = ReduceSum<keepdims = 0>(p)',
    ],
)
def test_a_branch_that_may_stop_is_not_computed_without_its_guard(guarded):
    text = f"""(float[n] x, float t, int64 k, bool c) => (float y) <int64 five = {{5}}, float[2] table = {{1, 2}},
        int64[1] zero = {{0}}, int64[1] one = {{1}}> {{ y = If(c) <then_branch = yes () => (float a) {{ {guarded} }},
        else_branch = no () => (float b) {{ b = Neg(t) }}> }}"""
    assert refusal(text, without="If").rule == "without"


def test_a_nan_of_the_other_branch_does_not_leak():
    text = """(float[n] x, bool c) => (float[n] y) { y = If(c) <then_branch = yes () => (float[n] a) { a = Log(x) },
        else_branch = no () => (float[n] b) { b = Neg(x) }> }"""
    x = np.float32([-1, 0, 2])
    assert_close(in_onnxruntime(fixer.fix(parse(text), without="If").model, {"x": x, "c": np.array(False)}), [-x])


def test_log_softmax_keeps_its_tails_in_tract():
    result = fixer.fix(
        parse("(float[n,2] x) => (float[n,2] y) { s = Tanh(x) l = Mul(s, x) y = LogSoftmax(l) }"), target="tract"
    )
    assert_close(run_in("tract", result.model, [{"x": np.float32([[0, 300]])}])[0], [np.float32([[-300, 0]])])


@pytest.mark.parametrize("turns", [0, 3])
def test_a_loop_over_a_whole_slice_becomes_a_scan(turns):
    text = """(float[b,t] x, float[b] start) => (float[b] y) <bool go = {1}, int64 one = {1}, int64[1] zero = {0},
        int64[1] end = {9223372036854775807}> { s = Shape(x) k = Gather(s, one) y = Loop(k, go, start) <body = b
        (int64 i, bool c, float[b] sum) => (bool d, float[b] r) { d = Identity(c) all = Slice(x, zero, end, zero)
        column = Gather<axis = 1>(all, i) r = Add(sum, column) }> }"""
    x, start = floats(2, turns), floats(2)
    fixed = fixer.fix(parse(text), without="Loop").model
    assert_close(in_onnxruntime(fixed, {"x": x, "start": start}), [start + x.sum(1)])


LOOKED_UP_MASK = """(float[b,s] x, float[b,past] cache, float[b,total] mask) => (float[b,?] y) <int64 zero = {0},
    int64 one = {1}, int64[1] last = {1}, int64[1] flat = {-1}> { k = Concat<axis = 1>(cache, x) sizes = Shape(k)
    rows = Gather(sizes, zero) length = Gather(sizes, one) own = Shape(mask) stride = Gather(own, one)
    r = Range(zero, rows, one) u = Unsqueeze(r, last) starts = Mul(u, stride) c = Range(zero, length, one)
    places = Add(c, starts) f = Reshape(mask, flat) m = Gather(f, places) y = Mul(k, m) }"""


def test_a_mask_that_is_read_by_its_places_needs_their_length():
    result = fixer.fix(parse(LOOKED_UP_MASK))
    assert (result.changed, result.conditions) == (False, ("total >= past + s",))


@pytest.mark.parametrize("past", [0, 4])
def test_a_bound_mask_is_as_long_as_the_places_that_read_it(past):
    fixed, x, cache = fixer.fix(parse(LOOKED_UP_MASK), set={"mask": 1}).model, floats(3, 2), floats(3, past)
    assert_close(in_onnxruntime(fixed, {"x": x, "cache": cache}), [np.hstack([cache, x])])


@pytest.mark.parametrize(
    "asked", [{"pin": {"past": 3}}, {"shape": {"cache": ["b", 3]}}, {"shape": {"cache": ["b", "s"]}}]
)
def test_a_bound_input_has_the_sizes_that_are_asked_of_it(asked):
    text = "(float[b,s] x, float[b,past] cache) => (float[b,?] y) { y = Concat<axis = 1>(cache, x) }"
    fixed, x = fixer.fix(parse(text), set={"cache": 0}, **asked).model, floats(2, 3)
    assert_close(in_onnxruntime(fixed, {"x": x}), [np.hstack([0 * x, x])])


@pytest.mark.parametrize(("left", "right"), [(4, 4), (1, 3), (3, 1)])
def test_a_bound_mask_is_as_long_as_two_inputs_broadcast_to(left, right):
    text = """(float[n] a, float[m] b, float[k] mask) => (float y) { s = Add(a, b) p = Mul(s, mask)
        total = ReduceSum<keepdims = 0>(p) count = ReduceSum<keepdims = 0>(mask) y = Div(total, count) }"""
    a, b = floats(left), floats(right)
    assert_close(in_onnxruntime(fixer.fix(parse(text), set={"mask": 1}).model, {"a": a, "b": b}), [(a + b).mean()])


def test_a_list_that_is_not_as_long_as_its_pin_is_an_error():
    text = "(float[s] x, float[past] cache) => (float[?] y) { y = Concat<axis = 0>(cache, x) }"
    with pytest.raises(fixer.UsageError, match="'cache'"):
        fixer.fix(parse(text), set={"cache": [1, 2]}, pin={"past": 3})


def test_a_loop_over_a_part_of_a_table_that_may_be_empty_is_refused():
    text = """(float[b,t] x, float[b] start) => (float[b] y) <bool go = {1}, int64 one = {1}, int64[1] last = {1},
        int64[1] zero = {0}, int64[1] back = {-1}> { s = Shape(x) n = Gather(s, one) k = Sub(n, one)
        y = Loop(k, go, start) <body = b (int64 i, bool c, float[b] sum) => (bool d, float[b] r) { d = Identity(c)
        part = Slice(x, zero, back, last) column = Gather<axis = 1>(part, i) r = Add(sum, column) }> }"""
    assert "no turn" in refusal(text, without="Loop", verify="static").message


@pytest.mark.parametrize(
    "taken", ["k = Size(q) r = Range(zero, k, one) g = Gather(table, r)", "k = Shape(q) g = Slice(table, start, k)"]
)
def test_a_bound_input_is_not_stretched_to_the_table_that_it_may_not_outgrow(taken):
    text = f"""(float[n] q, float[t] table) => (float[n] y) <int64 zero = {{0}}, int64 one = {{1}},
        int64[1] start = {{0}}> {{ {taken} y = Mul(q, g) }}"""
    table = floats(4)
    assert_close(in_onnxruntime(fixer.fix(parse(text), set={"q": 2}).model, {"table": table}), [2 * table[:1]])


@pytest.mark.parametrize("lookup", ["c = Cast<to = 6>(r) y = Gather(table, c)", "y = GatherElements(table, r)"])
def test_one_number_for_a_table_of_unknown_length_is_an_error(lookup):
    text = f"""(float[n] q, float[t] table) => (float[n] y) <int64 zero = {{0}}, int64 one = {{1}}> {{ k = Size(q)
        r = Range(zero, k, one) {lookup} }}"""
    with pytest.raises(fixer.UsageError, match="the length of axis 0 of 'table'"):
        fixer.fix(parse(text), set={"table": 1})


@pytest.mark.parametrize(
    "read",
    [
        "a = Unsqueeze(i, zero) z = Add(a, last) part = Slice(x, a, z, last) column = Squeeze(part, last)",
        "j = ArgMax<axis = 1, keepdims = 0>(x) column = Cast<to = 1>(j)",
    ],
)
def test_a_loop_whose_body_needs_a_turn_is_refused_without_a_run(read):
    text = f"""(float[2,t] x, float[2] start) => (float[2] y) <bool go = {{1}}, int64 one = {{1}},
        int64[1] last = {{1}}, int64[1] zero = {{0}}> {{ s = Shape(x) k = Gather(s, one)
        y = Loop(k, go, start) <body = b (int64 i, bool c,
        float[2] sum) => (bool d, float[2] r) {{ d = Identity(c) {read} r = Add(sum, column) }}> }}"""
    assert "no turn" in refusal(text, without="Loop", verify="static").message

"""OpenCV 5 shares buffers between a Loop and its body, and counts the iterations in a vector."""

import numpy as np
import pytest

import fixer
from fixer.testing import run_in

from .support import assert_close, needs, parse, rules_of

pytestmark = needs("opencv")


def test_a_loop_between_an_input_and_an_output():
    model = parse(
        """(float[2] x) => (float[2] y) <int64 turns = {3}, bool yes = {1}> { y = Loop(turns, yes, x)
        <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Identity(c) t = Add(s, s) }> }"""
    )
    result, x = fixer.fix(model, target="opencv"), np.float32([1, 2])
    assert "exported-loop" in rules_of(result)
    assert_close(run_in("opencv", result.model, [{"x": x}])[0], [8 * x])


def test_a_loop_that_gives_the_result_of_another():
    model = parse(
        """(float[n] x) => (float[n] y) <bool yes = {1}, int64 two = {2}> { turns = Size(x) y = Loop(turns, yes, x)
        <body = outer (int64 i, bool c, float[n] s) => (bool d, float[n] t) { d = Identity(c) t = Loop(two, yes, s)
            <body = inner (int64 j, bool e, float[n] u) => (bool f, float[n] v) {
                f = Identity(e) v = Add(u, x) }> }> }"""
    )
    result, rows = fixer.fix(model, target="opencv"), [np.float32([1, 2]), np.float32([3, 4, 5])]
    for x, got in zip(rows, run_in("opencv", result.model, [{"x": x} for x in rows])):
        assert_close(got, [x * (1 + 2 * x.size)])


def test_a_body_reads_the_row_of_its_iteration():
    model = parse(
        """(float[n,4] x) => (float y) <bool yes = {1}, int64 first = {0}, int64 third = {2}, float none = {0}> {
        sizes = Shape(x) turns = Gather(sizes, first) y = Loop(turns, yes, none)
        <body = b (int64 i, bool c, float s) => (bool d, float t) {
            d = Identity(c) row = Gather(x, i) item = Gather(row, third) t = Add(s, item) }> }"""
    )
    result, x = fixer.fix(model, target="opencv"), np.arange(20, dtype=np.float32).reshape(5, 4)
    assert "iteration-number" in rules_of(result)
    assert_close(run_in("opencv", result.model, [{"x": x}])[0], [x[:, 2].sum()])


@pytest.mark.parametrize("runtime", ["opencv", "onnxruntime"])
@pytest.mark.parametrize("steering", ["turns, yes", "many, some"], ids=["count", "condition"])
def test_a_loop_of_no_iteration_passes_its_states_on(steering, runtime):
    model = parse(
        f"""(float[n] x) => (float[n] y) <bool yes = {{1}}, int64 one = {{1}}, int64 many = {{2}}> {{
        size = Size(x) turns = Sub(size, one) some = Greater(size, one) y = Loop({steering}, x)
        <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) {{ d = Identity(c) t = Add(s, x) }}> }}"""
    )
    result, rows = fixer.fix(model, target="opencv"), [np.float32([1, 2, 3]), np.float32([4])] * 2
    assert "skipped-loop" in rules_of(result)
    for x, got in zip(rows, run_in(runtime, result.model, [{"x": x} for x in rows])):
        assert_close(got, [x * x.size])


def test_an_initial_state_that_is_read_again_is_copied_though_no_input_shows_it():
    model = parse(
        """(float[2] x, int64[n] steps) => (float[2] y) <bool yes = {1}, int64 rare = {777}> {
        found = Equal(steps, rare) ones = Cast<to = 7>(found) turns = ReduceSum<keepdims = 0>(ones)
        w = Neg(x) z = Loop(turns, yes, w)
        <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Identity(c) t = Add(s, s) }>
        y = Add(z, w) }"""
    )
    result, x = fixer.fix(model, target="opencv"), np.float32([1, 2])
    assert "shared-state" in rules_of(result) and not fixer.fix(result.model, target="opencv").changed
    assert_close(run_in("opencv", result.model, [{"x": x, "steps": np.full(3, 777)}])[0], [-9 * x])


def test_an_initial_state_that_was_read_only_before_is_left_alone():
    model = parse(
        """(float[2] x) => (float[2] y) <int64 turns = {3}, bool yes = {1}> {
        w = Neg(x) v = Exp(w) z = Loop(turns, yes, w)
        <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Identity(c) t = Add(s, s) }>
        y = Add(z, v) }"""
    )
    assert not fixer.fix(model, target="opencv").changed


def test_a_body_that_only_large_sizes_reach_is_run():
    model = parse(
        """(float[n,4] x) => (float[4] y) <bool yes = {1}, int64 first = {0}, int64 block = {64}> {
        sizes = Shape(x) rows = Gather(sizes, first) turns = Div(rows, block) top = Gather(x, first) w = Neg(top)
        z = Loop(turns, yes, w) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            d = Identity(c) row = Gather(x, i) t = Add(s, row) }>
        y = Mul(z, z) }"""
    )
    result, x = fixer.fix(model, target="opencv"), np.arange(800, dtype=np.float32).reshape(200, 4)
    (got,) = run_in("opencv", result.model, [{"x": x}])[0]
    assert got.shape == (4,)
    assert_close([got], [x[1:3].sum(0) ** 2])


def test_no_if_is_written_where_the_user_rules_it_out():
    model = parse(
        """(float[n] x) => (float[n] y) <bool yes = {1}, int64 one = {1}> {
        size = Size(x) turns = Sub(size, one) y = Loop(turns, yes, x)
        <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) { d = Identity(c) t = Add(s, x) }> }"""
    )
    assert "skipped-loop" not in rules_of(fixer.fix(model, target="opencv", without=["If"]))


def test_a_loop_that_never_ends_on_an_infinity_is_checked_on_the_other_values():
    model = parse(
        """(float[2] x) => (float[2] y) <float limit = {50}, float half = {0.5}, float two = {2}> {
        w = Mul(x, two) top = ReduceMax<keepdims = 0>(w) go = Greater(top, limit) z = Loop("", go, w)
        <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            t = Mul(s, half) size = Abs(t) most = ReduceMax<keepdims = 0>(size) d = Greater(most, limit) }>
        y = Sub(w, z) }"""
    )
    result = fixer.fix(model, target="opencv", time_limit=100)
    assert_close(run_in("opencv", result.model, [{"x": np.float32([4, 80])}])[0], [np.float32([6, 120])])

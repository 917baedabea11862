"""Finds how often a Loop will run, before it starts."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from fixer.plugin import Builder, Inapplicable, Node, Scope, Value, dtypes, known, ranges, require

from .size_writer import SizeWriter, size_makers


def source_of(value: Value) -> Value:
    while (node := value.producer) is not None and (
        node.is_op("Identity") or (node.is_op("Cast") and node.inputs[0].fact.dtype == value.fact.dtype)
    ):
        value = node.inputs[0]
    return value


def _is_invariant(value: Value, body: Scope) -> bool:
    return value.scope is not body or value.constant is not None


def outside(op: Builder, value: Value, body: Scope) -> Value:
    """An invariant of the body, for use before the Loop."""
    return op.constant(value.constant) if value.scope is body else value


def step_of(before: Value, after: Value) -> Value | None:
    """What one turn adds to a state, if that is the same scalar in each."""
    node = source_of(after).producer
    if node is None or not node.is_op("Add"):
        return None
    for state, step in (node.inputs, node.inputs[::-1]):
        if source_of(state) is before and _is_invariant(step, before.scope) and step.fact.rank == 0:
            return step
    return None


def stays_true(node: Node) -> bool:
    body = node.attrs["body"]
    given, verdict = node.input(1), source_of(body.outputs[0].value)
    is_kept = verdict is body.inputs[1].value or (verdict.constant is not None and verdict.constant.all())
    return given is None or (given.constant is not None and bool(given.constant.all()) and bool(is_kept))


def trip_count(op: Builder, node: Node) -> Value:
    """An int64 scalar. The count is the Loop's limit, or follows from a test of a counter against a bound."""
    limit = node.input(0)
    if stays_true(node):
        count = op.reshape(known(limit, "its count"), [])
        return count if count.fact.value is not None and count.constant is None else op.Max(count, 0)
    count = _turns_until_bound(op, node)
    return count if limit is None else op.Min(count, op.Max(op.reshape(limit, []), 0))


def _turns_until_bound(op: Builder, node: Node) -> Value:
    body = node.attrs["body"]
    tests = list(_tests(body.outputs[0].value))
    require(all(_is_invariant(bound, body) for _, bound in tests), "only a run tells its count")
    firsts = [_first_value(op, node, counter) for counter, _ in tests]
    bounds = [outside(op, bound, body) for _, bound in tests]
    turns = [op.Sub(_as_count(op, bound), _as_count(op, first)) for first, bound in zip(firsts, bounds)]
    count = functools.reduce(op.Min, turns)
    if _is_tested_before(node, firsts, bounds):
        return count if ranges.of(count).low >= 0 else op.Max(count, 0)
    # The first turn is taken on the given condition alone.
    return op.Where(op.reshape(node.inputs[1], []), op.Max(count, 1), 0)


def _tests(condition: Value) -> Iterator[tuple[Value, Value]]:
    """Pairs of integers, of which each first must be less than its second."""
    node = source_of(condition).producer
    require(node and node.is_op("Less", "And"), "only a run tells its count")
    assert node is not None
    if node.op == "And":
        for operand in node.inputs:
            yield from _tests(operand)
    else:
        yield _whole(node.inputs[0]), _whole(node.inputs[1])


def _whole(value: Value) -> Value:
    """tf2onnx compares integers as floats, which hold any count that a Loop can reach in practice."""
    value = source_of(value)
    node = value.producer
    is_widened = (
        node is not None and node.is_op("Cast") and node.attr("to") in (dtypes.FLOAT, dtypes.DOUBLE, dtypes.INT64)
    )
    if node is not None and is_widened and node.inputs[0].fact.dtype in (dtypes.INT32, dtypes.INT64):
        return source_of(node.inputs[0])
    return value


def _first_value(op: Builder, loop: Node, tested: Value) -> Value:
    """Of the counter that is tested after it has gone up by 1."""
    body = loop.attrs["body"]
    starts: list[tuple[Value, Value]] = [(body.inputs[0].value, op.constant(0))]
    for before, after, given in zip(body.inputs[2:], body.outputs[1:], loop.inputs[2:]):
        if source_of(after.value) is tested:
            starts.append((before.value, given))
    for counter, start in starts:
        step = step_of(counter, tested)
        if step and step.constant == 1 and step.fact.dtype in dtypes.INTEGERS:
            return start
    return known(None, "its count")


def _as_count(op: Builder, value: Value) -> Value:
    numbers = value.constant
    is_whole = value.fact.dtype in dtypes.INTEGERS or (numbers is not None and not (numbers % 1).any())
    require(is_whole, "its bound may be a fraction")
    if value.fact.dtype == dtypes.INT32 and value.fact.value is not None and numbers is None:
        # A runtime that follows sizes loses them in int32.
        sizes = SizeWriter(maker.inputs[0] for maker in size_makers([value]) if maker.is_op("Shape"))
        if sizes.has(size := value.fact.value.item()):
            return sizes.scalar(op, size)
    return op.cast(op.reshape(value, []), dtypes.INT64)


def _is_tested_before(loop: Node, firsts: Sequence[Value], bounds: Sequence[Value]) -> bool:
    """Whether the Loop starts on the same tests, as a `while` does."""
    try:
        tests = list(_tests(loop.inputs[1]))
    except Inapplicable:
        return False
    pairs = [pair for test, own in zip(tests, zip(firsts, bounds)) for pair in zip(test, own)]
    return len(tests) == len(firsts) and all(_is_same(_whole(one), _whole(other)) for one, other in pairs)


def _is_same(one: Value, other: Value) -> bool:
    if one.fact.value is not None and other.fact.value is not None and one.fact.size == other.fact.size == 1:
        return one.fact.value.item() is not None and bool(one.fact.value.item() == other.fact.value.item())
    return one is other

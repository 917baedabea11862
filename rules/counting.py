"""Finds how often a Loop will run, before it starts."""

from __future__ import annotations

from fixer.plugin import Builder, Node, Scope, Value, dtypes, known, require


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
    test = source_of(body.outputs[0].value).producer
    require(test and test.is_op("Less") and _is_invariant(test.inputs[1], body), "only a run tells its count")
    assert test is not None
    starts: list[tuple[Value, Value | None]] = [(body.inputs[0].value, None)]
    for before, after, given in zip(body.inputs[2:], body.outputs[1:], node.inputs[2:]):
        if source_of(after.value) is source_of(test.inputs[0]):
            starts.append((before.value, given))
    for counter, start in starts:
        step = step_of(counter, test.inputs[0])
        if step and step.constant == 1 and step.fact.dtype in dtypes.INTEGERS:
            bound = op.cast(op.reshape(outside(op, test.inputs[1], body), []), dtypes.INT64)
            turns = op.Sub(bound, op.cast(op.reshape(start, []), dtypes.INT64)) if start else bound
            # The first turn is taken on the given condition alone.
            return op.Where(op.reshape(node.inputs[1], []), op.Max(turns, 1), 0)
    return known(None, "its count")

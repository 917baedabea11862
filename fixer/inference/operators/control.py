"""If, Loop and Scan."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ...graph import dtypes
from ...graph.facts import FAULTY, FED, OVERRIDABLE, UNKNOWN, Fact
from ...graph.view import Scope
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, infers, replaced
from .sequences import joined


def _check_arity(call: Call, body: Scope, inputs: int, outputs: int) -> None:
    if (len(body.inputs), len(body.outputs)) != (inputs, outputs):
        found = f"{len(body.inputs)} inputs and {len(body.outputs)} outputs"
        call.fail("form", f"its {body.title} has {found}, and must have {inputs} and {outputs}")


@infers("If")
def if_(call: Call) -> list[Fact]:
    test = call.scalar(0)
    # A default that a caller may override decides nothing.
    test = None if call.fact(0).marks & OVERRIDABLE else int(test) if isinstance(test, bool) else test
    branches = []
    for name, guard in (("then_branch", test), ("else_branch", None if test is None else algebra.sub(1, test))):
        body = call.attr(name)
        _check_arity(call, body, 0, len(call.node.outputs))
        call.inference.record(body, "guard", guard)
        branches.append(call.inference.run(body))
    results = []
    for index, (yes, no) in enumerate(zip(*branches)):
        if yes.type_name and no.type_name and yes.type_name != no.type_name and "optional" not in (yes.kind, no.kind):
            call.fail("type", f"output {index} is {yes.type_name} in one branch and {no.type_name} in the other")
        results.append((yes if test else no) if isinstance(test, int) else _either(call, test, yes, no))
    return results


def _either(call: Call, test: Dim | None, yes: Fact, no: Fact) -> Fact:
    fact = joined(call, yes, no)
    if fact.shape is None or yes.shape is None or no.shape is None:
        return fact
    if test is not None:
        return fact.with_shape(algebra.select(test, a, b) for a, b in zip(yes.shape, no.shape))
    for dim, a, b in zip(fact.shape, yes.shape, no.shape):
        if a != b and call.fact(0).marks & FED:
            call.inference.symbols.instances[dim] = a, b
    return fact


def _covers(state: Fact, fact: Fact, varying: set[Dim]) -> bool:
    if state.kind == "unknown" or fact.marks & FAULTY:
        return True
    if fact.marks & ~state.marks or (state.items is not None and fact.items != state.items):
        return False
    if state.element is not None:
        inner = fact.element if fact.kind == state.kind else fact
        return inner is not None and _covers(state.element, inner.with_marks(0), varying)
    if state.shape is None:
        return True
    return state.rank == fact.rank and all(a == b or a in varying for a, b in zip(state.shape, fact.shape or ()))


def _widened(call: Call, state: Fact, fact: Fact, varying: set[Dim]) -> Fact:
    marks = state.marks | fact.marks
    if state.element is not None:
        inner = (fact.element if fact.kind == state.kind else fact) or UNKNOWN
        element = inner.without_value() if state.items == () else _widened(call, state.element, inner, varying)
        return dataclasses.replace(state, marks=marks, items=None, element=element)
    if state.shape is None or fact.shape is None or state.rank != fact.rank:
        return Fact(state.dtype, marks=marks, kind=state.kind)
    dims = [a if a == b or a in varying else call.fresh() for a, b in zip(state.shape, fact.shape)]
    for dim, a, b in zip(dims, state.shape, fact.shape):
        if dim != a:
            varying.add(dim)
            call.inference.symbols.instances[dim] = a, b
    return Fact(state.dtype, tuple(dims), None, marks)


def _check_state_types(call: Call, states: Sequence[Fact], results: Sequence[Fact], first: int) -> None:
    for index, (state, result) in enumerate(zip(states, results), first):
        if state.kind == result.kind and state.type_name and result.type_name not in (None, state.type_name):
            call.fail("type", f"the state {call.describe(index)} leaves the body as {result.type_name}", index)


@infers("Loop")
def loop(call: Call) -> list[Fact]:
    body, count = call.attr("body"), len(call.facts) - 2
    _check_arity(call, body, count + 2, len(call.node.outputs) + 1)
    initial = [call.fact(index).without_value() for index in range(2, count + 2)]
    trips, start = call.scalar(0), call.scalar(1) if call.given(1) else True
    call.inference.record(
        body, "guard", 1 if start is True and trips is not None and algebra.at_least(trips, 1) else None
    )
    states, varying, going_on, results = _steady_states(call, body, initial)
    _check_state_types(call, states, results, 2)
    if isinstance(trips, int) and trips < 2:
        for dim in varying:
            call.inference.symbols.instances.pop(dim, None)
    runs_out = start is True and ((going_on.numbers is not None and going_on.numbers.all()) or _passes_through(body))
    steps = algebra.maximum(trips, 0) if runs_out and trips is not None else None
    finals = [_final(call, *row, steps, varying) for row in zip(initial, states, results)]
    length = call.or_fresh(steps)
    return finals + [fact.with_shape(None if fact.shape is None else (length, *fact.shape)) for fact in results[count:]]


def _steady_states(call: Call, body: Scope, initial: list[Fact]) -> tuple[list[Fact], set[Dim], Fact, list[Fact]]:
    """Widen the states until they cover every turn.

    Returns them, the sizes that vary between turns, and the body's condition and other results.
    """
    # onnxruntime gives these two the rank that the body declares.
    counters = [
        Fact(dtype, (1,) * min(call.inference.declared(port.value).rank or 0, 1), marks=FED)
        for dtype, port in zip((dtypes.INT64, dtypes.BOOL), body.inputs)
    ]
    states = initial
    varying: set[Dim] = set()
    while True:
        going_on, *results = call.inference.run(body, counters + states)
        wider = [s if _covers(s, r, varying) else _widened(call, s, r, varying) for s, r in zip(states, results)]
        if all(new is old for new, old in zip(wider, states)):
            return states, varying, going_on, results
        states = wider


def _passes_through(body: Scope) -> bool:
    value = body.outputs[0].value
    while value.producer is not None and value.producer.is_op("Identity"):
        value = value.producer.inputs[0]
    return value is body.inputs[1].value


def _final(call: Call, initial: Fact, state: Fact, result: Fact, steps: Dim | None, varying: set[Dim]) -> Fact:
    if result.marks & FAULTY:
        return Fact(state.dtype, marks=result.marks, kind=state.kind)
    if state.kind == "optional" and result.kind != "optional":
        return dataclasses.replace(state.element or UNKNOWN, items=None)
    if state.shape is None or initial.shape is None or result.shape is None:
        return state
    dims = []
    for first, dim, last in zip(initial.shape, state.shape, result.shape):
        if dim in varying:
            growth, instances = algebra.sub(last, dim), call.inference.symbols.instances
            if steps is not None and algebra.on_inputs(growth):
                dim = algebra.add(first, algebra.mul(growth, steps))
            elif (
                (known := instances.get(dim))
                and isinstance(growth, int)
                and call.facts[0]
                and call.facts[0].marks & FED
            ):
                dim = call.fresh()
                instances[dim] = known[1], algebra.add(known[1], growth)
            else:
                dim = call.fresh()
        dims.append(dim)
    return state.with_shape(dims)


@infers("Scan")
def scan(call: Call) -> list[Fact]:
    body, scanned = call.attr("body"), call.attr("num_scan_inputs")
    batched = call.node.opset < 9
    inputs = [call.fact(index) for index in range(batched, len(call.facts))]
    count = len(inputs) - scanned
    if not 0 <= count <= len(inputs):
        call.fail("form", f"'num_scan_inputs' is {scanned}, and it has {len(inputs)} inputs")
    _check_arity(call, body, len(inputs), len(call.node.outputs))
    batch = next((fact.shape[:1] for fact in inputs if fact.shape), (call.fresh(),)) if batched else ()
    states = [fact.with_shape(fact.shape and fact.shape[batched:]) for fact in inputs]
    length = _take_items(call, states, count, batched)
    results = call.inference.run(body, states)
    _check_state_types(call, states[:count], results, batched)
    _check_state_shapes(call, states[:count], results, batched)
    outputs = [state.with_marks(result.marks) for state, result in zip(states[:count], results)]
    length = call.or_fresh(length)
    for fact, axis in zip(results[count:], call.attr("scan_output_axes") or [0] * len(results)):
        if fact.shape is not None:
            axis = call.axis(axis, len(fact.shape) + 1)
            fact = fact.with_shape((*fact.shape[:axis], length, *fact.shape[axis:]))
        outputs.append(fact)
    return [fact.with_shape(None if fact.shape is None else batch + fact.shape) for fact in outputs]


def _take_items(call: Call, states: list[Fact], count: int, batched: bool) -> Dim | None:
    """Turn each scanned input among `states` into one of its items. Returns how many there are."""
    length: Dim | None = None
    for index, axis in zip(range(count, len(states)), call.attr("scan_input_axes") or [0] * len(states)):
        if (shape := states[index].shape) is not None:
            axis = call.axis(axis, len(shape), index + batched)
            length = (
                shape[axis]
                if length is None
                else call.same(length, shape[axis], "the scanned inputs must have one length")
            )
            states[index] = states[index].with_shape(replaced(shape, axis))
    return length


def _check_state_shapes(call: Call, states: Sequence[Fact], results: Sequence[Fact], first: int) -> None:
    for index, (state, result) in enumerate(zip(states, results), first):
        if state.shape is not None and result.shape is not None:
            if state.rank != result.rank:
                call.fail("rank", f"the state {call.describe(index)} leaves the body as {result}", index)
            for a, b in zip(state.shape, result.shape):
                call.need(a, "==", b, f"the state {call.describe(index)} must keep its shape")

"""If, Loop and Scan."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper

from fixer.plugin import Builder, Node, Phase, Scope, Value, algebra, dtypes, known, lowering, require

from ..branches import branch_for_some
from ..control.layout import steps
from ..counting import outside, source_of, step_of, trip_count
from ..size_writer import reversed_along
from ..unrolling import unrolled_loop, unrolled_scan

# A branch that holds one of these may stop on the inputs that its condition keeps from it.
_MAY_STOP = ("Gather", "Scatter", "Div", "Mod", "Loop", "Sequence", "Optional", "TopK", "Random", "OneHot")


@lowering("If")
def constant_if(op: Builder, node: Node) -> list[Value]:
    """An If that always takes the same branch is replaced by that branch.

    Exporters write such an If for `squeeze`, `diagonal` and checks of a rank.

    example: (float[n,4] x) => (y) <bool c = {1}> { y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch
        = e () => (b) { b = Abs(x) }> }
    """
    return op.inline(known(next((body for body in node.bodies if body.guard == 1), None), "its condition"), [])


@lowering("If")
def unguarded_branch(op: Builder, node: Node) -> list[Value]:
    """An If that gives an empty tensor for an empty input is replaced by its other branch, which must then do the same.

    torchvision's detectors have this around NonMaxSuppression.

    example: (float[n] x) => (y) <int64 z = {0}> { k = Size(x) c = Equal(k, z) y = If(c) <then_branch = t () => (a) {
        a = Constant<value = float[0] {}>() }, else_branch = e () => (b) { b = Abs(x) }> }
    """
    branch = branch_for_some(node)
    require(branch)
    assert branch is not None
    results = op.inline(branch, [])
    require(all(result.fact.size is None for result in results))
    return results


def _always_runs(body: Scope) -> bool:
    for node in (node for scope in body.nested() for node in scope):
        is_plain = all(v.constant is not None or v.dtype is None or v.dtype.kind == "f" for v in node.inputs[1:])
        shapes = (value.fact.shape for value in node.outputs)
        if not all(map(algebra.shape_on_inputs, shapes)):
            # A size that comes from data may be negative where the condition is false.
            return False
        if node.conditions or node.fault or node.schema is None or (node.op.startswith(_MAY_STOP) and not is_plain):
            return False
    return True


@lowering("If")
def both_branches(op: Builder, node: Node) -> list[Value]:
    """Both branches of an If are computed and a Where chooses, if they give equal shapes and neither can stop.

    example: (float[n,4] x, bool c) => (y) { y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e ()
        => (b) { b = Abs(x) }> }
    """
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    require(all(map(_always_runs, branches)), "a branch may stop on some inputs")
    pairs = list(zip(*(op.inline(branch, []) for branch in branches)))
    require(all(op.shape(left) == op.shape(right) for left, right in pairs), "its branches give other shapes")
    return [op.Where(op.reshape(node.inputs[0], []), left, right) for left, right in pairs]


@lowering("Loop Scan", recurses=True)
def unrolled_turns(op: Builder, node: Node) -> list[Value]:
    """A Loop or Scan with a constant count becomes that many copies of its body.

    example: (float[3,4] x, float[4] start) => (last, y) { last, y = Scan<num_scan_inputs = 1, body = b (float[4] s,
        float[4] item) => (r, each) { r = Add(s, item) each = Neg(r) }>(start, x) }
    """
    return unrolled_loop(op, node) if node.op == "Loop" else unrolled_scan(op, node)


@lowering("Loop", order=Phase.SPECIFIC)
def loop_as_range(op: Builder, node: Node) -> list[Value]:
    """A Loop that only adds a step to a whole number, and lists what it passes, is a Range.

    example: (float[n] x) => (last, y) <int64 a = {2}, int64 d = {3}, bool go = {1}> { k = Size(x) last, y = Loop(k, go,
        a) <body = b (int64 i, bool c, int64 s) => (bool d2, int64 r, int64 each) { d2 = Identity(c) r = Add(s, d) each
        = Identity(s) }> }
    """
    body = node.attrs["body"]
    require(len(node.inputs) == 3 and len(node.outputs) == 2 and op.dtype(node.inputs[2]) in dtypes.INTEGERS)
    state, start = body.inputs[2].value, node.inputs[2]
    step = step_of(state, body.outputs[1].value)
    require(step and source_of(body.outputs[2].value) is state and op.rank(start) == 0)
    step, count = outside(op, known(step, "its step"), body), trip_count(op, node)
    offsets = op.Mul(op.cast(op.Range(0, count, 1), op.dtype(start)), step)
    return [op.Add(start, op.Mul(op.cast(count, op.dtype(start)), step)), op.Add(start, offsets)]


@lowering("Loop")
def loop_as_scan(op: Builder, node: Node) -> list[Value]:
    """A Loop whose count is known when it starts, such as one that maps over an axis, scans the numbers of its turns.

    example: (float[n,4] x) => (y) <bool go = {1}> { s = Shape<end = 1>(x) k = Squeeze(s) y = Loop(k, go) <body = b
        (int64 i, bool c) => (bool d, float[4] each) { d = Identity(c) row = Gather(x, i) each = Softmax(row) }> }
    """
    body, states = node.attrs["body"], node.inputs[2:]
    for state, before, after in zip(states, body.inputs[2:], body.outputs[1:]):
        require(
            state.fact.kind == "tensor" and op.shape(state) == before.value.fact.shape == after.value.fact.shape,
            "its state changes its shape",
        )
    numbers = op.Range(0, trip_count(op, node), 1)
    graph = op.graph_of(body)
    turn, going_on, *carried = graph.input
    graph.node.insert(
        0, onnx.helper.make_node("Constant", [], [going_on.name], value=numpy_helper.from_array(np.array(True)))
    )
    scan = onnx.helper.make_graph(graph.node, graph.name, [*carried, turn], graph.output[1:], graph.initializer)
    require(body.inputs[0].value.fact.rank == 0 and body.inputs[1].value.fact.rank == 0)
    return op.with_body("Scan", [*states, numbers], node, scan, num_scan_inputs=1)


@lowering("Scan", order=Phase.SPECIFIC)
def scan_direction(op: Builder, node: Node) -> list[Value]:
    """A Scan that reads or writes backwards runs forwards, and the tensors are reversed outside it.

    example: (float[t,2] x, float[2] start) => (last, y) { last, y = Scan<num_scan_inputs = 1, scan_input_directions
        = [1], scan_output_directions = [1], body = b (float[2] s, float[2] item) => (float[2] r, float[2] each) { r
        = Add(s, item) each = Neg(r) }>(start, x) }
    """
    reads, writes = node.attr("scan_input_directions", ()), node.attr("scan_output_directions", ())
    require(any(reads) or any(writes))
    inputs, count = list(node.inputs), node.attr("num_scan_inputs")
    for index, axis, is_backward in zip(range(-count, 0), node.attr("scan_input_axes") or [0] * count, reads):
        if is_backward:
            inputs[index] = reversed_along(op, inputs[index], axis % op.rank(inputs[index]))
    results = op.copy(node, inputs, scan_input_directions=None, scan_output_directions=None)
    for (index, axis), is_backward in zip(steps(node), writes):
        if is_backward and results[index]:
            results[index] = reversed_along(op, results[index], axis % op.rank(results[index]))
    return results


@lowering("Scan", order=Phase.SPECIFIC)
def scan_negative_axis(op: Builder, node: Node) -> list[Value]:
    """A Scan counts its axes from the front.

    example: (float[2,t] x) => (y) { y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], body = b (float[2] item)
        => (float[2] each) { each = Neg(item) }>(x) }
    """
    changes = {}
    for name, values in (("scan_input_axes", node.inputs), ("scan_output_axes", node.outputs)):
        if min(axes := node.attr(name, ()), default=0) < 0:
            changes[name] = [axis % op.rank(value) for axis, value in zip(axes, values[len(values) - len(axes) :])]
    require(changes)
    return op.copy(node, **changes)

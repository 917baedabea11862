"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fixer.plugin import (
    Builder,
    Dim,
    Node,
    Phase,
    Scope,
    Trait,
    Value,
    algebra,
    dtypes,
    has_trait,
    known,
    lowering,
    ranges,
    require,
)

from ..branches import branch_for_some
from ..control.layout import steps
from ..counting import outside, source_of, step_of, trip_count
from ..scanning import scanned
from ..size_writer import reversed_along
from ..unrolling import unrolled_loop, unrolled_scan

# A branch that holds one of these may stop on the inputs that its condition keeps from it.
_MAY_STOP = ("Gather", "Scatter", "Loop", "Sequence", "Optional", "TopK", "Random", "OneHot", "Compress", "Reverse")
_STOPS_ON_THE_SPARE_TURN = "it may take no turn, and its body may stop on the one that a Scan takes"
_TAKE_EMPTY_AXES = (
    *("Shape", "Size", "Reduce", "MatMul", "Gemm", "Softmax", "LogSoftmax", "CumSum", "Gather", "Split", "Tile"),
    *("Trilu", "Sum", "Mean", "Sin", "Cos"),
)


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


def _may_stop(node: Node) -> bool:
    """On some values of its operands."""
    if node.fault or node.schema is None:
        return True
    if node.is_op("Div", "Mod"):
        divisor = node.inputs[1].constant
        return node.inputs[1].fact.dtype not in dtypes.FLOATS and (
            divisor is None or bool(np.isin(divisor, (0, -1)).any())
        )
    if node.is_op("Gather", "GatherElements") and (shape := node.inputs[0].fact.shape):
        rows, indices = algebra.lower_bound(shape[node.attr("axis")], 0), ranges.of(node.inputs[1])
        return not -rows <= indices.low <= indices.high < rows
    return node.op.startswith(_MAY_STOP) or any(_steers_by_data(node, index) for index in range(len(node.inputs)))


def _steers_by_data(node: Node, index: int) -> bool:
    """Whether the operand is a label, a length or a ratio, of which the operator takes only some."""
    assert node.schema is not None
    value = node.inputs[index]
    if not index or not value or value.constant is not None or value.fact.value is not None:
        return node.is_op("Cast") and value.fact.dtype == dtypes.STRING
    is_data = node.schema.input(index).variable in (node.schema.input(0).variable, node.schema.output(0).variable)
    is_a_count = value.fact.dtype in (dtypes.INT32, dtypes.INT64) and not has_trait(node.op, Trait.ELEMENTWISE)
    return node.is_op("Dropout") or (is_a_count and not is_data and not node.is_op("CastLike", "Trilu", "Slice"))


def _always_runs(body: Scope) -> bool:
    for node in body.nested_nodes():
        # A size that comes from data may be negative where the condition is false.
        has_known_shapes = all(algebra.shape_on_inputs(value.fact.shape) for value in node.outputs if value)
        if node.conditions or _may_stop(node) or not has_known_shapes or _needs_elements(node):
            return False
    return True


def _needs_elements(node: Node) -> bool:
    """Inference takes a dynamic axis to have some, and the condition may be there for when it has none."""
    if not any(_may_be_empty(value.fact.shape or ()) for value in node.inputs) or has_trait(node.op, Trait.ELEMENTWISE):
        return False
    if node.scope.guard is not None and not isinstance(node.scope.guard, int):
        return not node.op.startswith("Reduce")
    before, after = node.inputs[0].fact.shape or (), node.outputs[0].fact.shape or ()
    if node.is_op("ArgMax", "ArgMin"):
        return _may_be_empty(before[node.attr("axis") :][:1])
    if node.is_op("Reshape"):
        sizes = [] if node.inputs[1].fact.value is None else node.inputs[1].fact.value.ravel().tolist()
        return -1 in sizes and _may_be_empty([dim for dim, size in zip(after, sizes) if size != -1])
    if node.is_op("Slice"):
        # What reads the cut counts on its elements.
        return any(_may_be_empty([a]) and not _may_be_empty([b]) for a, b in zip(before, after))
    if node.is_op("Pad"):
        return bool(node.attr("mode") != "constant")
    if has_trait(node.op, Trait.MOVES_ELEMENTS) or node.op.startswith(_TAKE_EMPTY_AXES):
        return False
    # Any other is only known to take an empty batch.
    return any(_may_be_empty((value.fact.shape or ())[1:]) for value in node.inputs)


def _may_be_empty(shape: Sequence[Dim]) -> bool:
    return any(not algebra.at_least(dim, 1, smallest=0) for dim in shape)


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

    A Scan takes at least one turn. Where the Loop may take none, the results of that turn are dropped.

    example: (float[n,4] x) => (y) <bool go = {1}> { s = Shape<end = 1>(x) k = Squeeze(s) y = Loop(k, go) <body = b
        (int64 i, bool c) => (bool d, float[4] each) { d = Identity(c) row = Gather(x, i) each = Softmax(row) }> }
    """
    body, states = node.attrs["body"], node.inputs[2:]
    for state, before, after in zip(states, body.inputs[2:], body.outputs[1:]):
        require(
            state.fact.kind == "tensor" and op.shape(state) == before.value.fact.shape == after.value.fact.shape,
            "its state changes its shape",
        )
    require(body.inputs[0].value.fact.rank == 0 and body.inputs[1].value.fact.rank == 0)
    count = trip_count(op, node)
    if ranges.of(count).low >= 1:
        return scanned(op, node, count, {})
    require(not _counts_on_a_turn(body, count), _STOPS_ON_THE_SPARE_TURN)
    padded = {table: _with_a_spare_row(op, table, axis) for table, axis in _read_by_turn(body).items()}
    results, has_turns = scanned(op, node, op.Max(count, 1), padded), op.Greater(count, 0)
    last = [result and op.Where(has_turns, result, start) for result, start in zip(results, states)]
    return [*last, *(each and op.slice(each, 0, 0, op.unsqueeze(count, [0])) for each in results[len(states) :])]


def _counts_on_a_turn(body: Scope, count: Value) -> bool:
    """Whether a node needs elements on an axis that is empty where the Loop takes none, as `x[t : t + 1]` is."""
    turns = frozenset() if count.fact.value is None else algebra.symbols_in(count.fact.value.item() or 0)
    for node in (node for node in body.nested_nodes() if not _may_stop(node)):
        dims = [dim for value in node.inputs for dim in value.fact.shape or ()]
        is_tied = any(not algebra.on_inputs(dim) or not turns.isdisjoint(algebra.symbols_in(dim)) for dim in dims)
        if is_tied and (node.conditions or _needs_elements(node)):
            return True
    return False


def _read_by_turn(body: Scope) -> dict[Value, int]:
    """The outer tensors of which each turn reads its own row, with their axes. Nothing else in the body may stop."""
    tables: dict[Value, int] = {}
    for node in (node for node in body.nested_nodes() if _may_stop(node)):
        table = node.inputs[0]
        while (maker := table.producer) is not None and body.holder(maker) is not None and _passes_whole(maker):
            table = maker.inputs[0]
        is_by_turn = (
            node.is_op("Gather") and _counts_turns(node.inputs[1], body) and table.scope.holder(node) is not node
        )
        readers = [each for each in table.readers if body.holder(each) is not None]
        for whole in filter(_passes_whole, readers):
            readers += whole.outputs[0].readers
        require(
            is_by_turn
            and table.fact.rank
            and all(each.is_op("Gather") and each.attrs == node.attrs for each in readers if not _passes_whole(each)),
            _STOPS_ON_THE_SPARE_TURN,
        )
        axis = node.attr("axis") % (table.fact.rank or 1)
        if not algebra.at_least((table.fact.shape or ())[axis], 1, smallest=0):
            tables[table] = axis
    return tables


def _passes_whole(node: Node) -> bool:
    """torch writes the `:` of `x[:, turn]` as a Slice."""
    if not node.is_op("Slice") or node.outputs[0].exports or node.outputs[0].fact.shape != node.inputs[0].fact.shape:
        return False
    is_constant = all(value.constant is not None for value in node.inputs[1:] if value)
    return is_constant and set(node.integers("steps") or [1]) == {1}


def _counts_turns(value: Value, body: Scope) -> bool:
    """Whether it is 0 in the first turn."""
    while (node := value.producer) is not None and node.is_op("Identity", "Cast", "Unsqueeze", "Squeeze", "Reshape"):
        value = node.inputs[0]
    assert body.owner is not None
    starts = {port.value: start.constant for port, start in zip(body.inputs[2:], body.owner.inputs[2:])}
    return value is body.inputs[0].value or ((start := starts.get(value)) is not None and not start.any())


def _with_a_spare_row(op: Builder, table: Value, axis: int) -> Value:
    sizes = [1 if own == axis else size for own, size in enumerate(op.sizes(table))]
    return op.concat([table, op.filled(sizes, 0, op.dtype(table))], axis)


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

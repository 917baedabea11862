from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fixer.plugin import (
    FAULTY,
    Condition,
    Context,
    Dim,
    Meaning,
    Model,
    ModelRule,
    Node,
    Phase,
    Problem,
    Repair,
    Stuck,
    algebra,
    batch_among,
)


@dataclass(frozen=True)
class _Trace:
    """A node that seems to hold the size at which a dimension was traced."""

    node: Node
    symbol: Dim
    size: int


class BakedBatch(ModelRule):
    """A dimension is declared dynamic, and the graph holds the size of the traced example.

    It fires where a node works at that size alone, or where the declared outputs keep the batch that a Reshape folds
    away. The size is followed through the whole graph, as for `--shape`, so the model is mended for every size or not
    at all. Without `--unsafe` it is a fault where the node is a Reshape, and otherwise left to `pinned-dimension`.

        before: y = Reshape(x[N, 3, 2, 2], {1, 12})
        after:  y = Reshape(x, {-1, 12})

    Safety: unsafe. It overrides constants of the graph. The results stay the same at the traced size.
    """

    name = "baked-batch"
    stage = "facts"
    order = Phase.PARAMETERS
    cures = ("The input tensor cannot be reshaped to the requested shape",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        if not context.symbols.inputs or any(port.value.fact.marks & FAULTY for port in model.main.outputs):
            return
        done = {symbol for freeing in model.freeings for symbol in freeing.traced}
        traces: dict[Dim, _Trace] = {}
        for trace in (*_reshapes(model, context), *_single_sizes(context)):
            is_asked = context.unsafe or str(trace.symbol) in context.freed_names or trace.node.is_op("Reshape")
            if is_asked and trace.symbol not in done:
                traces.setdefault(trace.symbol, trace)
        shapes = {port.value: port.value.fact.shape or () for port in model.main.inputs}
        batch = batch_among(list(traces), shapes)
        # A width that a weight fixes is no traced size, and must not keep the batch from being freed.
        due = [
            t
            for t in traces.values()
            if t.symbol == batch or t.node.is_op("Reshape") or str(t.symbol) in context.freed_names
        ]
        for chosen in filter(None, (list(traces.values()), due)):
            problem = _problem(chosen, model, context)
            if problem.repair or chosen == due:
                yield problem
                return


def _problem(traces: list[_Trace], model: Model, context: Context) -> Problem:
    sizes = " and ".join(f"{trace.symbol} == {trace.size}" for trace in traces)
    message = f"it holds a traced size, so that the model is right only where {sizes}"
    is_asked = all(str(trace.symbol) in context.freed_names for trace in traces)
    try:
        freeing = context.freeing({trace.symbol: trace.size for trace in traces})
    except Stuck as stuck:
        advice = "pin that size with --pin, or export with the axis dynamic throughout"
        is_note = not context.unsafe and not is_asked
        return Problem(f"the model works only where {sizes}: {stuck}", advice=advice, note=is_note, node=stuck.node)
    caution = "" if is_asked else f"the results change unless {sizes}"
    if opset := freeing.needs_newer_opset(model):
        repair = Repair(f"use opset {opset}, to free it", lambda edit: edit.require_opset(opset), caution)
    else:
        names = ", ".join(repr(node.label) for node in freeing.changed[:3]) + ", ..." * (len(freeing.changed) > 3)
        summary = f"take the size from the data in {names}"
        repair = Repair(summary, freeing.apply, caution, freeing.at_traced_sizes, Meaning.WHOLE_MODEL)
    return Problem(message, repair if freeing.changed else None, note=not freeing.changed, node=traces[0].node)


def _single_sizes(context: Context) -> Iterator[_Trace]:
    for condition, node in context.conditions.items():
        if condition.certain and (pin := condition.pin or _broadcast_size(condition)) and pin[1] > 0:
            yield _Trace(node, *pin)


def _broadcast_size(condition: Condition) -> tuple[Dim, int] | None:
    return Condition("==", condition.left, condition.right).pin if condition.relation == "~" else None


def _reshapes(model: Model, context: Context) -> Iterator[_Trace]:
    for node in model.main:
        if (
            not node.is_op("Reshape")
            or node.fault
            or not node.inputs[0].fact.shape
            or node.outputs[0].fact.shape is None
        ):
            continue
        first, target = node.inputs[0].fact.shape[0], node.integers("shape")
        pins = [pin for condition in node.conditions if (pin := condition.pin) and pin[1] > 0]
        leading = node.outputs[0].fact.shape[:1]
        if pins:
            yield _Trace(node, *pins[0])
        elif first == 1 and node.inputs[0].fact.size and leading and _is_batch(leading[0], model):
            # It deals one row's constant out over the rows, where the batch divides it.
            yield _Trace(node, leading[0], 1)
        elif target and target[0] > 0 and algebra.is_input_symbol(first) and _folds_batch(node, target, context):
            yield _Trace(node, first, target[0])


def _folds_batch(node: Node, target: list[int], context: Context) -> bool:
    """Whether the readers and the declarations would rather have the batch in the place of the first number."""
    source, output = node.inputs[0].fact.shape or (), node.outputs[0]
    dims = [source[axis] if axis == 0 or size == 0 else size for axis, size in enumerate(target)]
    rest = algebra.exact_quotient(algebra.product(source), algebra.product(dim for dim in dims if dim != -1))
    if rest is None or algebra.denominator(rest) != 1 or (rest != 1 and -1 not in target):
        return False
    dims = [rest if dim == -1 else dim for dim in dims]
    now, then = context.trial({output: output.fact}), context.trial({output: output.fact.with_shape(dims)})
    if (then.faults, then.forced_sizes, then.outputs) != (now.faults, now.forced_sizes, now.outputs):
        return then < now and then.outputs <= now.outputs
    # [2, -1, d] from [N, d] splits a batch of pairs on purpose.
    splits = len(target) > len(source) and -1 in target and dims[target.index(-1)] == 1
    return not splits and any(condition.relation == "%" for condition in node.conditions)


def _is_batch(dim: Dim, model: Model) -> bool:
    return algebra.is_input_symbol(dim) and any(
        (port.value.fact.shape or ())[:1] == (dim,) for port in model.main.inputs
    )

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from fixer.plugin import Context, Edit, Meaning, Model, ModelRule, Node, Phase, Port, Problem, Repair, Scope, Value


class DuplicateDefinition(ModelRule):
    """A graph defines one name twice.

    Copies of one input, initializer or node are dropped. Where a name is assigned again, as in a program, and each
    assignment is read before the next, the earlier ones are renamed. So is a state that a Loop carries twice, from the
    same start and with the same update. Anything else is refused: the file does not say
    which definition the readers mean.

        before: h = Relu(x); h = Neg(h)
        after:  h_1 = Relu(x); h = Neg(h_1)

    Safety: safe.
    """

    name = "duplicate-definition"
    order = Phase.SPECIFIC
    cures = (
        "initializer name is not unique",
        "Graph must be in single static assignment (SSA) form",
        "Duplicate definition of name",
    )

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in list(model.scopes()):
            yield from _repeated_inputs(scope)
            by_name: dict[str, list[Value]] = defaultdict(list)
            counts = scope.root.names
            for value in dict.fromkeys(value for value in scope.definitions() if counts[value.name] > 1):
                by_name[value.name].append(value)
            for values in by_name.values():
                # Dropping the copy of a node settles all its outputs.
                if len(left := [value for value in values if not value.removed]) > 1:
                    yield _problem(scope, left)


def _repeated_inputs(scope: Scope) -> Iterator[Problem]:
    first = {port.value: port for port in reversed(scope.inputs)}
    for port in [port for port in scope.inputs if port is not first[port.value]]:
        message, twin = f"the input {port.value.name!r} is listed twice", first[port.value].info
        if scope is scope.model.main and port.info and twin and port.info.type == twin.type:
            repair = Repair("drop the copy", lambda _, port=port: scope.inputs.remove(port))  # type: ignore[misc]
            yield Problem(message, repair, subject=port.value.name)
        elif _are_equal_in_every_turn(scope, scope.inputs.index(first[port.value]), scope.inputs.index(port)):
            repair = Repair(
                "give the second a name of its own", partial(_part, scope, port), meaning=Meaning.WHOLE_MODEL
            )
            yield Problem(message, repair, scope=scope, subject=port.value.name)
        else:
            yield Problem(f"{message}, for different values", advice="rename one", scope=scope, subject=port.value.name)


def _are_equal_in_every_turn(body: Scope, one: int, other: int) -> bool:
    """Two inputs of a Loop's or a Scan's body, if anything reads them."""
    node, value = body.owner, body.inputs[one].value
    if node is None or not node.is_op("Loop", "Scan") or len(node.inputs) != len(body.inputs):
        return False
    if not (value.outputs or value.exports):
        return True
    # A Loop's body has its count before the states, and no result for that.
    first, shift = (2, 1) if node.op == "Loop" else (0, 0)
    states = len(node.inputs) - node.attr("num_scan_inputs", 0)
    if one < first or other >= states or other - shift >= len(body.outputs):
        return False
    starts, updates = (node.inputs[one], node.inputs[other]), (body.outputs[i - shift].value for i in (one, other))
    return _hold_the_same(*starts) and _hold_the_same(*updates)


def _hold_the_same(one: Value, other: Value) -> bool:
    one, other = _before_its_copies(one), _before_its_copies(other)
    return one is other or (one.stored_tensor is not None and _is_copy(one, other))


def _before_its_copies(value: Value) -> Value:
    """The nodes are not in order yet, and may form a circle."""
    seen = {value}
    while (node := value.producer) and node.is_op("Identity") and node.inputs and node.inputs[0] not in seen:
        seen.add(value := node.inputs[0])
    return value


def _part(body: Scope, port: Port, edit: Edit) -> None:
    assert body.owner is not None
    edit.touch(body.owner)
    shared, port.value = port.value, Value(body.fresh_name(port.value.name), body)
    shared.claims = tuple(stated for stated in shared.claims if stated is not port.info)
    port.value.is_input, port.value.claims = True, () if port.info is None else (port.info,)


def _problem(scope: Scope, values: list[Value]) -> Problem:
    name = values[0].name
    message = f"{name!r} is defined {len(values)} times"
    read = [bool(value.outputs or value.exports) for value in values]
    public = [value for value in values if value.is_input or (value.exports and scope.parent is None)]
    if all(_is_copy(values[0], other) for other in values[1:]):
        repair = Repair("drop the copies", partial(_merge, values))
    elif (all(read) or not any(read)) and len(public) < 2 and sum(value.weight is not None for value in values) < 2:
        kept = public[0] if public else values[-1]
        repair = Repair("give each its own name", partial(_rename, [v for v in values if v is not kept]))
    else:
        advice = "remove or rename the definition that is not meant"
        return Problem(
            f"{message}, and the definitions may give different values", advice=advice, scope=scope, subject=name
        )
    return Problem(message, repair, scope=scope, subject=name)


def _is_copy(first: Value, other: Value) -> bool:
    tensors = [value.weight or value.stored_tensor for value in (first, other)]
    if isinstance(tensors[0], onnx.TensorProto) and isinstance(tensors[1], onnx.TensorProto):
        a, b = (first.scope.model.read_array(tensor) for tensor in (tensors[0], tensors[1]))
        if a is None or b is None or (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        return bool(np.array_equal(a, b)) if a.dtype == object else a.tobytes() == b.tobytes()
    one, two = first.producer, other.producer
    if one is None or two is None or one is two or (two.schema and "seed" in two.schema.attributes):
        return False
    return _outline(one) == _outline(two)


def _outline(node: Node) -> tuple[object, ...]:
    return node.function_key, [value or None for value in node.inputs], [v.name for v in node.outputs], node.attrs


def _rename(values: list[Value], edit: Edit) -> None:
    for value in values:
        edit.rename(value)


def _merge(values: list[Value], edit: Edit) -> None:
    kept, *copies = values
    for copy in copies:
        twins = zip(copy.producer.outputs, kept.producer.outputs) if copy.producer and kept.producer else [(copy, kept)]
        for twin, original in list(twins):
            edit.merge(twin, original)

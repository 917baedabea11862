"""The edits of a conversion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import onnx

from ...building.builder import Builder
from ...graph import dtypes
from ...graph.edit import Edit
from ...graph.view import Model, Node, Scope, Value
from ...retyping import places
from ...retyping.halving import Halver
from ...retyping.weights import Weights
from .flow import Flow, floats, is_product


def float_calls(model: Model) -> list[Node]:
    """Each call may need its function in other types, so those that compute on floats are inlined."""
    return [node for scope in model.main.nested() for node in scope if node.function and _computes_floats(node)]


def _computes_floats(call: Node) -> bool:
    assert call.function is not None
    inner = [node for scope in call.function.nested() for node in scope]
    values = (value for node in (call, *inner) for value in (*node.inputs, *node.outputs))
    return any(value.fact.dtype in dtypes.FLOATS for value in values)


def inline(calls: Sequence[Node], edit: Edit) -> None:
    for call in calls:
        assert call.function is not None
        inputs = [call.input(index) for index in range(len(call.inputs))]
        edit.infer(call)
        edit.replace(call, *Builder(edit, call).inline(call.function, inputs, call.function.bindings))


def casts_like(model: Model) -> list[Node]:
    """They would tie the type of one value to that of another."""
    nodes = (node for scope in model.main.nested() for node in scope)
    return [node for node in nodes if node.is_op("CastLike") and floats(*node.outputs)]


def as_plain_casts(nodes: Sequence[Node], edit: Edit) -> None:
    for node in nodes:
        edit.set_input(node, 1, None)
        edit.set_op(node, "Cast")
        edit.set_attr(node, "to", dtypes.FLOAT)


def namesakes(model: Model) -> list[Value]:
    """The runs know a value by its name, and two branches may use the same."""
    counts: Counter[str] = Counter()
    found = []
    for value in dict.fromkeys(value for scope in model.main.nested() for value in scope.definitions()):
        counts[value.name] += 1
        if counts[value.name] > 1 and value.scope.owner is not None:
            found.append(value)
    return found


def rename(values: Sequence[Value], edit: Edit) -> None:
    for value in values:
        edit.rename(value)
    edit.changes_facts = True


def lists_its_weights(model: Model) -> bool:
    """Some exporters list every weight as an input. A model that lists only some means them to be fed."""
    weights = [value for value in model.main.weights if not value.removed and floats(value)]
    has_product = any(is_product(node) for value in weights for node in value.readers)
    return model.proto.ir_version < 4 or (has_product and all(value.is_input for value in weights))


def converter(flow: Flow, nodes: Sequence[Node], weights: Weights) -> Callable[[Edit], None]:
    def convert(edit: Edit) -> None:
        halver = Halver(edit, flow.half, weights, converts_listed_weights=lists_its_weights(flow.model))
        halver.nodes(nodes, dtypes.FLOAT, operands=flow.operands)
        for scope in flow.model.main.nested():
            _drop_idle_casts(edit, scope, flow.half)
        for root in flow.model.roots:
            _detach_from_data_files(root, weights)

    return convert


def _drop_idle_casts(edit: Edit, scope: Scope, half: int) -> None:
    """Those that the model had, and that now have one type on both ends."""
    for node in [node for node in scope if node.is_op("Cast", "Identity") and not node.made_by]:
        source, result = node.inputs[0], node.outputs[0]
        was_a_cast = node.source is not None and node.source.op_type != "Identity"
        if was_a_cast and places.is_of(source, half) and places.is_of(result, half) and not result.exports:
            edit.redirect(result, source, result.readers)
            edit.remove(node)


def _detach_from_data_files(root: Scope, weights: Weights) -> None:
    def is_external(tensor: object) -> bool:
        return isinstance(tensor, onnx.TensorProto) and tensor.data_location == onnx.TensorProto.EXTERNAL

    for scope in root.nested():
        for value in scope.weights:
            if isinstance(value.weight, onnx.TensorProto) and is_external(value.weight) and not value.removed:
                value.weight = weights.detached(value.weight)
        for node in scope:
            node.attrs.update({name: weights.detached(each) for name, each in node.attrs.items() if is_external(each)})

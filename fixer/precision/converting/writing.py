"""The edit that converts the chosen nodes."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from ...graph import dtypes
from ...graph.edit import Edit
from ...graph.view import Model, Node, Scope
from ...retyping import places
from ...retyping.halving import Halver
from ...retyping.weights import Weights
from . import stamp
from .flow import Flow, floats, is_product


def convert(flow: Flow, nodes: Sequence[Node], weights: Weights, precision: str, edit: Edit) -> None:
    model = flow.model
    halver = Halver(edit, flow.half, weights, converts_listed_weights=_lists_its_weights(model))
    halver.nodes(nodes, dtypes.FLOAT, operands=flow.operands)
    for scope in model.main.nested():
        _drop_idle_casts(edit, scope, flow.half)
    edit.finish()
    for root in model.roots:
        _detach_from_data_files(root, weights)
    stamp.stamp(model, precision)


def _lists_its_weights(model: Model) -> bool:
    """Some exporters list every weight as an input. A model that lists only some means them to be fed."""
    weights = [value for value in model.main.weights if not value.removed and floats(value)]
    has_product = any(is_product(node) for value in weights for node in value.readers)
    return model.proto.ir_version < 4 or (has_product and all(value.is_input for value in weights))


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

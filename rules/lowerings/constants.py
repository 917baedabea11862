"""Nodes whose results are the same in every run."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from fixer.plugin import (
    FED,
    OVERRIDABLE,
    Array,
    Builder,
    Form,
    Node,
    Phase,
    Value,
    convert,
    dtypes,
    known,
    lowering,
    node_proto,
    require,
    schemas,
    step_down,
    to_type,
)

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_HINTS = {"broadcast", "consumed_inputs"}
_FOLDED_ELEMENTS = 1 << 22


@lowering(order=Phase.FORM)
def known_value(op: Builder, node: Node) -> list[Value]:
    """A node whose results inference knows, such as the Shape of a static tensor, becomes those constants.

    example: (float[2,4] x) => (y) { y = Shape(x) }
    """
    arrays = [value.constant for value in node.outputs]
    require(node.op != "Constant" and not node.fault and all(array is not None for array in arrays))
    return [op.constant(array) for array in arrays]


@lowering(order=Phase.SEARCH)
def computed_constant(op: Builder, node: Node) -> list[Value]:
    """A standard operator that depends on constants alone is computed once, by ONNX's reference implementation.

    An old version of an operator is left alone if its meaning has changed since, unless the reference has it too.

    example: (float[2,4] w) => (y) { h = Neg(w) y = Sin(h) }
    """
    from onnx.reference import ReferenceEvaluator

    require(
        any(node.inputs)
        and not any(value.fact.marks & (FED | OVERRIDABLE) for value in node.outputs if value.constant is None)
    )
    arrays: dict[Value, Array] = {}
    for each in _steps(node):
        feeds = {value.name: arrays[value] if value in arrays else op.array(value) for value in each.inputs if value}
        graph, opset = _graph_of(each), _opset_in_reference(each)
        try:
            found: Any = ReferenceEvaluator(graph, opsets={each.domain: opset}).run(None, feeds)
        except Exception:  # It raises anything for what it lacks.
            found = None
        arrays |= zip(filter(None, each.outputs), known(found, "its result"))
    return [op.constant(arrays[value], op.dtype(value)) for value in node.outputs if value in arrays]


def _graph_of(node: Node) -> onnx.GraphProto:
    """Given a bare node, `onnx.reference` ignores the opset and computes the newest version."""
    proto = node_proto(node, [value.name for value in node.inputs])
    inputs = [
        onnx.helper.make_value_info(value.name, to_type(value.fact, lambda _: None))
        for value in dict.fromkeys(node.inputs)
        if value
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name, value in zip(proto.output, node.outputs) if value]
    return onnx.helper.make_graph([proto], "folded", inputs, outputs)


def _opset_in_reference(node: Node) -> int:
    """An opset at which `onnx.reference` computes what the node means. Most operators it has only in the newest."""
    newest = schemas.history(node.op, node.domain)[-1:]
    if not newest or node.opset >= newest[0].since:
        return node.opset
    own = _version_in_reference(node)
    if own is not None and not convert.changes_meaning(node, own, node.opset):
        return node.opset
    opset = newest[0].since
    # An attribute that has gone, as the `axis` of old broadcasting, would be ignored.
    keeps_attributes = node.attrs.keys() - _HINTS <= newest[0].attributes.keys()
    is_changed = convert.node_obstacle(node, opset) or convert.changes_meaning(node, node.opset, opset)
    require(keeps_attributes and not is_changed, f"onnx.reference lacks {node.op} as opset {node.opset} has it")
    return opset


def _version_in_reference(node: Node) -> int | None:
    """The version that its class is named after, as in `Clip_6`."""
    from onnx.reference.ops import load_op

    try:
        suffix = load_op(node.domain, node.op, node.opset).__name__.removeprefix(f"{node.op}_")
    except Exception:  # It raises anything for what it lacks.
        return None
    return int(suffix) if suffix.isdigit() else None


def _steps(last: Node) -> list[Node]:
    """The nodes that lead from stored constants to this one, in order."""
    needed, pending = {last}, [last]
    for node in pending:
        require(node.schema and not node.fault and not node.bodies and not node.op.startswith(_RANDOM))
        require(all((value.fact.size or math.inf) <= _FOLDED_ELEMENTS for value in node.outputs if value))
        # Folding would undo the quantization of a weight.
        require(node is last or node.op != "DequantizeLinear")
        computed = (v for v in node.inputs if v and v.stored_tensor is None and v.constant is None)
        fresh = {known(value.producer, f"what {value.name!r} holds") for value in computed} - needed
        require(all(each.scope is last.scope for each in fresh))
        needed |= fresh
        pending += fresh
    return [last] if len(needed) == 1 else [node for node in last.scope if node in needed]


@lowering("Constant")
def plain_constant(op: Builder, node: Node) -> Value:
    """A Constant that is written as a number or a list is written as a tensor.

    example: () => (y) { y = Constant<value_ints = [2, 3]>() }
    """
    require("value" not in node.attrs)
    return op.constant(op.array(node.outputs[0]))


@step_down("Constant", 12)
def _as_tensor(form: Form) -> None:
    types = {"float": dtypes.FLOAT, "int": dtypes.INT64, "string": dtypes.STRING}
    for name, content in list(form.attrs.items()):
        if dtype := types.get(name.removeprefix("value_").removesuffix("s")):
            form.attrs = {"value": onnx.numpy_helper.from_array(np.array(content, dtypes.to_numpy(dtype)))}


@lowering("ConstantOfShape")
def expanded_constant(op: Builder, node: Node) -> Value:
    """ConstantOfShape becomes an Expand of its value.

    example: (float[n,4] x) => (y) { s = Shape(x) y = ConstantOfShape<value = int32[1] {7}>(s) }
    """
    tensor = node.attr("value")
    number = np.zeros((), np.float32) if tensor is None else onnx.numpy_helper.to_array(tensor).reshape(())
    return op.Expand(op.constant(number), node.inputs[0])


@lowering("ConstantOfShape", order=Phase.SPECIFIC)
def default_fill(op: Builder, node: Node) -> list[Value]:
    """A ConstantOfShape states the value that it left out: a float32 zero.

    example: (float[n,4] x) => (y) { s = Shape(x) y = ConstantOfShape(s) }
    """
    require("value" not in node.attrs)
    return op.copy(node, value=np.zeros(1, np.float32))

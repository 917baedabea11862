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
    dtypes,
    known,
    lowering,
    node_proto,
    require,
    step_down,
)

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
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
        proto = node_proto(each, [value.name for value in each.inputs])
        try:
            found: Any = ReferenceEvaluator(proto, opsets={each.domain: each.opset}).run(None, feeds)
        except Exception:  # It raises anything for what it lacks.
            found = None
        arrays |= zip(each.outputs, known(found, "its result"))
    return [op.constant(arrays[value], op.dtype(value)) for value in node.outputs if value in arrays]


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

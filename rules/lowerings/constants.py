"""Nodes whose results are the same in every run."""

from __future__ import annotations

import math

import numpy as np
import onnx

from fixer.plugin import Builder, Form, Node, Phase, Value, dtypes, known, lowering, node_proto, require, step_down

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
    """A standard operator that reads only constants is computed once, by ONNX's reference implementation.

    example: (float[2,4] w) => (y) { y = Sin(w) }
    """
    from onnx.reference import ReferenceEvaluator

    given = [value for value in node.inputs if value]
    require(given and node.schema and not node.fault and not node.bodies and not node.op.startswith(_RANDOM))
    require(all(value.stored_tensor is not None or value.constant is not None for value in given))
    require(all((value.fact.size or math.inf) <= _FOLDED_ELEMENTS for value in node.outputs if value))
    feeds = {value.name: op.array(value) for value in given}
    proto = node_proto(node, [value.name for value in node.inputs])
    try:
        arrays = ReferenceEvaluator(proto, opsets={node.domain: node.opset}).run(None, feeds)
    except Exception:  # It raises anything for what it lacks.
        arrays = None
    found = zip(known(arrays, "its result"), node.outputs)
    return [op.constant(array, op.dtype(value)) for array, value in found]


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

"""On x86 without VNNI, onnxruntime adds two products of uint8 and int8 in 16 bits, which saturate."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fixer.plugin import Array, Node, Runtime

WEIGHTS = {
    "MatMulInteger": (1, 3),
    "ConvInteger": (1, 3),
    "QLinearMatMul": (3, 5),
    "QLinearConv": (3, 5),
    "QGemm": (3, 5),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
}
"""For each product, the indices of its weight and of that weight's zero point."""
_LARGEST_PAIR = (1 << 15) // 255
_TERMS = 64
_PRODUCTS = ("MatMul", "Gemm", "Conv")


def saturates_here(runtime: Runtime) -> bool:
    if "saturates" not in runtime.answers:
        text = f"(uint8[1, {_TERMS}] a, int8[{_TERMS}, 1] b) => (int32[1, 1] y) {{ y = MatMulInteger(a, b) }}"
        model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 13]> probe {text}')
        feeds = {"a": np.full((1, _TERMS), 255, np.uint8), "b": np.full((_TERMS, 1), 127, np.int8)}
        outputs = runtime.run(model, [feeds]).outputs(0)
        runtime.answers["saturates"] = outputs is not None and outputs[0].item() != _TERMS * 255 * 127
    return bool(runtime.answers["saturates"])


def can_saturate(weight: Array) -> bool:
    """Whichever two of its levels a kernel pairs. Weights of 7 bits cannot."""
    return weight.dtype == np.int8 and 2 * int(np.abs(weight.astype(np.int16)).max(initial=0)) > _LARGEST_PAIR


def weight_at(node: Node) -> tuple[int, int] | None:
    """The indices of a weight that can saturate, and of its zero point."""
    if node.is_op("DequantizeLinear"):
        products = (reader for reader in node.outputs[0].readers if reader.is_op(*_PRODUCTS))
        sources = (product.inputs[0].producer for product in products)
        activations = [source.inputs[0] for source in sources if source and source.is_op("DequantizeLinear")]
        indices = 0, 2
    elif node.op in WEIGHTS:
        activations, indices = node.inputs[:1], WEIGHTS[node.op]
    else:
        return None
    weight, zero = map(node.input, indices)
    tensor = weight and weight.stored_tensor
    if (
        not tensor
        or (zero and zero.stored_tensor is None)
        or all(v.fact.type_name == "tensor(int8)" for v in activations)
    ):
        return None
    levels = node.scope.model.read_array(tensor)
    return indices if levels is not None and can_saturate(levels) else None


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Nodes shift each int8 weight of the main graph by 128, as products of two uint8 do not saturate."""
    graph = model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {info.name: info.type.tensor_type.elem_type for info in graph.input}
    types |= {node.output[0]: node.attribute[0].t.data_type for node in graph.node if node.op_type == "Constant"}
    nodes: list[onnx.NodeProto] = []

    def constant(name: str, number: np.generic) -> str:
        nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(number))))
        return name

    def shifted(source: str, name: str) -> str:
        nodes.append(helper.make_node("Cast", [source], [f"{name} wide"], to=onnx.TensorProto.INT32))
        nodes.append(helper.make_node("Add", [f"{name} wide", constant(f"{name} by", np.int32(128))], [f"{name} sum"]))
        nodes.append(helper.make_node("Cast", [f"{name} sum"], [name], to=onnx.TensorProto.UINT8))
        return name

    for node in map(copy.copy, graph.node):
        weight, zero = WEIGHTS.get(node.op_type, (0, 0))
        if weight and types.get(node.input[weight]) == onnx.TensorProto.INT8 and not _is_signed(node, types):
            node.input.extend([""] * (zero + 1 - len(node.input)))
            stem = f"{node.output[0]}/unsigned"
            node.input[weight] = shifted(node.input[weight], f"{stem} weight")
            given = node.input[zero]
            node.input[zero] = shifted(given, f"{stem} zero") if given else constant(f"{stem} zero", np.uint8(128))
        nodes.append(node)
    result = copy.copy(model)
    del result.graph.node[:]
    result.graph.node.extend(nodes)
    return result


def _is_signed(node: onnx.NodeProto, types: dict[str, int]) -> bool:
    """Whether its activations are int8, as their own type or their zero point's tells."""
    zero = {"MatMulIntegerToFloat": 4, "QAttention": 6, "DynamicQuantizeMatMul": 0}.get(node.op_type, 2)
    return any(types.get(name) == onnx.TensorProto.INT8 for name in (node.input[0], *node.input[zero : zero + 1]))

"""On x86 without VNNI, onnxruntime adds two products of uint8 and int8 in 16 bits, which saturate."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fixer.plugin import Array, Node, Runtime, Value

WEIGHTS = {
    "MatMulInteger": [(1, 3)],
    "ConvInteger": [(1, 3)],
    "QLinearMatMul": [(3, 5)],
    "QLinearConv": [(3, 5)],
    "QGemm": [(3, 5)],
    "DynamicQuantizeMatMul": [(1, 3)],
    "MatMulIntegerToFloat": [(1, 5)],
    "QAttention": [(1, 7)],
    "DynamicQuantizeLSTM": [(1, 9), (2, 11)],
}
"""For each product, the indices of each weight and of its zero point."""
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


def weights_at(node: Node) -> list[tuple[int, int]]:
    """The indices of its weights and their zero points, if one can saturate."""
    # onnxruntime has quantizing operators of the same names in its own domain.
    if node.op == "DequantizeLinear":
        products = (reader for reader in node.outputs[0].readers if reader.is_op(*_PRODUCTS) and not reader.fault)
        sources = (product.inputs[0].producer for product in products)
        activations = [each.inputs[0] for each in sources if each and each.op == node.op and not each.fault]
        indices = [(0, 2)]
    elif node.op in WEIGHTS:
        activations, indices = node.inputs[:1], WEIGHTS[node.op]
    else:
        return []
    weights, zeros = ([node.input(pair[side]) for pair in indices] for side in (0, 1))
    tensors = [weight.stored_tensor for weight in weights if weight and weight.stored_tensor]
    is_stored = len(tensors) == len(weights) and all(zero.stored_tensor for zero in zeros if zero)
    if not is_stored or all(_stays_signed(value, node) for value in activations):
        return []
    arrays = map(node.scope.model.read_array, tensors)
    return indices if any(levels is not None and can_saturate(levels) for levels in arrays) else []


def _stays_signed(activation: Value, node: Node) -> bool:
    """The optimizer turns int8 between a QuantizeLinear and a DequantizeLinear into uint8."""
    source = activation.producer
    is_between = node.op == "DequantizeLinear" and source is not None and source.op == "QuantizeLinear"
    return activation.fact.type_name == "tensor(int8)" and not is_between


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Nodes shift each int8 weight of the main graph by 128, as products of two uint8 do not saturate.

    None where there is no such weight.
    """
    graph = model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {info.name: info.type.tensor_type.elem_type for info in graph.input}
    types |= {node.output[0]: node.attribute[0].t.data_type for node in graph.node if node.op_type == "Constant"}
    stored_shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    factors = {name for node in graph.node if node.op_type in _PRODUCTS for name in node.input[1:2]}
    nodes: list[onnx.NodeProto] = []

    def constant(name: str, number: np.generic, shape: tuple[int, ...] = ()) -> str:
        nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.full(shape, number))))
        return name

    def shifted(source: str, name: str) -> str:
        nodes.append(helper.make_node("Cast", [source], [f"{name} wide"], to=onnx.TensorProto.INT32))
        nodes.append(helper.make_node("Add", [f"{name} wide", constant(f"{name} by", np.int32(128))], [f"{name} sum"]))
        nodes.append(helper.make_node("Cast", [f"{name} sum"], [name], to=onnx.TensorProto.UINT8))
        return name

    for node in map(copy.copy, graph.node):
        # The optimizer fuses a stored weight's DequantizeLinear with the product that reads it.
        is_fused = (
            node.op_type == "DequantizeLinear"
            and node.output[0] in factors
            and all(name in stored_shapes for name in node.input[:2])
        )
        is_product = node.op_type in WEIGHTS and not _is_signed(node, types)
        for weight, zero in WEIGHTS.get(node.op_type, [(0, 2)]) if is_fused or is_product else ():
            if types.get(node.input[weight]) != onnx.TensorProto.INT8:
                continue
            node.input.extend([""] * (zero + 1 - len(node.input)))
            stem = f"{next(filter(None, node.output))}/unsigned {weight}"
            node.input[weight] = shifted(node.input[weight], f"{stem} weight")
            if given := node.input[zero]:
                node.input[zero] = shifted(given, f"{stem} zero")
            else:
                shape = stored_shapes[node.input[1]] if is_fused else ()
                node.input[zero] = constant(f"{stem} zero", np.uint8(128), shape)
        nodes.append(node)
    if len(nodes) == len(graph.node):
        return None
    result = copy.copy(model)
    del result.graph.node[:]
    result.graph.node.extend(nodes)
    return result


def _is_signed(node: onnx.NodeProto, types: dict[str, int]) -> bool:
    """Whether its activations are int8, as their own type or their zero point's tells."""
    zero = {
        "MatMulIntegerToFloat": 4,
        "QAttention": 6,
    }.get(node.op_type, 0 if "Dynamic" in node.op_type else 2)
    return any(types.get(name) == onnx.TensorProto.INT8 for name in (node.input[0], *node.input[zero : zero + 1]))

"""Products of integers whose result is scaled to floats, as dynamic quantization writes them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto

from ...files.protos import copied
from ...graph import dtypes
from . import flows
from .draft import DEQUANTIZE, DYNAMIC, MixDraft, attribute, operand
from .kernels import Kernel, dequantizer, float_node, set_inputs
from .quantizers import has_8_bits, has_one_scale, real_type, steps_of

_OPSET_OF_DYNAMIC = 11


def expand(draft: MixDraft, node: NodeProto) -> Kernel | None:
    if node.op_type in ("MatMulInteger", "ConvInteger"):
        return _expand_rescaled(draft, node)
    if node.op_type in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
        return _expand_fused(draft, node)
    return None


def _expand_rescaled(draft: MixDraft, product: NodeProto) -> Kernel | None:
    source = draft.producer(product.input[0], DYNAMIC) or flows.origin(draft, product.input[0])
    if source is None or not has_one_scale(draft, source):
        return None
    own, biased = steps_of(source)[0], draft.only_reader(product.output[0], "Add")
    found = _rescaling(draft, product, (biased or product).output[0], own)
    if found is None:
        return None
    rescalers, scale = found
    result = rescalers[-1].output[0]
    bias = biased.input[biased.input[0] == product.output[0]] if biased else ""
    if bias and not all(name in draft.constants for name in (bias, own, scale)):
        return None
    op = product.op_type.removesuffix("Integer")
    plain = float_node(op, product, draft.fresh(f"{result}/product") if bias else result)
    if scale in draft.constants and not _is_for_channels(draft, plain, scale, product.input[1]):
        return None
    data = dequantizer(draft, product.input[0], own, operand(product, 2), None)
    weight = dequantizer(draft, product.input[1], scale, operand(product, 3), plain)
    if data is None or weight is None:
        return None
    plain.input.extend([data.output[0], weight.output[0]])
    for node in (data, weight, plain):
        draft.put(node)
    if bias:
        real = np.asarray(draft.array(bias) * draft.array(own).item() * draft.array(scale), np.float32)
        draft.add("Add", [plain.output[0], draft.constant(f"{bias}/real", real)], result)
    return _Rescaled([product, *filter(None, [biased]), *rescalers], [data, weight], plain.output[0])


def _rescaling(draft: MixDraft, product: NodeProto, sums: str, own: str) -> tuple[list[NodeProto], str] | None:
    """The nodes that make floats of the sums, and the scale of the second operand. `own` is that of the first."""
    first = draft.only_reader(sums, "Cast", DEQUANTIZE)
    if first is None or (attribute(first, "to") or real_type(draft, first)) != dtypes.FLOAT:
        return None
    nodes, factors = [first], list[str]()

    def multiply_by(factor: str) -> None:
        both = draft.producer(factor, "Mul")
        if both is not None and own in both.input:
            nodes.append(both)
            factors.extend(both.input)
        else:
            factors.append(factor)

    if first.op_type == DEQUANTIZE:
        is_scalar = first.input[1] not in draft.constants or has_one_scale(draft, first)
        is_last = product.op_type == "MatMulInteger" and attribute(first, "axis") == -1
        if not is_scalar and not is_last:
            return None
        multiply_by(first.input[1])
        nodes.sort(key=lambda node: node is first)
    while len(factors) < 2:
        if factors and factors[0] != own and factors[0] in draft.constants and own in draft.constants:
            return nodes, draft.constant(factors[0], np.asarray(draft.array(factors[0]) / draft.array(own).item()))
        name = nodes[-1].output[0]
        rescaler = draft.only_reader(name, "Mul")
        if rescaler is None:
            return None
        multiply_by(rescaler.input[rescaler.input[0] == name])
        nodes.append(rescaler)
    if len(factors) != 2 or own not in factors:
        return None
    other = factors[factors[0] == own]
    return (nodes, other) if other in draft.constants or draft.producer(other, DYNAMIC) else None


def _is_for_channels(draft: MixDraft, plain: NodeProto, scale: str, weight: str) -> bool:
    """Whether the scale, as it broadcasts over the result, differs at most from channel to channel."""
    dims = list(draft.constants[scale].dims)
    if np.prod(dims) == 1:
        return True
    rank = len(draft.constants[weight].dims) if weight in draft.constants else 0
    behind = rank - 2 if plain.op_type == "Conv" else 0
    return 0 <= behind < len(dims) and bool(dims[-1 - behind] == np.prod(dims))


def _expand_fused(draft: MixDraft, node: NodeProto) -> Kernel | None:
    added = []
    if node.op_type == "DynamicQuantizeMatMul":
        values, own, zero = (draft.fresh(f"{node.input[0]}_{kind}") for kind in ("quantized", "scale", "zero_point"))
        added.append(onnx.helper.make_node(DYNAMIC, node.input[:1], [values, own, zero]))
        steps, bias = (node.input[2], operand(node, 3)), operand(node, 4)
    else:
        values, own, zero = node.input[0], node.input[2], operand(node, 4)
        steps, bias = (node.input[3], operand(node, 5)), operand(node, 6)
    plain = float_node("MatMul", node, draft.fresh(f"{node.output[0]}/product") if bias else node.output[0])
    data, weight = dequantizer(draft, values, own, zero, None), dequantizer(draft, node.input[1], *steps, plain)
    if data is None or weight is None or (added and draft.opset < _OPSET_OF_DYNAMIC):
        return None
    plain.input.extend([data.output[0], weight.output[0]])
    for each in (*added, data, weight, plain):
        draft.put(each)
    if bias:
        draft.add("Add", [plain.output[0], bias], node.output[0])
    return _Fused([node], [data, weight], plain.output[0])


class _Product(Kernel):
    def __init__(self, nodes: Sequence[NodeProto], stand_ins: Sequence[NodeProto], result: str) -> None:
        super().__init__(nodes, stand_ins)
        self._result = result

    def contract(self, draft: MixDraft) -> None:
        plain = draft.producer(self._result)
        assert plain is not None
        data, weight = (draft.producer(name, DEQUANTIZE) for name in plain.input)
        if data is not None and weight is not None and has_8_bits(draft, data) and has_8_bits(draft, weight):
            for node in self._on_integers(draft, data, weight):
                draft.put(node)
        elif data is not None and (source := draft.producer(data.input[0], DYNAMIC)):
            # Without its integer kernel, the node gains nothing from a quantized input.
            draft.rewire(plain, 0, source.input[0])

    def _on_integers(self, draft: MixDraft, data: NodeProto, weight: NodeProto) -> list[NodeProto]:
        raise NotImplementedError


class _Rescaled(_Product):
    def _on_integers(self, draft: MixDraft, data: NodeProto, weight: NodeProto) -> list[NodeProto]:
        product, *rescalers = map(copied, self.nodes)
        product.input[:2] = data.input[0], weight.input[0]
        if self.has_its_steps(draft):
            return [product, *rescalers]
        values, scale, zero = weight.input
        if product.op_type == "ConvInteger" and not has_one_scale(draft, weight):
            # Its result has the channels second, and onnxruntime takes one zero point for all of them.
            spatial = [1] * (len(draft.constants[values].dims) - 2)
            scale = draft.constant(scale, draft.array(scale).reshape(-1, *spatial))
            if np.ptp(draft.array(zero).astype(int)) == 0:
                zero = draft.constant(zero, np.asarray(draft.array(zero)[0]))
        set_inputs(product, 2, [operand(data, 2), zero])
        # Another product may share the Mul of the two scales, and keep its own.
        sums, both = draft.fresh(f"{product.output[0]}/real"), draft.fresh(f"{values}/scales")
        return [
            product,
            onnx.helper.make_node("Cast", product.output, [sums], to=dtypes.FLOAT),
            onnx.helper.make_node("Mul", [data.input[1], scale], [both]),
            onnx.helper.make_node("Mul", [sums, both], [self._result], rescalers[-1].name),
        ]


class _Fused(_Product):
    def _on_integers(self, draft: MixDraft, data: NodeProto, weight: NodeProto) -> list[NodeProto]:
        node = copied(self.nodes[0])
        if node.op_type == "MatMulIntegerToFloat":
            set_inputs(node, 0, [operand(each, index) for index in range(3) for each in (data, weight)])
            return [node]
        source = draft.producer(data.input[0], DYNAMIC)
        assert source is not None
        set_inputs(node, 0, [source.input[0], *weight.input])
        return [node]

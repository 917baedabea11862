"""Writes integer operators as DequantizeLinear, a float operator and QuantizeLinear, and back.

So the cures know one form. An operator whose operands still have 8 bits afterwards gets its own form again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto

from ...files.protos import copied
from ...graph import dtypes
from .draft import DEQUANTIZE, QUANTIZE, MixDraft, attribute, operand

DYNAMIC = "DynamicQuantizeLinear"
_BYTES = (dtypes.BY_NAME["int8"], dtypes.BY_NAME["uint8"])
_OWN_ATTRIBUTES = ("channels_last", "opset")


@dataclass(frozen=True)
class _Layout:
    """Places among the inputs. Each operand is followed by its scale, and each scale by its zero point."""

    op: str
    operands: Sequence[int]
    output_scale: int
    bias: int | None = None


_LAYOUTS = {
    "QLinearConv": _Layout("Conv", (0, 3), 6, bias=8),
    "QGemm": _Layout("Gemm", (0, 3), 7, bias=6),
    **{f"QLinear{op}": _Layout(op, (0, 3), 6) for op in ("MatMul", "Add", "Mul")},
    **{
        f"QLinear{op}": _Layout(op, (0,), 3)
        for op in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
    "QLinearWhere": _Layout("Where", (1, 4), 7),
}


def channel_axis(node: NodeProto, rank: int) -> int | None:
    """The axis of a node's weight along which the channels of its result lie."""
    if node.op_type == "MatMul":
        return 1 if rank == 2 else None
    if node.op_type == "Gemm":
        return 0 if attribute(node, "transB") else 1
    return {"Conv": 0, "ConvTranspose": 1}.get(node.op_type)


class Kernel:
    """`result` is the output of the float operator."""

    result: str

    def contract(self, draft: MixDraft) -> None:
        raise NotImplementedError


def expand(draft: MixDraft) -> list[Kernel]:
    found: list[Kernel] = []
    for node in draft.nodes:
        layout = _LAYOUTS.get(node.op_type)
        if node.op_type == "QLinearConcat":
            layout = _Layout("Concat", range(2, len(node.input), 3), 0)
        if (
            layout
            and not attribute(node, "channels_last")
            and (layout.op != "Gemm" or attribute(node, "alpha", 1) == 1)
        ):
            found.append(_Static(draft, node, layout))
        elif node.op_type in ("MatMulInteger", "ConvInteger") and (nodes := _with_rescaling(draft, node)):
            found.append(_Dynamic(draft, *nodes))
    return found


def _float_node(op: str, like: NodeProto, inputs: Sequence[str], output: str) -> NodeProto:
    node = onnx.helper.make_node(op, inputs, [output], like.name)
    node.attribute.extend(each for each in like.attribute if each.name not in _OWN_ATTRIBUTES)
    return node


def _dequantized(draft: MixDraft, reader: NodeProto, values: str, scale: str, zero: str) -> str:
    stored = draft.constants.get(scale)
    if stored is None or np.prod(stored.dims) == 1:
        return draft.add(DEQUANTIZE, [values, scale, zero], draft.fresh(f"{values}/real"))
    axis = channel_axis(reader, len(draft.constants[values].dims) if values in draft.constants else 2)
    domain = draft.domain_for(8, per_channel=True)
    return draft.add(DEQUANTIZE, [values, scale, zero], draft.fresh(f"{values}/real"), axis=axis, domain=domain)


def has_8_bits(draft: MixDraft, node: NodeProto | None) -> bool:
    """For a quantizing node, or None where it is gone."""
    if node is None:
        return False
    typed = draft.constants.get(operand(node, 2)) or draft.constants.get(node.input[0])
    return typed is None or typed.data_type in _BYTES


class _Static(Kernel):
    def __init__(self, draft: MixDraft, node: NodeProto, layout: _Layout) -> None:
        self._node, self._layout = node, layout
        self._is_quantized = bool(operand(node, layout.output_scale))
        output = node.output[0]
        self.result = draft.fresh(f"{output}/real") if self._is_quantized else output
        plain = _float_node(layout.op, node, node.input[:1] if layout.op == "Where" else [], self.result)
        plain.input.extend(
            _dequantized(draft, plain, *(operand(node, i + k) for k in range(3))) for i in layout.operands
        )
        if layout.bias is not None and (bias := operand(node, layout.bias)):
            scale = draft.constant(f"{bias}/scale", np.asarray(draft.array(node.input[1]) * draft.array(node.input[4])))
            domain = draft.domain_for(8, per_channel=True)
            plain.input.append(draft.add(DEQUANTIZE, [bias, scale], draft.fresh(f"{bias}/real"), axis=0, domain=domain))
        draft.put(plain)
        if self._is_quantized:
            draft.add(QUANTIZE, [self.result, *node.input[layout.output_scale : layout.output_scale + 2]], output)

    def contract(self, draft: MixDraft) -> None:
        plain, layout, node = draft.producer(self.result), self._layout, copied(self._node)
        assert plain is not None
        sources = [draft.producer(name, DEQUANTIZE) for name in plain.input[layout.op == "Where" :]]
        quantizer = draft.producer(node.output[0], QUANTIZE)
        ends = [*sources[: len(layout.operands)], *[quantizer] * self._is_quantized]
        if None in sources or not all(has_8_bits(draft, end) for end in ends):
            return
        for place, source in zip((*layout.operands, layout.bias), sources):
            assert source is not None and place is not None
            is_weight = place == 3 and channel_axis(plain, 2) is not None
            if attribute(source, "axis") is not None and not is_weight and place != layout.bias:
                return
            for offset, name in enumerate(source.input[: 1 if place == layout.bias else 3]):
                node.input[place + offset] = name
        for offset, name in enumerate(quantizer.input[1:] if quantizer else ()):
            node.input[layout.output_scale + offset] = name
        draft.put(node)


def _with_rescaling(draft: MixDraft, product: NodeProto) -> tuple[NodeProto, NodeProto, NodeProto] | None:
    """The product, the Mul of the two scales, and the Mul of its result by that."""
    casts = draft.readers(product.output[0])
    rescalers = draft.readers(casts[0].output[0]) if [node.op_type for node in casts] == ["Cast"] else []
    source = draft.producer(product.input[0], DYNAMIC)
    if [node.op_type for node in rescalers] != ["Mul"] or source is None or len(product.input) < 4:
        return None
    scales = draft.producer(rescalers[0].input[rescalers[0].input[0] == casts[0].output[0]], "Mul")
    return (product, scales, rescalers[0]) if scales is not None and source.output[1] in scales.input else None


class _Dynamic(Kernel):
    def __init__(self, draft: MixDraft, product: NodeProto, scales: NodeProto, rescaler: NodeProto) -> None:
        self._product, self._scales, self._rescaler, self.result = product, scales, rescaler, rescaler.output[0]
        source = draft.producer(product.input[0])
        assert source is not None
        self._weight_scale = int(scales.input[0] == source.output[1])
        plain = _float_node(product.op_type.removesuffix("Integer"), product, [], self.result)
        weight = product.input[1], scales.input[self._weight_scale], product.input[3]
        plain.input.extend([_dequantized(draft, plain, *source.output), _dequantized(draft, plain, *weight)])
        draft.put(plain)
        draft.remove(product)
        self._weight = weight

    def contract(self, draft: MixDraft) -> None:
        plain = draft.producer(self.result)
        assert plain is not None
        data, weight = (draft.producer(name, DEQUANTIZE) for name in plain.input)
        if data is None:
            return
        if weight is None or not has_8_bits(draft, weight):
            # Without its integer kernel, the node gains nothing from a quantized input.
            source = draft.producer(data.input[0])
            assert source is not None
            draft.rewire(plain, 0, source.input[0])
            return
        values, scale, zero = weight.input
        if plain.op_type == "Conv" and scale != self._weight[1] and draft.array(scale).size > 1:
            # ConvInteger takes one zero point, and its result has the channels second.
            spatial = [1] * (len(draft.constants[values].dims) - 2)
            scale = draft.constant(scale, draft.array(scale).reshape(-1, *spatial))
            zero = draft.constant(zero, np.asarray(draft.array(zero)[0]))
        product, scales = copied(self._product), copied(self._scales)
        product.input[1], product.input[3], scales.input[self._weight_scale] = values, zero, scale
        for node in (product, scales, copied(self._rescaler)):
            draft.put(node)

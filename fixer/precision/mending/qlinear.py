"""The operators of the QOperator format, which take their scales and zero points as operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto

from ...files.protos import copied
from .draft import DEQUANTIZE, QUANTIZE, MixDraft, attribute, operand
from .kernels import Kernel, channel_axis, dequantizer, float_node, set_inputs, zero_point
from .quantizers import has_one_scale, stored_type

_OPSET_OF_SOFTMAX_ON_ONE_AXIS = 13
_WEIGHT = 3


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


def _layout(draft: MixDraft, node: NodeProto) -> _Layout | None:
    if node.op_type == "QLinearConcat":
        return _Layout("Concat", range(2, len(node.input), 3), 0)
    if node.op_type == "QLinearSoftmax":
        versions = attribute(node, "opset", draft.opset), draft.opset
        if min(versions) < _OPSET_OF_SOFTMAX_ON_ONE_AXIS <= max(versions):
            return None
    return None if attribute(node, "channels_last") else _LAYOUTS.get(node.op_type)


def expand(draft: MixDraft, node: NodeProto) -> Kernel | None:
    layout = _layout(draft, node)
    if layout is None:
        return None
    scale, zero = operand(node, layout.output_scale), operand(node, layout.output_scale + 1)
    plain = float_node(layout.op, node, draft.fresh(f"{node.output[0]}/real") if scale else node.output[0])
    sources = []
    for place in layout.operands:
        steps = operand(node, place + 1), operand(node, place + 2)
        sources.append(dequantizer(draft, node.input[place], *steps, plain if place == _WEIGHT else None))
    if layout.bias is not None and operand(node, layout.bias):
        sources.append(_bias(draft, node, node.input[layout.bias]))
    stand_ins = [source for source in sources if source is not None]
    zero = zero or zero_point(draft, node.input[layout.operands[0]])
    if len(stand_ins) < len(sources) or (scale and not zero):
        return None
    if layout.op == "Where":
        plain.input.append(node.input[0])
    plain.input.extend(source.output[0] for source in stand_ins)
    if layout.op == "Gemm" and attribute(node, "alpha", 1) != 1:
        # QGemm adds its bias before it multiplies by alpha.
        plain.attribute.append(onnx.helper.make_attribute("beta", attribute(node, "alpha")))
    if scale:
        inputs, domain = [plain.output[0], scale, zero], draft.domain_for(8)
        stand_ins.append(onnx.helper.make_node(QUANTIZE, inputs, node.output[:1], domain=domain))
    for each in (plain, *stand_ins):
        draft.put(each)
    return _QLinear(draft, node, stand_ins, layout, plain.output[0])


def _bias(draft: MixDraft, node: NodeProto, bias: str) -> NodeProto | None:
    if not all(name in draft.constants for name in (bias, node.input[1], node.input[4])):
        return None
    scale, dims = np.outer(draft.array(node.input[1]), draft.array(node.input[4])).ravel(), draft.constants[bias].dims
    if scale.size > 1 and list(dims[-1:]) != [scale.size]:
        return None
    inputs, output = [bias, draft.constant(f"{bias}/scale", scale.squeeze())], draft.fresh(f"{bias}/real")
    axis, domain = len(dims) - 1 if scale.size > 1 else None, draft.domain_for(8, per_channel=scale.size > 1)
    return onnx.helper.make_node(DEQUANTIZE, inputs, [output], axis=axis, domain=domain)


class _QLinear(Kernel):
    def __init__(
        self, draft: MixDraft, node: NodeProto, stand_ins: Sequence[NodeProto], layout: _Layout, result: str
    ) -> None:
        super().__init__([node], stand_ins)
        self._layout, self._result = layout, result
        self._types = [stored_type(draft, each) for each in stand_ins]

    def contract(self, draft: MixDraft) -> None:
        plain, layout, node = draft.producer(self._result), self._layout, copied(self.nodes[0])
        assert plain is not None
        found = [draft.producer(name, DEQUANTIZE) for name in plain.input[layout.op == "Where" :]]
        if operand(node, layout.output_scale):
            found.append(draft.producer(node.output[0], QUANTIZE))
        ends = [end for end in found if end is not None]
        if [stored_type(draft, end) for end in ends] != self._types:
            return
        for place, source in zip(layout.operands, ends):
            is_weight = place == _WEIGHT and channel_axis(plain, 2) is not None
            if attribute(source, "axis") is not None and not is_weight and not has_one_scale(draft, source):
                return
            set_inputs(node, place, source.input[:1] if self.has_its_steps(draft) else source.input)
        if layout.bias is not None and operand(node, layout.bias):
            scales = [draft.array(end.input[1]).ravel() for end in ends[:3]]
            if not np.allclose(scales[0] * scales[1], scales[2], rtol=1e-5, atol=0):
                return
            node.input[layout.bias] = ends[2].input[0]
        if operand(node, layout.output_scale) and not self.has_its_steps(draft):
            set_inputs(node, layout.output_scale, ends[-1].input[1:])
        draft.put(node)

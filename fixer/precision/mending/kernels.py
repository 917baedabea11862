"""An operator on integers is written as DequantizeLinear, a float operator and QuantizeLinear, and back.

So the cures know one form. An operator whose operands still have 8 bits afterwards gets its own form again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto

from ...graph import dtypes
from .draft import DEQUANTIZE, MixDraft, attribute, operand
from .quantizers import type_of

_OWN_ATTRIBUTES = ("channels_last", "opset")


class Kernel:
    """`nodes` are those of the model, and `stand_ins` are the quantizing nodes that were written for them."""

    def __init__(self, nodes: Sequence[NodeProto], stand_ins: Sequence[NodeProto]) -> None:
        self.nodes = nodes
        self._stand_ins = [(node.output[0], node.op_type, list(node.input[1:])) for node in stand_ins]

    def contract(self, draft: MixDraft) -> None:
        raise NotImplementedError

    def has_its_steps(self, draft: MixDraft) -> bool:
        """Whether no cure has changed a scale or a zero point of it."""
        for name, op, steps in self._stand_ins:
            node = draft.producer(name, op)
            if node is None or list(node.input[1:]) != steps:
                return False
        return True


def channel_axis(node: NodeProto, rank: int) -> int | None:
    """The axis of a node's weight along which the channels of its result lie."""
    if node.op_type == "MatMul":
        return 1 if rank == 2 else None
    if node.op_type == "Gemm":
        return 0 if attribute(node, "transB") else 1
    return {"Conv": 0, "ConvTranspose": 1}.get(node.op_type)


def float_node(op: str, like: NodeProto, output: str) -> NodeProto:
    node = onnx.helper.make_node(op, [], [output], like.name)
    node.attribute.extend(each for each in like.attribute if each.name not in _OWN_ATTRIBUTES)
    return node


def zero_point(draft: MixDraft, like: str, shape: tuple[int, ...] = ()) -> str:
    """For an operand that has none."""
    kind = type_of(draft, like)
    return draft.constant(f"{like}/zero point", np.zeros(shape, dtypes.to_numpy(kind))) if kind else ""


def dequantizer(draft: MixDraft, values: str, scale: str, zero: str, weight_of: NodeProto | None) -> NodeProto | None:
    """Not yet in the draft. None where the steps differ along another axis than the channels of a weight."""
    output = draft.fresh(f"{values}/real")
    sizes = [int(np.prod(draft.constants[name].dims)) for name in (scale, zero) if name in draft.constants]
    if max(sizes, default=1) == 1:
        steps = [_in_shape(draft, name, ()) for name in (scale, zero or zero_point(draft, values))]
        return onnx.helper.make_node(DEQUANTIZE, [values, *steps], [output], domain=draft.domain_for(8))
    if weight_of is None or not all(name in draft.constants for name in (values, scale, zero) if name):
        return None
    dims = draft.constants[values].dims
    axis = channel_axis(weight_of, len(dims))
    if axis is None or set(sizes) - {1, dims[axis]}:
        return None
    steps = [_in_shape(draft, name, (dims[axis],)) for name in (scale, zero or zero_point(draft, values))]
    domain = draft.domain_for(8, per_channel=True)
    return onnx.helper.make_node(DEQUANTIZE, [values, *steps], [output], axis=axis, domain=domain)


def _in_shape(draft: MixDraft, name: str, shape: tuple[int, ...]) -> str:
    if name not in draft.constants or tuple(draft.constants[name].dims) in (shape, shape or (1,)):
        return name
    return draft.constant(name, np.array(np.broadcast_to(draft.array(name).squeeze(), shape)))


def set_inputs(node: NodeProto, place: int, names: Sequence[str]) -> None:
    """Optional inputs at the end may have been left out."""
    for index, name in enumerate(names, place):
        if name != operand(node, index):
            node.input.extend([""] * (index + 1 - len(node.input)))
            node.input[index] = name

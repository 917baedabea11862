"""Ways to write a mix that onnxruntime's CPU provider runs faster. Each is one site for the whole model."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from onnx import NodeProto

from . import casts, flows
from .draft import DEQUANTIZE, QUANTIZE, MixDraft, attribute, operand, set_attribute
from .quantizers import (
    CASTS,
    INT8,
    UINT8,
    has_8_bits,
    has_one_scale,
    have_same_steps,
    is_stored,
    stored_steps,
    stored_type,
)
from .sites import Cure, Site

_ON_INTEGERS = 4
"""The `accuracy_level` at which MatMulNBits quantizes its input, block by block."""


class Form(Site):
    cures = (Cure.FASTER_FORM,)

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        self.rewrite(draft)

    def rewrite(self, draft: MixDraft) -> list[NodeProto]:
        """Returns the nodes that it has changed."""
        raise NotImplementedError


class FoldedWeights(Form):
    subject = "a weight without an integer kernel is dequantized in every run"

    def __init__(self, unfused: Collection[str] = ()) -> None:
        """`unfused` are dequantized weights that the optimizer was seen to leave, though it might have fused them."""
        self._unfused = unfused

    def action(self, cure: Cure) -> str:
        return "dequantize such weights with a Cast and a Mul, which run once when the model loads"

    def rewrite(self, draft: MixDraft) -> list[NodeProto]:
        changed = []
        for end in draft.of_type(DEQUANTIZE):
            readers = draft.readers(end.output[0])
            if end.input[0] not in draft.constants or not readers:
                continue
            is_alone = end.output[0] in self._unfused or not any(_may_fuse(draft, each) for each in readers)
            if is_alone and casts.fold(draft, end):
                changed += readers
        return changed


def _may_fuse(draft: MixDraft, node: NodeProto) -> bool:
    """Whether the optimizer may make one kernel of the node and the DequantizeLinear of its weight."""
    if node.op_type in ("Transpose", "Reshape", QUANTIZE, DEQUANTIZE):
        return any(_may_fuse(draft, reader) for reader in draft.readers(node.output[0]))
    data, weight = (draft.producer(operand(node, index), DEQUANTIZE) for index in (0, 1))
    if node.op_type in ("MatMul", "Gemm"):
        is_first = data is not None and data.input[0] in draft.constants
        return draft.producer(node.input[1]) is not None and (weight is not None or not is_first)
    if node.op_type == "Conv" and not (has_8_bits(draft, data) and has_8_bits(draft, weight)):
        return False
    return has_8_bits(draft, _quantizer_behind(draft, node))


def _quantizer_behind(draft: MixDraft, node: NodeProto) -> NodeProto | None:
    clip = draft.only_reader(node.output[0], "Relu", "Clip")
    return draft.only_reader((clip or node).output[0], QUANTIZE)


class UnsignedValues(Form):
    subject = "no integer kernel is used beside an int8 value with several readers"

    def action(self, cure: Cure) -> str:
        return "hold such values as uint8, with the same steps"

    def rewrite(self, draft: MixDraft) -> list[NodeProto]:
        changed = []
        for node in draft.of_type(QUANTIZE):
            if stored_type(draft, node) != INT8 or not is_stored(draft, node) or not has_one_scale(draft, node):
                continue
            found = flows.flow(draft, node.output[0])
            if found.is_shared or not all(have_same_steps(draft, node, end) for end in found.ends):
                continue
            # The optimizer does the same, where one DequantizeLinear with one reader follows.
            is_plain = not found.movers and sum(len(draft.readers(end.output[0])) for end in found.ends) == 1
            if is_plain or any(mover.op_type in CASTS for mover in found.movers):
                continue
            zero = np.asarray(stored_steps(draft, node)[1] + 128, np.uint8)
            name = draft.constant(f"{node.output[0]}/unsigned zero point", zero)
            for each in (node, *found.ends):
                each.input[2:] = [""]
                draft.rewire(each, 2, name)
            set_attribute(node, "output_dtype", None)
            draft.retype([node.output[0], *found.moved], UINT8)
            changed.append(draft.producer(node.input[0]) or node)
        return changed


class IntegerBlocks(Form):
    subject = "MatMulNBits dequantizes its weight in every run"

    def action(self, cure: Cure) -> str:
        return f"give such nodes accuracy_level {_ON_INTEGERS}, at which they multiply integers"

    def rewrite(self, draft: MixDraft) -> list[NodeProto]:
        nodes = [node for node in draft.of_type("MatMulNBits") if attribute(node, "accuracy_level") != _ON_INTEGERS]
        for node in nodes:
            set_attribute(node, "accuracy_level", _ON_INTEGERS)
        return nodes


def keep_in_float(draft: MixDraft, weights: set[str]) -> None:
    """Between quantizers, the optimizer would cut a float weight to 8 bits again, with one scale.

    A Sum of one operand hides that place from it.
    """
    for node in draft.of_type("Conv", "ConvTranspose", "Gemm"):
        is_cured = node.output[0] in weights and draft.producer(node.input[1], DEQUANTIZE) is None
        if not is_cured or draft.producer(node.input[0], DEQUANTIZE) is None:
            continue
        if quantizer := _quantizer_behind(draft, node):
            source = quantizer.input[0]
            draft.rewire(quantizer, 0, draft.add("Sum", [source], draft.fresh(f"{source}/in-float")))

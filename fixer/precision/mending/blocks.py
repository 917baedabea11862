"""The weights of MatMulNBits, which have a scale for each block of a column."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from ...files.protos import copied
from ...graph.dtypes import Array
from .draft import MixDraft, attribute, operand
from .originals import Original, Originals
from .sites import Cure, Site

_BIAS, _GROUPS = 5, 4


def find(draft: MixDraft, originals: Originals) -> Iterator[Site]:
    for node in draft.nodes:
        is_stored = all(name in draft.constants for name in node.input[1:_BIAS] if name)
        if node.op_type != "MatMulNBits" or not is_stored:
            continue
        if original := originals.weight(node.input[1], *_dequantized(draft, node)):
            yield _Blocks(draft, node, originals, original)


def _unpacked(packed: Array, bits: int) -> Array:
    """The rows of a matrix of bytes, each of which holds several numbers, the first in its lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed[..., None] >> shifts) & np.uint8((1 << bits) - 1)).reshape(len(packed), -1)


def _dequantized(draft: MixDraft, node: NodeProto) -> tuple[Array, float]:
    depth, width, block, bits = (attribute(node, name, 4) for name in ("K", "N", "block_size", "bits"))
    scales = draft.array(node.input[2]).reshape(width, -1).astype(np.float32)
    zeros = np.full(scales.shape, 1 << (bits - 1))
    if operand(node, 3):
        zeros = draft.array(node.input[3]).reshape(width, -1)
        zeros = _unpacked(zeros, bits) if zeros.dtype == np.uint8 else zeros
    groups = draft.array(node.input[_GROUPS])[:depth] if operand(node, _GROUPS) else np.arange(depth) // block
    values = _unpacked(draft.array(node.input[1]).reshape(width, -1), bits)[:, :depth]
    real = (values - zeros.astype(np.float32)[:, groups]) * scales[:, groups]
    return real.T, float(np.abs(scales).max())


class _Blocks(Site):
    is_weight = True

    def __init__(self, draft: MixDraft, node: NodeProto, originals: Originals, original: Original) -> None:
        self._result, self._originals, self._original = node.output[0], originals, original
        self._bits, self._block = attribute(node, "bits", 4), attribute(node, "block_size")
        self._size, self._real_type = attribute(node, "K") * attribute(node, "N"), draft.array(node.input[2]).dtype
        self._made: dict[Cure, tuple[TensorProto, ...]] = {}
        self.cures = (Cure.MORE_BITS, Cure.IN_FLOAT) if self._bits < 8 else (Cure.IN_FLOAT,)
        self.subject = f"the weight {original.name!r} has {self._bits} bits"
        self.results = [self._result]
        self.stands_for(node)

    def added_bytes(self, cure: Cure) -> int:
        bits = 8 if cure is Cure.MORE_BITS else 8 * self._real_type.itemsize
        return int(self._size * (bits - self._bits) // 8)

    def action(self, cure: Cure) -> str:
        return "give it 8 bits" if cure is Cure.MORE_BITS else "take the reference's floats"

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        if cure not in self._made:
            self._made[cure] = tuple(map(self._originals.kept, self._arrays(cure)))
        node = draft.producer(self._result)
        assert node is not None
        names = [draft.constant(f"{node.input[1]}/{cure.rule}", tensor) for tensor in self._made[cure]]
        bias = operand(node, _BIAS)
        if cure is Cure.MORE_BITS:
            wider = copied(node)
            wider.input[1:] = [*names, "", "", bias] if bias else names
            kept = [each for each in node.attribute if each.name != "bits"]
            wider.ClearField("attribute")
            wider.attribute.extend([*kept, onnx.helper.make_attribute("bits", 8)])
            draft.put(wider)
            return
        product = draft.fresh(f"{self._result}/product") if bias else self._result
        draft.add("MatMul", [node.input[0], *names], product, name=node.name)
        if bias:
            draft.add("Add", [product, bias], self._result)

    def _arrays(self, cure: Cure) -> tuple[Array, ...]:
        weight = self._originals.read(self._original)
        if cure is Cure.IN_FLOAT:
            return (weight.astype(self._real_type, copy=False),)
        blocks = np.pad(weight.T, [(0, 0), (0, -len(weight) % self._block)]).reshape(weight.shape[1], -1, self._block)
        scales = np.maximum(np.abs(blocks).max(2) / 127, np.finfo(self._real_type).tiny).astype(self._real_type)
        return (np.clip(np.rint(blocks / scales[..., None]), -127, 127) + 128).astype(np.uint8), scales

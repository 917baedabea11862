"""The weights of MatMulNBits and GatherBlockQuantized, which have a scale for each block."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from ...files.protos import copied
from ...graph.dtypes import Array
from .draft import DEQUANTIZE, MixDraft, attribute, operand, set_attribute
from .originals import Original, Originals
from .sites import Cure, Site
from .weights import StoredWeight, quantized, smallest_normal

_BIAS, _GROUPS = 5, 4


def find(draft: MixDraft, originals: Originals) -> Iterator[Site]:
    for node in draft.of_type("MatMulNBits"):
        if not all(name in draft.constants for name in node.input[1:_BIAS] if name):
            continue
        if original := originals.weight(node.input[1], *_dequantized(draft, node)):
            yield _Product(draft, node, originals, original)
    for node in draft.of_type("GatherBlockQuantized"):
        if not all(name in draft.constants for name in (node.input[0], *node.input[2:]) if name):
            continue
        is_table = len(draft.constants[node.input[0]].dims) == 2 and attribute(node, "gather_axis", 0) in (0, -2)
        if is_table and (original := originals.weight(node.input[0], *_table(draft, node))):
            yield _Table(draft, node, originals, original)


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


def _table(draft: MixDraft, node: NodeProto) -> tuple[Array, float]:
    values, scales = draft.array(node.input[0]), draft.array(node.input[2]).astype(np.float32)
    zeros = draft.array(node.input[3]) if operand(node, 3) else np.zeros(scales.shape)
    if values.dtype == np.uint8:
        bits = attribute(node, "bits", 4)
        values = _unpacked(values, bits)
        zeros = _unpacked(zeros, bits) if operand(node, 3) else zeros + (1 << (bits - 1))
    axis = attribute(node, "quantize_axis", 1)
    groups = np.arange(values.shape[axis]) // attribute(node, "block_size", 128)
    real = (values.astype(np.float32) - zeros.astype(np.float32).take(groups, axis)) * scales.take(groups, axis)
    return real, float(np.abs(scales).max())


class _Blocks(StoredWeight):
    def __init__(self, draft: MixDraft, node: NodeProto, originals: Originals, original: Original) -> None:
        super().__init__(originals, original, attribute(node, "bits", 4), draft.array(node.input[2]).dtype)
        self.results = [node.output[0]]
        self.stands_for(node)

    def _stored(self, draft: MixDraft, cure: Cure) -> list[str]:
        if (cure, False) not in self._made:
            self._made[cure, False] = tuple(map(self._originals.kept, self._arrays(cure)))
        return [draft.constant(f"{self._original.name}/{cure.rule}", tensor) for tensor in self._made[cure, False]]

    def _arrays(self, cure: Cure) -> tuple[Array, ...]:
        if cure is Cure.IN_FLOAT:
            return (self.floats().astype(self._real_type, copy=False),)
        bits = self.bits_with(cure)
        return quantized(self.floats(), 1, np.dtype(f"int{bits}"), (1 << (bits - 1)) - 1, self._real_type)


class _Table(_Blocks):
    def apply(self, draft: MixDraft, cure: Cure) -> None:
        node, (table, *steps) = draft.producer(self.results[0]), self._stored(draft, cure)
        assert node is not None
        rows = draft.fresh(f"{node.output[0]}/levels") if steps else node.output[0]
        draft.add("Gather", [table, node.input[1]], rows, name=node.name)
        if steps:
            domain = draft.domain_for(self.bits_with(cure), per_channel=True)
            draft.add(DEQUANTIZE, [rows, *steps], node.output[0], axis=-1, domain=domain)


class _Product(_Blocks):
    def __init__(self, draft: MixDraft, node: NodeProto, originals: Originals, original: Original) -> None:
        super().__init__(draft, node, originals, original)
        self._block = attribute(node, "block_size")

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        node, names = draft.producer(self.results[0]), self._stored(draft, cure)
        assert node is not None
        bias, result = operand(node, _BIAS), node.output[0]
        if self.bits_with(cure) == 8:
            wider = copied(node)
            wider.input[1:] = [*names, "", "", bias] if bias else names
            set_attribute(wider, "bits", 8)
            draft.put(wider)
            return
        weight = names[0]
        if cure is not Cure.IN_FLOAT:
            weight = draft.add(DEQUANTIZE, names, draft.fresh(f"{weight}/real"), axis=1, domain=draft.domain_for(16))
        product = draft.fresh(f"{result}/product") if bias else result
        draft.add("MatMul", [node.input[0], weight], product, name=node.name)
        if bias:
            draft.add("Add", [product, bias], result)

    def _arrays(self, cure: Cure) -> tuple[Array, ...]:
        if self.bits_with(cure) != 8:
            return super()._arrays(cure)
        weight = self.floats()
        blocks = np.pad(weight.T, [(0, 0), (0, -len(weight) % self._block)]).reshape(weight.shape[1], -1, self._block)
        scales = np.maximum(np.abs(blocks).max(2) / 127, smallest_normal(self._real_type)).astype(self._real_type)
        return (np.clip(np.rint(blocks / scales[..., None]), -127, 127) + 128).astype(np.uint8), scales

"""Weights that a DequantizeLinear reads, and the biases whose scales follow from theirs."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, TensorProto

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.view import Value
from .draft import DEQUANTIZE, MixDraft, attribute, operand
from .kernels import channel_axis, has_8_bits
from .originals import Originals
from .sites import Cure, Site, flow, made_real, outputs_of

_REDUCED_RANGE = 64
# A dead channel would get a scale so small that its bias outgrows int32.
_SMALLEST_SHARE = 2.0**-10


def dequantized(draft: MixDraft, node: NodeProto, values: Array) -> tuple[Array, float]:
    """What a DequantizeLinear makes of these integers, and its largest step."""
    scale = draft.array(node.input[1])
    zero = draft.array(node.input[2]) if operand(node, 2) else np.zeros_like(scale)
    axis, block = attribute(node, "axis", 1) % max(values.ndim, 1), attribute(node, "block_size", 0)

    def spread(array: Array) -> Array:
        array = array.astype(np.float32)
        if block:
            return np.asarray(np.take(array, np.arange(values.shape[axis]) // block, axis))
        return array.reshape([-1 if index == axis else 1 for index in range(values.ndim)])

    return ((values.astype(np.float32) - spread(zero)) * spread(scale)).astype(scale.dtype), float(scale.max())


def find(draft: MixDraft, originals: Originals) -> Iterator[Site]:
    for name, tensor in list(draft.constants.items()):
        found = flow(draft, name) if _bits(tensor) and math.prod(tensor.dims) else None
        if found is None or not all(each in draft.constants for end in found[1] for each in end.input[1:] if each):
            continue
        movers, ends = found
        if movers and attribute(ends[0], "axis") is not None and draft.array(ends[0].input[1]).size > 1:
            continue
        if original := originals.weight(name, *dequantized(draft, ends[0], draft.array(name))):
            yield _Weight(draft, name, originals, original)


def _bits(tensor: TensorProto) -> int:
    return {"int4": 4, "int8": 8}.get(dtypes.name(tensor.data_type).removeprefix("u"), 0)


class _Weight(Site):
    is_weight = True

    def __init__(self, draft: MixDraft, name: str, originals: Originals, original: tuple[Value, bool]) -> None:
        self._name, self._originals, self._original = name, originals, original
        tensor, (movers, ends) = draft.constants[name], flow(draft, name) or ([], [])
        self._bits, self._size = _bits(tensor), math.prod(tensor.dims)
        self._is_unsigned = dtypes.name(tensor.data_type).startswith("u")
        self._real_type = draft.array(ends[0].input[1]).dtype
        self._axis = _shared_axis(draft, len(tensor.dims), movers, ends)
        self._axis_at_the_end = -1 if movers else self._axis
        self._made: dict[Cure, tuple[TensorProto, ...]] = {}
        self._is_reduced = self._bits == 8 and np.ptp(draft.array(name).astype(np.int16)) <= 2 * _REDUCED_RANGE
        has_one_scale = draft.array(ends[0].input[1]).size == 1
        self.cures = (
            *[Cure.PER_CHANNEL] * (self._bits == 8 and has_one_scale and self._axis is not None),
            Cure.MORE_BITS,
            Cure.IN_FLOAT,
        )
        self.subject = f"the weight {original[0].name!r} has {self._bits} bits{' and one scale' * has_one_scale}"
        self.stands_for(next(iter([*movers, *draft.readers(ends[0].output[0])]), ends[0]))

    def added_bytes(self, cure: Cure) -> int:
        bits = {Cure.MORE_BITS: 2 * self._bits, Cure.IN_FLOAT: 8 * self._real_type.itemsize}.get(cure, self._bits)
        return self._size * (bits - self._bits) // 8

    def action(self, cure: Cure) -> str:
        actions = {
            Cure.PER_CHANNEL: "give it a scale for each channel",
            Cure.MORE_BITS: f"give it {2 * self._bits} bits",
        }
        return actions.get(cure, "take the reference's floats")

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        if cure not in self._made:
            self._made[cure] = tuple(map(self._originals.kept, self._arrays(cure)))
        kinds = (cure.rule, "scale", "zero point")
        values, *steps = (draft.constant(f"{self._name}/{kind}", each) for kind, each in zip(kinds, self._made[cure]))
        for reader in draft.readers(self._name):
            draft.rewire(reader, 0, values)
        if cure is Cure.IN_FLOAT:
            made_real(draft, values)
            return
        movers, ends = flow(draft, values) or ([], [])
        draft.undeclare(outputs_of(movers))
        domain = draft.domain_for(self._bits * (1 + (cure is Cure.MORE_BITS)), per_channel=self._axis is not None)
        for end in ends:
            axis = None if self._axis is None else self._axis_at_the_end
            draft.add(DEQUANTIZE, [end.input[0], *steps], end.output[0], name=end.name, axis=axis, domain=domain)

    def _arrays(self, cure: Cure) -> tuple[Array, ...]:
        """Symmetric, as onnxruntime's kernels want one zero point for all channels."""
        weight = self._originals.read(self._original)
        if cure is Cure.IN_FLOAT:
            return (weight.astype(self._real_type, copy=False),)
        bits = self._bits * (1 + (cure is Cure.MORE_BITS))
        top = _REDUCED_RANGE - 1 if self._is_reduced and bits == 8 else (1 << (bits - 1)) - 1
        others = tuple(axis for axis in range(weight.ndim) if axis != self._axis)
        largest = np.abs(weight).max(others, keepdims=True).astype(np.float32)
        smallest = max(float(largest.max()) * _SMALLEST_SHARE / top, float(np.finfo(self._real_type).tiny))
        scale = np.maximum(largest / top, smallest).astype(self._real_type)
        kind, zero = (f"uint{bits}", top + 1) if self._is_unsigned else (f"int{bits}", 0)
        values = (np.clip(np.rint(weight / scale.astype(np.float32)), -top, top) + zero).astype(kind)
        scale = scale.reshape(() if self._axis is None else -1)
        return np.asarray(values), scale, np.full(scale.shape, zero, kind)


def _shared_axis(draft: MixDraft, rank: int, movers: list[NodeProto], ends: list[NodeProto]) -> int | None:
    """The axis that may have a scale for each index, if all readers agree."""
    if movers:
        is_table = rank == 2 and all(node.op_type == "Gather" and attribute(node, "axis", 0) == 0 for node in movers)
        is_dequantized_at_once = all(
            node.op_type == DEQUANTIZE for n in outputs_of(movers) for node in draft.readers(n)
        )
        return 1 if is_table and is_dequantized_at_once and len(ends) == len(movers) else None
    axes = set()
    for end in ends:
        for reader in draft.readers(end.output[0]):
            is_table = reader.op_type == "Gather" and rank == 2
            is_weight = operand(reader, 1) == end.output[0]
            axes.add(0 if is_table else channel_axis(reader, rank) if is_weight else None)
    return axes.pop() if len(axes) == 1 else None


class Biases:
    """An int32 bias has the product of the scales of its node's input and weight, and follows them."""

    def __init__(self, draft: MixDraft, originals: Originals) -> None:
        self._real: dict[str, Array] = {}
        self._scales: dict[str, list[str] | None] = {}
        for node in (node for node in draft.nodes if node.op_type in ("Conv", "ConvTranspose", "Gemm")):
            end = draft.producer(operand(node, 2), DEQUANTIZE)
            stored = draft.constants.get(end.input[0]) if end else None
            if end is not None and stored is not None and stored.data_type == dtypes.INT32:
                real, step = dequantized(draft, end, draft.array(end.input[0]))
                original = originals.weight(end.input[0], real, step)
                self._real[node.output[0]] = real if original is None else originals.read(original).astype(real.dtype)
                self._scales[node.output[0]] = _scales(draft, node)

    def follow(self, draft: MixDraft) -> None:
        for result, real in self._real.items():
            node = draft.producer(result)
            assert node is not None
            scales, name = _scales(draft, node), node.input[2]
            if scales == self._scales[result]:
                continue
            if draft.producer(node.input[0], DEQUANTIZE) is None:
                draft.rewire(node, 2, draft.constant(f"{name}/in-float", real))
                continue
            scale = np.asarray(draft.array(scales[0]).ravel()[0] * draft.array(scales[1])) if scales else None
            if scale is None or scale.size not in (1, real.size) or np.abs(real.ravel() / scale).max() >= 1 << 31:
                # onnxruntime would quantize a float bias at the product of the scales, and overflow.
                scale = np.asarray(max(np.abs(real).max() / (1 << 30), np.finfo(real.dtype).tiny), real.dtype)
            arrays = np.rint(real / scale.astype(float)).astype(np.int32), scale
            inputs = [draft.constant(f"{name}/{kind}", array) for kind, array in zip(("values", "scale"), arrays)]
            axis, domain = real.ndim - 1 if scale.ndim else None, draft.domain_for(8, per_channel=bool(scale.ndim))
            draft.rewire(node, 2, draft.add(DEQUANTIZE, inputs, draft.fresh(name), axis=axis, domain=domain))


def _scales(draft: MixDraft, node: NodeProto) -> list[str] | None:
    """Of its input and its weight, where an integer kernel can take both."""
    ends = [draft.producer(name, DEQUANTIZE) for name in node.input[:2]]
    scales = [end.input[1] for end in ends if end is not None and has_8_bits(draft, end)]
    return scales if len(scales) == 2 and all(name in draft.constants for name in scales) else None

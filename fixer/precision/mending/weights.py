"""Weights that a DequantizeLinear reads."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from ...graph import dtypes
from ...graph.dtypes import Array
from . import flows
from .draft import DEQUANTIZE, MixDraft, attribute, operand
from .flows import Flow
from .kernels import channel_axis
from .originals import Original, Originals
from .quantizers import bits_of, dequantized, has_one_scale, have_same_steps, is_stored, real_type
from .sites import Cure, Site

_REDUCED_RANGE = 64
# A dead channel would get a scale so small that its bias outgrows int32.
_SMALLEST_SHARE = 2.0**-10


def find(draft: MixDraft, originals: Originals, biases: Collection[str]) -> Iterator[Weight]:
    """Integers that are read with two scales are two weights. `biases` are dequantized values that are none."""
    for name, tensor in list(draft.constants.items()):
        if not bits_of(tensor.data_type) or not math.prod(tensor.dims):
            continue
        ends = [end for end in flows.flow(draft, name).ends if is_stored(draft, end) and end.output[0] not in biases]
        for group in _by_steps(draft, ends):
            found = flows.flow(draft, name, [end.output[0] for end in group])
            reader = _as_if_direct(draft, name, found)
            if reader and (original := originals.weight(name, *dequantized(draft, reader, draft.array(name)))):
                yield Weight(draft, name, found, originals, original)


def _by_steps(draft: MixDraft, ends: Sequence[NodeProto]) -> list[list[NodeProto]]:
    groups: list[list[NodeProto]] = []
    for end in ends:
        alike = (group for group in groups if real_type(draft, group[0]) == real_type(draft, end))
        group = next((group for group in alike if have_same_steps(draft, group[0], end)), None)
        if group is None:
            groups.append([end])
        else:
            group.append(end)
    return groups


def _is_table(draft: MixDraft, name: str, found: Flow) -> bool:
    """Rows of a matrix are looked up, and dequantized at once."""
    lookups = [node for node in found.movers if node.op_type == "Gather" and attribute(node, "axis", 0) in (0, -2)]
    results = {node.output[0] for node in lookups if node.input[0] == name}
    return len(draft.constants[name].dims) == 2 and all(end.input[0] in results for end in found.ends)


def _as_if_direct(draft: MixDraft, name: str, found: Flow) -> NodeProto | None:
    """A node that would dequantize the whole weight as its ends do, if that is known."""
    end = found.ends[0]
    if not found.movers or has_one_scale(draft, end):
        return end
    is_for_columns = list(draft.constants[end.input[1]].dims) == list(draft.constants[name].dims[1:])
    if _is_table(draft, name, found) and is_for_columns and not attribute(end, "block_size"):
        # The reference's weight will not match if the scales belong to another axis of the same length.
        direct = NodeProto(op_type=DEQUANTIZE, input=end.input)
        direct.attribute.extend(each for each in end.attribute if each.name != "axis")
        return direct
    return None


class StoredWeight(Site):
    """A weight that can be quantized anew from the reference's floats."""

    def __init__(self, originals: Originals, original: Original, bits: int, real: np.dtype[Any]) -> None:
        self._originals, self._original, self._bits, self._real_type = originals, original, bits, real
        self._made: dict[tuple[Cure, bool], tuple[TensorProto, ...]] = {}
        self.is_weight = bits < 32
        wider = (Cure.MORE_BITS, Cure.MOST_BITS) if bits < 8 else (Cure.MORE_BITS,)
        self.cures = (*(cure for cure in wider if bits < self.bits_with(cure) < 8 * real.itemsize), Cure.IN_FLOAT)
        self.subject = f"the weight {original.name!r} has {bits} bits"

    def floats(self) -> Array:
        return self._originals.read(self._original)

    def bits_with(self, cure: Cure) -> int:
        if cure is Cure.IN_FLOAT:
            return int(8 * self._real_type.itemsize)
        if cure < Cure.MORE_BITS:
            return self._bits
        return 8 if cure is Cure.MORE_BITS and self._bits < 8 else 16

    def added_bytes(self, cure: Cure) -> int:
        return math.prod(self._original.shape) * (self.bits_with(cure) - self._bits) // 8

    def action(self, cure: Cure) -> str:
        if cure is Cure.IN_FLOAT:
            return "take the reference's floats"
        return (
            "give it a scale for each channel" if cure is Cure.PER_CHANNEL else f"give it {self.bits_with(cure)} bits"
        )


class Weight(StoredWeight):
    def __init__(self, draft: MixDraft, name: str, found: Flow, originals: Originals, original: Original) -> None:
        tensor, end = draft.constants[name], found.ends[0]
        super().__init__(originals, original, bits_of(tensor.data_type), dtypes.to_numpy(real_type(draft, end)))
        self._name, self._is_unsigned = name, dtypes.name(tensor.data_type).startswith("u")
        self._axis: int | None
        self._axis_at_the_end: int | None
        if found.movers:
            self._axis, self._axis_at_the_end = (1, -1) if _is_table(draft, name, found) else (None, None)
        else:
            self._axis = self._axis_at_the_end = _shared_axis(draft, len(tensor.dims), found.ends)
        is_whole = self._bits in (8, 16) and tensor.data_type in dtypes.INTEGERS
        self._is_reduced = is_whole and np.ptp(draft.array(name).astype(np.int32)) <= 2 * _REDUCED_RANGE
        if is_whole and self._axis is not None and not _has_scales_along(draft, end, self._axis_at_the_end, tensor):
            self.cures = (Cure.PER_CHANNEL, *self.cures)
        if has_one_scale(draft, end):
            self.subject += " and one scale"
        self.is_matrix_of_bytes = is_whole and self._bits == 8 and len(tensor.dims) == 2 and not found.movers
        self.results = [each.output[0] for each in found.ends]
        self.stands_for(next(iter([*found.movers, *draft.readers(end.output[0])]), end))

    def apply(self, draft: MixDraft, cure: Cure, factors: Array | None = None) -> None:
        """`factors` multiply its rows. They must be the same in each call."""
        key = cure, factors is not None
        if key not in self._made:
            self._made[key] = tuple(map(self._originals.kept, self._arrays(cure, factors)))
        kinds = (cure.rule, "scale", "zero point")
        values, *steps = (draft.constant(f"{self._name}/{kind}", each) for kind, each in zip(kinds, self._made[key]))
        name, found = flows.owned(draft, self._name, self.results)
        for reader in (*found.movers, *found.ends):
            if reader.input[0] == name:
                draft.rewire(reader, 0, values)
        if cure is Cure.IN_FLOAT:
            flows.made_real(draft, values, found, draft.constants[values].data_type)
            return
        draft.retype(found.moved, draft.constants[values].data_type)
        domain, axis = draft.domain_for(self.bits_with(cure), per_channel=self._axis is not None), self._axis_at_the_end
        for end in found.ends:
            draft.add(DEQUANTIZE, [end.input[0], *steps], end.output[0], name=end.name, axis=axis, domain=domain)

    def _arrays(self, cure: Cure, factors: Array | None) -> tuple[Array, ...]:
        weight, bits = self.floats(), self.bits_with(cure)
        if factors is not None:
            weight = weight * factors[:, None]
        if cure is Cure.IN_FLOAT:
            return (weight.astype(self._real_type, copy=False),)
        top = _REDUCED_RANGE - 1 if self._is_reduced and bits == 8 else (1 << (bits - 1)) - 1
        kind = "uint8" if self._is_unsigned and bits == 8 else f"int{bits}"
        return quantized(weight, self._axis, np.dtype(kind), top, self._real_type)


def smallest_normal(real: np.dtype[Any]) -> float:
    """bfloat16 has the range of float32."""
    return float(np.finfo(np.float16 if real == np.float16 else np.float32).tiny)


def quantized(
    weight: Array, axis: int | None, kind: np.dtype[Any], top: int, real: np.dtype[Any]
) -> tuple[Array, Array, Array]:
    """The levels, scales and zero points. Symmetric, as onnxruntime's kernels want one zero point for all channels."""
    others = tuple(each for each in range(weight.ndim) if each != axis)
    largest = np.asarray(np.abs(weight).max(others, keepdims=True), np.float32)
    smallest = max(float(largest.max()) * _SMALLEST_SHARE / top, smallest_normal(real))
    scale, zero = np.asarray(np.maximum(largest / top, smallest), real), top + 1 if kind.kind == "u" else 0
    values = (np.clip(np.rint(weight / scale.astype(np.float32)), -top, top) + zero).astype(kind)
    scale = scale.reshape(() if axis is None else -1)
    return np.asarray(values), scale, np.full(scale.shape, zero, kind)


def _has_scales_along(draft: MixDraft, end: NodeProto, axis: int | None, tensor: TensorProto) -> bool:
    if has_one_scale(draft, end):
        return False
    return axis == -1 or bool(attribute(end, "block_size")) or attribute(end, "axis", 1) % len(tensor.dims) == axis


def _shared_axis(draft: MixDraft, rank: int, ends: Sequence[NodeProto]) -> int | None:
    """The axis that may have a scale for each index: the one on which all readers agree, or else the one that has."""
    axes = {_axis_for(draft, reader, end.output[0], rank) for end in ends for reader in draft.readers(end.output[0])}
    if len(axes) == 1 and None not in axes:
        return axes.pop()
    return None if has_one_scale(draft, ends[0]) else int(attribute(ends[0], "axis", 1) % rank)


def _axis_for(draft: MixDraft, reader: NodeProto, weight: str, rank: int) -> int | None:
    if reader.op_type == "Gather" and rank == 2:
        return 0
    if reader.op_type == "Transpose" and len(following := draft.readers(reader.output[0])) == 1:
        axis = _axis_for(draft, following[0], reader.output[0], rank)
        return None if axis is None else int(attribute(reader, "perm", range(rank)[::-1])[axis])
    if reader.op_type == "MatMul" and reader.input[1] != weight:
        return 0 if rank == 2 else None
    return channel_axis(reader, rank) if operand(reader, 1) == weight else None

"""Reads QuantizeLinear and DequantizeLinear, with all their optional operands and attributes."""

from __future__ import annotations

import math
import re

import numpy as np
from onnx import NodeProto

from ...graph import dtypes
from ...graph.dtypes import Array
from .draft import DYNAMIC, QUANTIZE, MixDraft, attribute, operand

INT8, UINT8 = dtypes.BY_NAME["int8"], dtypes.BY_NAME["uint8"]
CASTS = ("Cast", "CastLike")
MOVING = frozenset(
    """Compress DepthToSpace Expand Flatten Gather GatherElements GatherND Identity MaxPool ReduceMax ReduceMin Reshape
    Resize ReverseSequence Slice SpaceToDepth Split Squeeze Tile TopK Transpose Unsqueeze""".split()  # noqa: SIM905
)
"""They move or select the elements of their first input, so they do to floats what they do to integers."""


def bits_of(dtype: int | None) -> int:
    """0 for a type that holds no quantized numbers."""
    found = re.fullmatch(r"u?int(2|4|8|16|32)|float(\d)e\dm[1-9]\w*", dtypes.name(dtype)) if dtype else None
    return int(found[1] or found[2]) if found else 0


def type_of(draft: MixDraft, name: str) -> int | None:
    """Of a value that holds quantized numbers."""
    node = draft.producer(name)
    while name not in draft.constants and node is not None and node.op_type in MOVING:
        name, node = node.input[0], draft.producer(node.input[0])
    if name in draft.constants:
        return int(draft.constants[name].data_type)
    if node is not None and node.op_type in (QUANTIZE, DYNAMIC):
        return stored_type(draft, node)
    if node is not None and node.op_type == "CastLike":
        return type_of(draft, node.input[1])
    return attribute(node, "to") if node is not None and node.op_type == "Cast" else draft.types.get(name)


def stored_type(draft: MixDraft, node: NodeProto) -> int | None:
    """The type that a quantizer gives, or that a DequantizeLinear reads."""
    if operand(node, 2) and (found := type_of(draft, node.input[2])):
        return found
    if node.op_type in (QUANTIZE, DYNAMIC):
        return attribute(node, "output_dtype") or (draft.types.get(node.output[0]) if operand(node, 2) else UINT8)
    return type_of(draft, node.input[0])


def has_8_bits(draft: MixDraft, node: NodeProto | None) -> bool:
    """For a quantizing node, or None where it is gone."""
    return node is not None and stored_type(draft, node) in (INT8, UINT8, None)


def real_type(draft: MixDraft, node: NodeProto) -> int:
    """The type that a quantizer reads, or that a DequantizeLinear gives."""
    if node.op_type == DYNAMIC:
        return dtypes.FLOAT
    stated = draft.types.get(node.input[0]) if node.op_type == QUANTIZE else attribute(node, "output_dtype")
    scale = draft.constants.get(node.input[1])
    return int(stated or (scale.data_type if scale else draft.types.get(node.input[1], dtypes.FLOAT)))


def steps_of(node: NodeProto) -> tuple[str, str]:
    """The names of its scale and its zero point, which may be empty."""
    if node.op_type == DYNAMIC:
        return node.output[1], node.output[2]
    return node.input[1], operand(node, 2)


def is_stored(draft: MixDraft, node: NodeProto) -> bool:
    return all(name in draft.constants for name in steps_of(node) if name)


def has_one_scale(draft: MixDraft, node: NodeProto) -> bool:
    if node.op_type == DYNAMIC or draft.producer(node.input[1], DYNAMIC):
        return True
    return node.input[1] in draft.constants and math.prod(draft.constants[node.input[1]].dims) == 1


def stored_steps(draft: MixDraft, node: NodeProto) -> tuple[Array, Array]:
    """Its scale and its zero point, as float32."""
    scale, zero = steps_of(node)
    scales = draft.array(scale).astype(np.float32)
    return scales, draft.array(zero).astype(np.float32) if zero else np.zeros_like(scales)


def have_same_steps(draft: MixDraft, one: NodeProto, other: NodeProto) -> bool:
    """Whether an integer stands for the same number in both."""
    layouts = {(attribute(node, "axis", 1), attribute(node, "block_size", 0)) for node in (one, other)}
    return (len(layouts) == 1 or has_one_scale(draft, one)) and have_equal_steps(draft, one, other)


def have_equal_steps(draft: MixDraft, one: NodeProto, other: NodeProto) -> bool:
    """Along whichever axes."""
    if steps_of(one) == steps_of(other):
        return True
    if not is_stored(draft, one) or not is_stored(draft, other):
        return False
    pairs = zip(stored_steps(draft, one), stored_steps(draft, other))
    return all(np.array_equal(ours.ravel(), theirs.ravel()) for ours, theirs in pairs)


def spread(node: NodeProto, steps: Array, shape: tuple[int, ...]) -> Array:
    """Its scales or zero points, so that they broadcast over integers of this shape."""
    if steps.size == 1:
        return steps.reshape(())
    axis, block = attribute(node, "axis", 1) % len(shape), attribute(node, "block_size", 0)
    if block:
        return np.asarray(np.take(steps, np.arange(shape[axis]) // block, axis))
    return steps.reshape(-1, *[1] * (len(shape) - 1 - axis))


def dequantized(draft: MixDraft, node: NodeProto, values: Array) -> tuple[Array, float]:
    """What a DequantizeLinear makes of these numbers, and its largest step."""
    scale, zero = (spread(node, each, values.shape) for each in stored_steps(draft, node))
    real = (values.astype(np.float32) - zero) * scale
    step = float(np.abs(scale).max())
    if "int" not in values.dtype.name:
        # The steps of a small float type grow with the number.
        step = float(np.abs(real).max()) / 4
    return np.asarray(real, dtypes.to_numpy(real_type(draft, node))), step

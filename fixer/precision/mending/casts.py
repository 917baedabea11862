"""Weights that a Cast and a Mul dequantize.

onnxruntime computes those once, while it loads the model. A DequantizeLinear that it cannot fuse runs in every run.
"""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import NodeProto

from ...files.protos import copied
from ...graph import dtypes
from .draft import DEQUANTIZE, MixDraft, attribute
from .kernels import Kernel
from .quantizers import bits_of, has_one_scale, is_stored, real_type, spread, stored_steps, stored_type


def fold(draft: MixDraft, end: NodeProto) -> bool:
    """Writes a DequantizeLinear of a weight, or of rows of a table, in this form. False where it has none."""
    stored = draft.constants.get(end.input[0])
    if not is_stored(draft, end) or stored_type(draft, end) not in dtypes.INTEGERS or attribute(end, "block_size"):
        return False
    if stored is None and not has_one_scale(draft, end) and attribute(end, "axis") != -1:
        return False
    shape = (0,) if stored is None else tuple(stored.dims)
    scale, zero = (spread(end, each, shape) for each in stored_steps(draft, end))
    result, real = end.output[0], real_type(draft, end)
    if real != dtypes.FLOAT:
        return False
    levels = draft.add("Cast", end.input[:1], draft.fresh(f"{result}/levels"), to=real)
    if zero.any():
        zero = zero if np.ptp(zero) else np.asarray(zero.flat[0])
        levels = draft.add("Sub", [levels, draft.constant(f"{result}/zero", zero)], draft.fresh(f"{result}/centred"))
    draft.add("Mul", [levels, draft.constant(f"{result}/scale", scale)], result, name=end.name)
    return True


def expand(draft: MixDraft, cast: NodeProto) -> Kernel | None:
    stored = draft.constants.get(cast.input[0]) if cast.op_type == "Cast" else None
    if stored is None or stored.data_type not in dtypes.INTEGERS or bits_of(stored.data_type) not in (8, 16):
        return None
    shift = draft.only_reader(cast.output[0], "Sub")
    levels = (shift or cast).output[0]
    scaling = draft.only_reader(levels, "Mul")
    if scaling is None or attribute(cast, "to") not in dtypes.FLOATS or (shift and shift.input[0] != cast.output[0]):
        return None
    names = [scaling.input[scaling.input[0] == levels], *(shift.input[1:] if shift else ())]
    if not all(name in draft.constants and len(draft.constants[name].dims) <= len(stored.dims) for name in names):
        return None
    scale, zero = draft.array(names[0]), draft.array(names[1]) if shift else np.zeros(())
    shape = np.broadcast_shapes(scale.shape, zero.shape, (1,) * len(stored.dims))
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) > 1 or any(shape[axis] != stored.dims[axis] for axis in axes):
        return None
    whole = zero.astype(np.int64).astype(dtypes.to_numpy(stored.data_type))
    if (whole != zero).any() or scale.dtype != np.float32:
        return None
    flat = (math.prod(shape),) if axes else ()
    steps = [
        draft.constant(stored.name, np.array(np.broadcast_to(each, shape)).reshape(flat)) for each in (scale, whole)
    ]
    domain = draft.domain_for(bits_of(stored.data_type), per_channel=bool(axes))
    end = onnx.helper.make_node(
        DEQUANTIZE, [cast.input[0], *steps], scaling.output, scaling.name, axis=next(iter(axes), None), domain=domain
    )
    return _Folded([cast, *filter(None, [shift]), scaling], [draft.put(end)])


class _Folded(Kernel):
    def contract(self, draft: MixDraft) -> None:
        if self.has_its_steps(draft):
            for node in self.nodes:
                draft.put(copied(node))
        elif end := draft.producer(self.nodes[-1].output[0], DEQUANTIZE):
            fold(draft, end)

"""Operators that join or bound quantized integers of one scale, such as a Concat, a Pad or a Clip."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto

from ...files.protos import copied
from ...graph import dtypes
from . import flows
from .draft import DEQUANTIZE, MixDraft, attribute, operand
from .kernels import Kernel, set_inputs
from .quantizers import has_one_scale, have_same_steps, is_stored, real_type, stored_steps, stored_type, type_of


def _places(node: NodeProto) -> Sequence[int]:
    """Of the inputs that have the type of its result."""
    if node.op_type in ("Clip", "Concat", "Max", "Min", "Relu"):
        return [place for place, name in enumerate(node.input) if name]
    if attribute(node, "reduction", "none") in ("add", "mul"):
        return ()
    return {"Pad": (0, 2), "ScatterElements": (0, 2), "ScatterND": (0, 2), "Where": (1, 2)}.get(node.op_type, ())


def expand(draft: MixDraft, node: NodeProto) -> Kernel | None:
    names = {place: operand(node, place) for place in _places(node)}
    sources = [flows.origin(draft, name) for name in names.values() if name and name not in draft.constants]
    first = next(iter(sources), None)
    if first is None or not is_stored(draft, first) or not has_one_scale(draft, first):
        return None
    if not all(source is not None and have_same_steps(draft, first, source) for source in sources):
        return None
    if any(type_of(draft, name) != stored_type(draft, first) for name in names.values() if name):
        return None
    scale, zero = (each.item() for each in stored_steps(draft, first))
    if scale <= 0 or (node.op_type == "Relu" and zero):
        return None
    plain, stand_ins = copied(node), []
    for place, name in names.items():
        if name and name not in draft.constants:
            real = draft.fresh(f"{name}/real")
            stand_ins.append(onnx.helper.make_node(DEQUANTIZE, [name, *first.input[1:]], [real], domain=first.domain))
        else:
            levels = draft.array(name).astype(np.float32) if name else np.float32(0)
            array = np.asarray((levels - zero) * scale, dtypes.to_numpy(real_type(draft, first)))
            real = draft.constant(f"{name or node.output[0]}/bound", array)
        set_inputs(plain, place, [real])
    plain.output[0] = draft.fresh(f"{node.output[0]}/real")
    stand_ins.append(copied(first))
    stand_ins[-1].input[0], stand_ins[-1].output[0], stand_ins[-1].name = plain.output[0], node.output[0], ""
    for each in (plain, *stand_ins):
        draft.put(each)
    return _Join([node], stand_ins)


class _Join(Kernel):
    def contract(self, draft: MixDraft) -> None:
        if self.has_its_steps(draft):
            draft.put(copied(self.nodes[0]))

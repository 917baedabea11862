"""Nodes that compute in float16."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, TensorProto

from ...files.protos import copied
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.view import Model
from .draft import MixDraft, attribute
from .originals import Originals
from .sites import Cure, Site

# These are told their type, or keep it in integers.
_PASSED_OVER = (
    "Cast",
    "CastLike",
    "Constant",
    "ConstantOfShape",
    "Shape",
    "Size",
    "QuantizeLinear",
    "DequantizeLinear",
)
_ROUNDING = 2.0**-10


def find(draft: MixDraft, originals: Originals, model: Model) -> Iterator[Site]:
    values = (value for value in model.main.definitions() if value.fact.kind == "tensor")
    halves = {value.name for value in values if value.fact.dtype == dtypes.FLOAT16}
    wide: dict[str, TensorProto] = {}
    for node in model.main:
        proto = draft.producer(node.outputs[0].name, node.op) if node.outputs else None
        is_plain = not node.bodies and not node.function and all(v.fact.kind == "tensor" for v in node.outputs if v)
        if proto is not None and is_plain and node.op not in _PASSED_OVER and not halves.isdisjoint(proto.input):
            yield _Half(draft, proto, originals, halves, wide)


class _Half(Site):
    cures = (Cure.IN_FLOAT,)
    subject = "it computes in float16"

    def __init__(
        self, draft: MixDraft, node: NodeProto, originals: Originals, halves: set[str], wide: dict[str, TensorProto]
    ) -> None:
        """`wide` holds the constants in float32, for all nodes."""
        self._result, self._originals, self._halves, self._wide = node.output[0], originals, halves, wide
        stored = (draft.constants[name] for name in node.input if name in halves and name in draft.constants)
        self._size = sum(math.prod(tensor.dims) for tensor in stored)
        self.is_weight = self._size > 1
        self.stands_for(node)

    def added_bytes(self, cure: Cure) -> int:
        return 2 * self._size

    def action(self, cure: Cure) -> str:
        return "compute it in float32" + ", with the reference's constants" * bool(self._size)

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        """Sites come in the order of the graph, so a node looks past the Cast behind an earlier one."""
        old = draft.producer(self._result)
        assert old is not None
        node = copied(old)
        node.input[:] = [self._widened(draft, name) if self._is_half(draft, name) else name for name in old.input]
        node.output[:] = [draft.fresh(f"{name}/float32") if name in self._halves else name for name in old.output]
        draft.put(node)
        for half, full in zip(old.output, node.output):
            if half != full:
                draft.add("Cast", [full], half, to=dtypes.FLOAT16)
                for reader in draft.readers(half):
                    if reader.op_type == "Cast" and attribute(reader, "to") == dtypes.FLOAT:
                        draft.bypass(reader.output[0], full)

    def _is_half(self, draft: MixDraft, name: str) -> bool:
        return name in self._halves or (name in draft.constants and draft.constants[name].data_type == dtypes.FLOAT16)

    def _widened(self, draft: MixDraft, name: str) -> str:
        full, cast = f"{name}/float32", draft.producer(name, "Cast")
        if full in draft.constants or draft.producer(full):
            return full
        if name in draft.constants:
            if name not in self._wide:
                self._wide[name] = self._originals.kept(self._original(draft, name).astype(np.float32))
            return draft.constant(full, self._wide[name])
        source = name if cast is None else cast.input[0]
        return draft.add("Cast", [source], draft.fresh(full), to=dtypes.FLOAT)

    def _original(self, draft: MixDraft, name: str) -> Array:
        """A converter keeps the names, and may clamp the numbers."""
        half, namesake = draft.array(name), self._originals.constant(self._originals.twin(name))
        if namesake is not None and namesake.shape == half.shape:
            return namesake
        found = half.size > 1 and self._originals.weight(name, half, float(np.abs(half).max()) * _ROUNDING)
        return self._originals.read(found) if found else half

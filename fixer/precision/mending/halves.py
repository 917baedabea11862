"""Nodes that compute in float16."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx

from ...files.protos import copied
from ...graph import dtypes
from ...graph.build import build
from ...graph.commit import commit
from ...graph.dtypes import Array
from ...graph.edit import Edit
from ...graph.view import Model, Node, Value
from ...retyping import places
from ...retyping.retyper import Retyper
from .originals import Originals
from .scopes import is_quantized
from .sites import Cure, Site

_ROUNDING = 2.0**-10


class HalfNode(Site):
    cures = (Cure.IN_FLOAT,)
    subject = "it computes in float16"

    def __init__(self, node: Node, operands: Sequence[Value]) -> None:
        self.node, self.operator, self.result = node.label, node.op, next(filter(None, node.outputs)).name
        self.constants = {value.name: value for value in operands if value.stored_tensor is not None}
        self._size = sum(value.fact.size or 0 for value in self.constants.values())
        self.is_weight = self._size > 1

    def added_bytes(self, cure: Cure) -> int:
        return 2 * self._size

    def action(self, cure: Cure) -> str:
        return "compute it in float32" + (", with the reference's constants" if self._size else "")


class Halves:
    def __init__(self, model: Model, originals: Originals) -> None:
        self._model, self._originals = model, originals
        self._wide: dict[str, onnx.TensorProto] = {}

    def sites(self, taken: Collection[str]) -> Iterator[HalfNode]:
        """The nodes that give `taken` belong to an integer kernel."""
        for node in self._model.main:
            if is_quantized(node.op) or any(value.name in taken for value in node.outputs if value):
                continue
            operands = [node.inputs[index] for index in places.operands(node, dtypes.FLOAT16, dtypes.FLOAT)]
            if operands and any(node.outputs) and not node.bodies:
                yield HalfNode(node, operands)

    def in_float32(self, skeleton: onnx.ModelProto, sites: Sequence[HalfNode]) -> onnx.ModelProto:
        """A search writes a hundred mixes, so the facts are taken over, and not inferred again."""
        model = build(copied(skeleton), self._model.fill)
        facts = {value.name: value.fact for value in self._model.main.definitions()}
        values = {value.name: value for value in model.main.definitions()}
        for name, value in values.items():
            value.fact = facts[name]
        wide = {values[name]: self._in_float32(half) for site in sites for name, half in site.constants.items()}
        edit = Edit(model, Cure.IN_FLOAT.rule, None, lambda _: None)
        nodes = {node for site in sites for node in values[site.result].inputs}
        # What was cast down for one of them is read as it was.
        casts = {made for node in nodes for value in node.inputs for made in value.inputs if made.is_op("Cast")}
        Retyper(edit, dtypes.FLOAT, wide).nodes(nodes | casts, dtypes.FLOAT16)
        edit.finish()
        return commit(model)

    def _in_float32(self, half: Value) -> onnx.TensorProto:
        if half.name not in self._wide:
            self._wide[half.name] = self._originals.kept(self._original(half).astype(np.float32))
        return self._wide[half.name]

    def _original(self, value: Value) -> Array:
        """A converter keeps the names, and may clamp the numbers."""
        assert value.stored_tensor is not None
        half = np.asarray(self._model.read_array(value.stored_tensor))
        namesake = self._originals.namesake(value.name)
        if namesake is not None and namesake.shape == half.shape:
            return namesake
        found = half.size > 1 and self._originals.weight(value.name, half, float(np.abs(half).max()) * _ROUNDING)
        return self._originals.read(found) if found else half

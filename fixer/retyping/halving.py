"""The retyper for a whole model that goes from float32 to a half type."""

from __future__ import annotations

import onnx

from ..graph.edit import SMALL_WEIGHT, Edit
from ..graph.view import Node, Value
from .retyper import Retyper
from .weights import Weights


class Halver(Retyper):
    """A weight keeps its name, and is never stored in two types."""

    def __init__(self, edit: Edit, half: int, weights: Weights, *, converts_listed_weights: bool) -> None:
        """`converts_listed_weights` is for those that the model lists among its inputs."""
        super().__init__(edit, half)
        self._weights, self._converts_listed_weights = weights, converts_listed_weights

    def _twin(self, value: Value, reader: Node) -> Value:
        """A Cast in the body of a loop would be repeated at each turn."""
        holder = value.scope.holder(reader)
        return super()._twin(value, reader if holder is None else holder)

    def _converted(self, value: Value) -> Value:
        tensor = value.weight if value.is_input else value.stored_tensor
        if not isinstance(tensor, onnx.TensorProto):
            return super()._converted(value)
        if self._all_take(value, or_any_type=False) and (self._converts_listed_weights or not value.is_input):
            self._edit.store(value, self._weights.converted(tensor))
            self._redeclare(value)
            for port in (port for port in value.scope.inputs if port.value is value) if value.is_input else ():
                self._declare(port)
            return value
        is_small = (value.fact.size or 0) <= SMALL_WEIGHT and not value.is_overridable
        return super()._converted(value) if is_small else self._cast(value)

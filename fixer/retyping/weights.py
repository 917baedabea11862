"""Converts large weights piece by piece, from file to file, so that memory does not follow their size."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx

from ..files.protos import copied, hold_inside
from ..files.stored import StoredModel
from ..files.wire import PARK_FROM, GrowingFile, Halved, Span
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.view import Value
from . import constants


class Weights:
    """The float32 tensors of one stored model, on their way to a half type."""

    def __init__(self, stored: StoredModel, half: int, *, is_written_once: bool) -> None:
        """Where the model is also written for each of its runs, the converted weights wait in a file."""
        self._stored, self._half = stored, half
        self._file = None if is_written_once else GrowingFile()
        self._converted: dict[bytes, onnx.TensorProto] = {}

    def _is_large(self, tensor: onnx.TensorProto) -> bool:
        return self._stored.is_elsewhere(tensor) and 2 * math.prod(tensor.dims) >= PARK_FROM

    def _pieces(self, tensor: onnx.TensorProto) -> Iterator[Array]:
        return (np.frombuffer(chunk, "<f4") for chunk in self._stored.span_of(tensor).chunks())

    def telling_elements(self, value: Value) -> Array | None:
        """All of a constant that is quickly read. Of a larger one, the lowest and the highest."""
        tensor = value.stored_tensor or value.weight
        if not isinstance(tensor, onnx.TensorProto):
            return None
        if not self._is_large(tensor):
            return value.scope.model.read_array(tensor)
        ends = np.array([_finite_ends(piece) for piece in self._pieces(tensor)])
        return np.array([ends[:, 0].min(), ends[:, 1].max()])

    def converted(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        if not self._is_large(tensor):
            array = onnx.numpy_helper.to_array(self._stored.filled(tensor))
            return onnx.numpy_helper.from_array(constants.converted(array, self._half))
        # A search converts the model more than once.
        key = tensor.SerializeToString()
        if key not in self._converted:
            wide = self._stored.span_of(tensor)
            span = Span(Halved(wide, self._halve), 0, len(wide) // 2)
            token = self._stored.parking.park(self._file.extend(span.chunks()) if self._file else span)
            self._converted[key] = onnx.TensorProto(dims=tensor.dims, data_type=self._half, raw_data=token)
        return copied(self._converted[key])

    def _halve(self, data: bytes) -> bytes:
        return dtypes.converted(np.frombuffer(data, "<f4"), self._half).tobytes()

    def detached(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """The same without a reference to its data file, which holds all the old weights."""
        own = copied(tensor)
        hold_inside(own, self._stored.parking.park(self._stored.span_of(tensor)))
        return own if self._is_large(tensor) else self._stored.filled(tensor)


def _finite_ends(piece: Array) -> tuple[float, float]:
    low, high = piece.min(), piece.max()
    if not np.isfinite([low, high]).all():
        finite = piece[np.isfinite(piece)]
        low, high = finite.min(initial=0), finite.max(initial=0)
    return float(low), float(high)

"""What the reference model knows: the float weights, and the values that an activation takes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from ...files.wire import PARK_FROM, GrowingFile
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.view import Value
from ...judge.inputs.given import sizes_of
from ...running.executor import Executor, in_parts
from ...running.samples import Sample
from ..reference import Reference

_SUFFIX = re.compile(r"(_quantized|_Q\d|_DQ_Q\d|_QuantizeLinear_(In|Out)put|_DequantizeLinear_Output|/real)+$")
_COMPARED_ELEMENTS = 4096
_KEPT_ELEMENTS = 256


class Originals:
    def __init__(self, executor: Executor, reference: Reference) -> None:
        self._executor, self._reference = executor, reference
        floats = (value for value in reference.model.model.main.definitions() if value.fact.dtype in dtypes.FLOATS)
        self._values = {value.name: value for value in floats}
        self._file = GrowingFile()

    def twin(self, *names: str) -> Value | None:
        """The quantizer names its values after those of the float model."""
        return next(filter(None, (self._values.get(_SUFFIX.sub("", name)) for name in names)), None)

    def constant(self, value: Value | None) -> Array | None:
        tensor = value and value.stored_tensor
        return None if tensor is None else self._reference.model.executor.array(tensor)

    def weight(self, name: str, rounded: Array, step: float) -> tuple[Value, bool] | None:
        """The weight that is within a step of `rounded`, and whether it is transposed there.

        Its namesake is also taken where only the scale is off.
        """
        namesake = self.twin(name)
        alike = (value for value in self._values.values() if value.fact.size == rounded.size and value is not namesake)
        places = np.linspace(0, rounded.size - 1, min(rounded.size, _COMPARED_ELEMENTS)).astype(int)
        ours = rounded.flat[places].astype(float)
        for value in (namesake, *alike):
            array = self.constant(value)
            for is_transposed, oriented in enumerate(() if array is None else (array, array.T)):
                if value is not None and oriented.shape == rounded.shape:
                    theirs = oriented.flat[places].astype(float)
                    is_near = np.quantile(np.abs(theirs - ours), 0.98) <= step
                    is_parallel = theirs @ ours > 0.98 * np.linalg.norm(theirs) * np.linalg.norm(ours)
                    if (is_near or is_parallel) if value is namesake else (is_near and is_parallel):
                        return value, bool(is_transposed)
        return None

    def read(self, weight: tuple[Value, bool]) -> Array:
        array = self.constant(weight[0])
        assert array is not None
        return np.ascontiguousarray(array.T) if weight[1] else array

    def kept(self, array: Array) -> TensorProto:
        """A large tensor waits in a file, like the model's own weights."""
        if array.nbytes < PARK_FROM:
            return onnx.numpy_helper.from_array(array)
        token = self._executor.stored.parking.park(self._file.append(array.tobytes()))
        return TensorProto(
            dims=array.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype), raw_data=token
        )

    def observed(self, values: Sequence[Value], samples: Sequence[Sample]) -> dict[Value, list[Observed]]:
        model, found = self._reference.model, dict[Value, list[Observed]]()
        for sample in samples:
            feeds = self._reference.feeds(sample.feeds)
            inner = [value.name for value in dict.fromkeys(values) if value.producer]
            for name, array in feeds.items():
                if self._values.get(name) in values:
                    found.setdefault(self._values[name], []).append(Observed.of(array))
            for names in in_parts(model.region, inner, sizes_of(model.outcome, feeds)):
                model.executor.progress(f"measuring the ranges of {names[0]!r} and the values after it")
                for name, array in (model.executor.inner_values(model.region, names, feeds) or {}).items():
                    found.setdefault(self._values[name], []).append(Observed.of(array))
        return found


@dataclass(frozen=True)
class Observed:
    """A few of a tensor's elements, each with the number that it stands for. The extremes are all there."""

    elements: Array
    counts: Array

    @classmethod
    def of(cls, array: Array) -> Observed:
        flat = np.sort(array[np.isfinite(array)], axis=None).astype(np.float64)
        if flat.size <= 3 * _KEPT_ELEMENTS:
            return cls(flat, np.ones(flat.size))
        middle = flat[_KEPT_ELEMENTS:-_KEPT_ELEMENTS]
        stride = math.ceil(middle.size / _KEPT_ELEMENTS)
        parts = flat[:_KEPT_ELEMENTS], middle[stride // 2 :: stride], flat[-_KEPT_ELEMENTS:]
        return cls(np.concatenate(parts), np.repeat([1.0, stride, 1.0], [part.size for part in parts]))

"""What the reference model knows: the float weights, and the values that an activation takes."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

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
from . import computed
from .draft import MixDraft
from .scopes import in_one_namespace

_SUFFIX = re.compile(r"(_quantized|_Q\d|_DQ_Q\d|_QuantizeLinear_(In|Out)put|_DequantizeLinear_Output|/real)+$")
_T = TypeVar("_T")
_COMPARED_ELEMENTS = 4096
_KEPT_ELEMENTS = 256
_PARALLEL, _ALIKE = 0.98, 0.9
_WEIGHTED = ("Conv", "ConvTranspose", "Einsum", "Gather", "Gemm", "MatMul")


def _excerpt(array: Array) -> Array:
    places = np.linspace(0, array.size - 1, min(array.size, _COMPARED_ELEMENTS)).astype(int)
    return np.asarray(array.flat[places], float)


class Layout(enum.Enum):
    """How the reference's weight is turned into the model's."""

    SAME = enum.auto()
    TRANSPOSED = enum.auto()
    RESHAPED = enum.auto()


@dataclass(frozen=True)
class Original:
    name: str
    layout: Layout
    shape: tuple[int, ...]
    """In the model."""


class Originals:
    def __init__(self, executor: Executor, reference: Reference) -> None:
        self._executor, self._reference = executor, reference
        floats = (value for value in reference.model.model.main.definitions() if value.fact.dtype in dtypes.FLOATS)
        self._values = {value.name: value for value in floats}
        whole = in_one_namespace(reference.model.result.skeleton, inline=True)
        self._draft = MixDraft(whole, reference.model.executor.array)
        self._stored = {
            name: tuple(tensor.dims)
            for name, tensor in self._draft.constants.items()
            if tensor.data_type in dtypes.FLOATS
        }
        self._excerpts: dict[Original, Array] = {}
        self._file = GrowingFile()

    def twin(self, *names: str) -> Value | None:
        """The quantizer names its values after those of the float model."""
        return next(filter(None, (self._values.get(_SUFFIX.sub("", name)) for name in names)), None)

    def namesake(self, name: str) -> Array | None:
        name = _SUFFIX.sub("", name)
        return self._draft.array(name) if name in self._stored else None

    @cached_property
    def _computed(self) -> dict[str, Array]:
        """The weights that nodes of the reference make of its constants."""
        draft = self._draft
        names = [name for name in computed.names(draft) if any(n.op_type in _WEIGHTED for n in draft.readers(name))]
        arrays = computed.evaluated(self._reference.model.executor, draft, names)
        return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}

    def weight(self, name: str, rounded: Array, step: float) -> Original | None:
        """The weight that is within a step of `rounded`. Its namesake is also taken where only the scale is off."""
        namesake, ours = _SUFFIX.sub("", name), _excerpt(rounded)
        for original in self._of_shape(rounded.shape, namesake):
            if original not in self._excerpts:
                self._excerpts[original] = _excerpt(self._oriented(original))
            theirs = self._excerpts[original]
            if not np.isfinite(ours).all() or not np.isfinite(theirs).all():
                continue
            is_near = np.quantile(np.abs(theirs - ours), 0.98) <= step
            cosine = theirs @ ours / max(np.linalg.norm(theirs) * np.linalg.norm(ours), np.finfo(float).tiny)
            if original.name == namesake and (is_near or cosine > _PARALLEL):
                return original
            if is_near and cosine > _ALIKE:
                return original
        return None

    def _of_shape(self, shape: tuple[int, ...], first: str) -> Iterator[Original]:
        def among(shapes: Mapping[str, tuple[int, ...]]) -> Iterator[Original]:
            for name in sorted(shapes, key=lambda name: name != first):
                if shapes[name] == shape:
                    yield Original(name, Layout.SAME, shape)
                if len(shape) > 1 and shapes[name][::-1] == shape:
                    yield Original(name, Layout.TRANSPOSED, shape)
                if shapes[name] != shape and math.prod(shapes[name]) == math.prod(shape):
                    yield Original(name, Layout.RESHAPED, shape)

        yield from among(self._stored)
        yield from among({name: array.shape for name, array in self._computed.items()})

    def _oriented(self, original: Original) -> Array:
        name = original.name
        array = self._draft.array(name) if name in self._stored else self._computed[name]
        return array.T if original.layout is Layout.TRANSPOSED else array.reshape(original.shape)

    def read(self, original: Original) -> Array:
        return np.asarray(self._oriented(original), order="C")

    def kept(self, array: Array) -> TensorProto:
        """A large tensor waits in a file, like the model's own weights."""
        if array.nbytes < PARK_FROM:
            return onnx.numpy_helper.from_array(array)
        token = self._executor.stored.parking.park(self._file.extend([array.tobytes()]))
        return TensorProto(
            dims=array.shape, data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype), raw_data=token
        )

    def observed(
        self, values: Sequence[Value], samples: Sequence[Sample], summary: Callable[[Array], _T]
    ) -> dict[Value, list[_T]]:
        """For each value, a summary of it on each sample."""
        model, found = self._reference.model, dict[Value, list[_T]]()
        for sample in samples:
            feeds = self._reference.feeds(sample.feeds)
            inner = [value.name for value in dict.fromkeys(values) if value.producer]
            for name, array in feeds.items():
                if self._values.get(name) in values:
                    found.setdefault(self._values[name], []).append(summary(array))
            for names in in_parts(model.region, inner, sizes_of(model.outcome, feeds)):
                model.executor.progress(f"measuring the ranges of {names[0]!r} and the values after it")
                for name, array in (model.executor.inner_values(model.region, names, feeds) or {}).items():
                    found.setdefault(self._values[name], []).append(summary(array))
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

"""What is known about a value."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import onnx

from ..sizes.algebra import Dim, text
from . import dtypes
from .dtypes import Array

Shape = tuple[Dim, ...]
Kind = Literal["tensor", "sparse_tensor", "sequence", "optional", "map", "opaque", "unknown"]

# Marks say where a value comes from. Each passes from a node's inputs to its outputs.
FED = 1
"""Depends on an input of the model."""
FAULTY = 2
"""Lies behind a fault that is not mended."""
RANDOM = 4
"""Lies behind a random operator."""
ASSUMED = 8
"""Lies behind an operator that cannot be inferred, so rests on what the model declares."""
OVERRIDABLE = 16
"""Its `value` comes from an initializer that a caller may replace."""


class Range(NamedTuple):
    """The lowest and the highest element of an integer value. A size has no highest."""

    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


@dataclass(frozen=True, slots=True, eq=False)
class Fact:
    """A type and a shape. A `dtype` of 0 and a `shape` of None are unknown.

    `value` holds the elements of a small tensor; in an object array they are dimensions, or None for unknown.
    `element` describes the contents of a sequence, an optional or a map, whose key type is `dtype`.
    `items` describes each element of a sequence of known length.
    """

    dtype: int = 0
    shape: Shape | None = None
    value: Array | None = None
    marks: int = 0
    kind: Kind = "tensor"
    element: Fact | None = None
    items: tuple[Fact, ...] | None = None
    range: Range | None = None
    """For integers whose elements are not known, where it is less than that of their type."""

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return self.shape if self.shape is not None and all(isinstance(dim, int) for dim in self.shape) else None

    @property
    def size(self) -> int | None:
        shape = self.static_shape
        return None if shape is None else math.prod(shape)

    @property
    def numbers(self) -> Array | None:
        """The elements, where all are known numbers."""
        return self.value if self.value is not None and self.value.dtype != object else None

    def with_shape(self, shape: Iterable[Dim] | None) -> Fact:
        return Fact(self.dtype, None if shape is None else tuple(shape), None, self.marks)

    def with_dtype(self, dtype: int) -> Fact:
        return Fact(dtype, self.shape, None, self.marks)

    def with_marks(self, marks: int) -> Fact:
        return Fact(self.dtype, self.shape, self.value, marks, self.kind, self.element, self.items)

    def without_value(self) -> Fact:
        return dataclasses.replace(self, value=None, items=None, range=None, marks=self.marks & ~OVERRIDABLE)

    @property
    def type_name(self) -> str | None:
        """The type as operator schemas spell it, where it is known in full."""
        if self.kind in ("tensor", "sparse_tensor"):
            return f"{self.kind}({dtypes.name(self.dtype)})" if self.dtype else None
        inner = self.element.type_name if self.element else None
        if inner is None:
            return None
        if self.kind == "map":
            return f"map({dtypes.name(self.dtype)},{inner})"
        return f"{'seq' if self.kind == 'sequence' else self.kind}({inner})"

    def __str__(self) -> str:
        if self.kind == "map":
            return f"map({dtypes.name(self.dtype)}, {self.element})"
        if self.element is not None:
            return f"{self.kind}({self.element})"
        return dtypes.name(self.dtype) + ("" if self.shape is None else shape_text(self.shape))


UNKNOWN = Fact(kind="unknown")


def shape_text(shape: Iterable[Dim | str]) -> str:
    return f"[{', '.join(map(text, shape))}]"


def of_array(array: Array) -> Fact:
    return Fact(dtypes.of_array(array), array.shape, array)


def from_type(proto: onnx.TypeProto, dim_of: Callable[[onnx.TensorShapeProto.Dimension], Dim]) -> Fact:
    """`dim_of` reads each dimension that is not a plain size."""
    which = proto.WhichOneof("value")
    if which in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, which)
        shape = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else dim_of(d) for d in tensor.shape.dim
        )
        kind: Kind = "tensor" if which == "tensor_type" else "sparse_tensor"
        dtype = tensor.elem_type if dtypes.is_known(tensor.elem_type) else 0
        return Fact(dtype, shape if tensor.HasField("shape") else None, kind=kind)
    if which == "sequence_type":
        return Fact(kind="sequence", element=from_type(proto.sequence_type.elem_type, dim_of))
    if which == "optional_type":
        return Fact(kind="optional", element=from_type(proto.optional_type.elem_type, dim_of))
    if which == "map_type":
        return Fact(proto.map_type.key_type, kind="map", element=from_type(proto.map_type.value_type, dim_of))
    return Fact(kind="opaque") if which else UNKNOWN


def to_type(fact: Fact, name_of: Callable[[Dim], str | None]) -> onnx.TypeProto:
    """`name_of` names each dimension that is not a plain size, or leaves it unnamed."""
    proto = onnx.TypeProto()
    if fact.kind in ("tensor", "sparse_tensor"):
        tensor = getattr(proto, f"{fact.kind}_type")
        tensor.elem_type = fact.dtype
        if fact.shape is not None:
            tensor.shape.SetInParent()
            for dim in fact.shape:
                if isinstance(dim, int):
                    tensor.shape.dim.add(dim_value=dim)
                else:
                    tensor.shape.dim.add(dim_param=name_of(dim))
    elif fact.kind == "map" and fact.element:
        proto.map_type.key_type = fact.dtype
        proto.map_type.value_type.CopyFrom(to_type(fact.element, name_of))
    elif fact.element:
        getattr(proto, f"{fact.kind}_type").elem_type.CopyFrom(to_type(fact.element, name_of))
    return proto


def declared_text(proto: onnx.TypeProto) -> str:
    """A declaration as the model wrote it."""
    return _declared_text(proto.SerializeToString())


@functools.lru_cache(maxsize=1 << 12)
def _declared_text(serialized: bytes) -> str:
    return str(from_type(onnx.TypeProto.FromString(serialized), lambda dim: dim.dim_value or dim.dim_param or "?"))

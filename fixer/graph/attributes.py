"""Attributes as Python values. Lists are tuples, so that an edit cannot go unnoticed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

_FIELDS: dict[int, str] = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}


@dataclass(frozen=True)
class Reference:
    """An attribute that takes its value from the call of the enclosing function."""

    name: str


def decode(proto: AttributeProto) -> Any:
    if proto.ref_attr_name:
        return Reference(proto.ref_attr_name)
    # The oldest exporters set no type.
    field = _FIELDS.get(proto.type) or next((f.name for f, _ in proto.ListFields() if f.name in _FIELDS.values()), None)
    if field is None:
        return None
    value = getattr(proto, field)
    if field == "s":
        return _text(value)
    if field == "strings":
        return tuple(map(_text, value))
    return tuple(value) if field.endswith("s") else value


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(name: str, value: Any, kind: int | None) -> AttributeProto:
    """`kind` is the type that the schema asks for, if it knows the attribute."""
    if isinstance(value, Reference):
        return AttributeProto(name=name, ref_attr_name=value.name, type=kind)  # type: ignore[arg-type]
    if isinstance(value, np.ndarray):
        value = onnx.numpy_helper.from_array(value)
    if isinstance(value, str):
        value, kind = value.encode(errors="surrogateescape"), AttributeProto.STRING
    elif kind is None and isinstance(value, tuple) and not value:
        kind = AttributeProto.INTS
    elif kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    return onnx.helper.make_attribute(name, value, attr_type=kind)

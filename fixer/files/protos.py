"""Walks over the parts of a ModelProto."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeVar

import onnx
from google.protobuf.message import Message
from onnx import TensorProto

_M = TypeVar("_M", bound=Message)
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}

Body = onnx.GraphProto | onnx.FunctionProto


def copied(message: _M) -> _M:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def bodies(model: onnx.ModelProto) -> Iterator[Body]:
    """Every graph and function, at any depth."""
    pending: list[Body] = [model.graph, *model.functions]
    pending += [graph for step in model.training_info for graph in (step.initialization, step.algorithm)]
    while pending:
        body = pending.pop()
        yield body
        for attribute in _attributes(body):
            if attribute.HasField("g"):
                pending.append(attribute.g)
            pending.extend(attribute.graphs)


def _attributes(body: Body) -> list[onnx.AttributeProto]:
    # Protobuf is slow to iterate, even over nothing.
    of_nodes = (attribute for node in body.node if node.attribute for attribute in node.attribute)
    return [*of_nodes, *getattr(body, "attribute_proto", ())]


def tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    for body in bodies(model):
        sparse: list[onnx.SparseTensorProto] = []
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        for attribute in _attributes(body):
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            sparse += attribute.sparse_tensors
            yield from attribute.tensors
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


def byte_size(tensor: TensorProto) -> int | None:
    """The bytes that the tensor's type and shape call for, or None where they don't say."""
    if tensor.data_type == TensorProto.STRING or tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    bits = _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type))
    bits = bits or 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return (math.prod(tensor.dims) * bits + 7) // 8


def point_outside(tensor: TensorProto, **entries: object) -> None:
    """Make the tensor's data external."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def hold_inside(tensor: TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data

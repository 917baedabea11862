"""Tells whether a model's names are text. ONNX's own classes hand out bytes where they are not."""

from __future__ import annotations

import functools

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message


def are_utf8(serialized: bytes) -> bool:
    try:
        _strict_model().FromString(serialized)
    except DecodeError:
        return False
    return True


@functools.cache
def _strict_model() -> type[Message]:
    """ModelProto as proto3, whose parser checks each string."""
    file = descriptor_pb2.FileDescriptorProto.FromString(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(onnx.ModelProto.DESCRIPTOR.full_name))

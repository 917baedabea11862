"""The size of a model's weights, from their types and shapes. No data is read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
from onnx import TensorProto

from .protos import bodies, byte_size, tensors


@dataclass(frozen=True)
class Weights:
    tensors: int = 0
    elements: int = 0
    bytes: int = 0


def by_type(model: onnx.ModelProto) -> dict[int, Weights]:
    """Initializers and constants, in subgraphs and functions too. The type with the most bytes comes first."""
    found: dict[int, Weights] = {}
    for tensor in (*tensors(model), *_listed(model)):
        size = sum(map(len, tensor.string_data)) + max(byte_size(tensor) or 0, 0)
        known = found.get(tensor.data_type, Weights())
        elements = max(math.prod(tensor.dims), 0)
        found[tensor.data_type] = Weights(known.tensors + 1, known.elements + elements, known.bytes + size)
    return dict(sorted(found.items(), key=lambda item: -item[1].bytes))


def _listed(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Constants, trees and linear models may hold their numbers as lists. These tensors have only their sizes."""
    nodes = (node for body in bodies(model) for node in body.node)
    for node in (node for node in nodes if node.op_type == "Constant" or node.domain == "ai.onnx.ml"):
        for attribute in node.attribute:
            for dtype, numbers in ((TensorProto.FLOAT, attribute.floats), (TensorProto.INT64, attribute.ints)):
                if numbers:
                    yield TensorProto(data_type=dtype, dims=[len(numbers)])

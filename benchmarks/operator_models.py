"""The operator test models of the onnx package, with their inputs and expected outputs."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx


@dataclass
class OperatorModel:
    name: str
    proto: onnx.ModelProto
    feeds: dict
    expected: list


@functools.cache
def operator_models():
    from onnx.backend.test.loader import load_model_tests

    # The package draws its inputs from numpy's global generator.
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    models = []
    for case in cases:
        inputs, outputs = ([_plain(item) for item in side] for side in case.data_sets[0])
        feeds = dict(zip((info.name for info in case.model.graph.input), inputs))
        models.append(OperatorModel(case.name, case.model, feeds, outputs))
    return models


def _plain(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def with_constant_operands(model):
    """A copy in which all tensors but the first are weights, as in a real model, and the inputs that remain."""
    proto, feeds = onnx.ModelProto(), dict(model.feeds)
    proto.CopyFrom(model.proto)
    proto.ir_version = max(proto.ir_version, 4)
    for info in list(proto.graph.input)[1:]:
        if info.type.HasField("tensor_type") and isinstance(feeds[info.name], np.ndarray):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(info.name), info.name))
            proto.graph.input.remove(info)
    return proto, feeds

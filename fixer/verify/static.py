"""The checks that need no run."""

from __future__ import annotations

import onnx

from ..files.protos import point_outside, tensors
from ..files.stored import StoredModel
from ..text import one_line


def checker_error(stored: StoredModel, proto: onnx.ModelProto | None) -> str | None:
    """The full ONNX check, on a copy whose large weights are stood in for. Loading has checked their sizes."""
    model = stored.skeleton(proto)
    if stored.data_files or stored.parking:
        for tensor in tensors(model):
            if tensor.data_location == onnx.TensorProto.EXTERNAL or stored.parking.span_of(tensor) is not None:
                # The checker takes "#" for data that is held in memory.
                point_outside(tensor, location="#")
    try:
        onnx.checker.check_model(model.SerializeToString(), full_check=True)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
        LookupError,
        RuntimeError,
    ) as error:
        return one_line(error)
    return None

"""Marks a model as converted, so that a second run leaves in float32 what the first one did."""

from __future__ import annotations

import math

import onnx

from ...graph import dtypes
from ...graph.view import Model
from ...retyping import places
from ...running.candidate import Candidate
from .flow import floats, is_weight

_KEY = "onnx-fixer.precision"


def stamp(model: Model, precision: str) -> None:
    entries = model.proto.metadata_props
    entry = next((each for each in entries if each.key == _KEY), None) or entries.add(key=_KEY)
    entry.value = _text(model, precision)


def is_converted(candidate: Candidate) -> bool:
    """To the precision that is asked for."""
    options, model = candidate.options, candidate.model
    if options.precision is None or not has_type(model, dtypes.BY_NAME[options.half_type]):
        return False
    return _is_stamped(model, options.precision) or _is_stamped(model, options.half_type)


def _is_stamped(model: Model, precision: str) -> bool:
    """Other tools keep the entry when they join the model to another or convert it back, which changes the weights."""
    entry = onnx.StringStringEntryProto(key=_KEY, value=_text(model, precision))
    return entry in model.proto.metadata_props


def has_type(model: Model, dtype: int) -> bool:
    return any(places.is_of(value, dtype) for node in model.nodes() for value in node.outputs)


def _text(model: Model, precision: str) -> str:
    values = dict.fromkeys(value for scope in model.main.nested() for value in floats(*scope.definitions()))
    tensors = (value.stored_tensor for value in values if is_weight(value) and (value.outputs or value.exports))
    left = sum(math.prod(tensor.dims) for tensor in tensors if tensor is not None)
    return f"{precision}, with {left} weights in float32"

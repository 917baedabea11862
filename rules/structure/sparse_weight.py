from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from fixer.plugin import Array, Context, Edit, Meaning, Model, ModelRule, Phase, Problem, Repair

_MOST_ELEMENTS = 1 << 27


class SparseWeight(ModelRule):
    """A standard operator reads a sparse initializer. onnxruntime makes it dense, and the ONNX check refuses it.

        before: y = Add(x, w: sparse_tensor(float))
        after:  y = Add(x, w: tensor(float))

    Safety: safe. The file grows by the zeros.
    """

    name = "sparse-weight"
    order = Phase.WIDENING
    cures = ("has unsupported type: sparse_tensor(float)",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.scopes():
            for value in scope.weights:
                if isinstance(value.weight, onnx.SparseTensorProto) and any(node.schema for node in value.readers):
                    dense = _dense(model, value.weight)
                    store = None if dense is None else partial(Edit.store, value=value, array=dense)
                    repair = Repair("store it dense", store, meaning=Meaning.WHOLE_MODEL) if store else None
                    message = f"{value.name!r} is sparse, and its readers take dense tensors"
                    advice = "check its size and its indices, and store it dense"
                    yield Problem(message, repair, advice, scope=scope, subject=value.name)


def _dense(model: Model, sparse: onnx.SparseTensorProto) -> Array | None:
    values, places, shape = model.read_array(sparse.values), model.read_array(sparse.indices), tuple(sparse.dims)
    if values is None or places is None or not 0 <= math.prod(shape) <= _MOST_ELEMENTS:
        return None
    try:
        dense = np.full(shape, "" if values.dtype == object else 0, values.dtype)
        dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = values
    except (ValueError, IndexError, TypeError):
        return None
    return dense

"""The ids of a vocabulary that random ones would hardly ever hit."""

from __future__ import annotations

import math

import numpy as np

from ...graph.dtypes import Array
from ...graph.view import Value
from ...inference.operators import Trait, has_trait

# Where the usual tokenizers have their special tokens: the first ids, and those from 100 on.
_SPECIAL = (*range(4), *range(100, 104), *range(4, 16))
_OUTLIERS = 4
_LARGEST_TABLE = 1 << 27


def special_ids(ids: Value) -> Array:
    """The rows of its embedding with the largest elements, and then the special tokens."""
    found: list[int] = []
    pending = [ids]
    for value in pending:
        for node in value.readers:
            table = node.inputs[0].stored_tensor if node.is_op("Gather") and not node.attr("axis") else None
            if table is not None and len(table.dims) == 2 and 0 < math.prod(table.dims) <= _LARGEST_TABLE:
                rows = value.scope.model.read_array(table)
                peaks = [] if rows is None else np.maximum(rows.max(1), -rows.min(1).astype(np.float32))
                found += np.argsort(peaks)[::-1][:_OUTLIERS].tolist()
            elif has_trait(node.op, Trait.MOVES_ELEMENTS) and node.inputs[0] is value:
                pending += node.outputs
    return np.array([*found, *_SPECIAL])

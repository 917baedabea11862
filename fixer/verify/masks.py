"""Finds the positions of an output that an input's mask leaves out, such as the padding of a sentence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.view import Value
from ..rewriter.mend import Outcome
from ..runtimes.runtime import Feeds
from ..sizes import algebra
from ..sizes.algebra import Dim
from .inputs import fed_values, is_mask

_ADDITIVE = -1e4


def left_out(outcome: Outcome, feeds: Feeds, output: Value, array: Any) -> Array | None:
    """True where nothing is asked of the output, in its rank. None if no mask has its rows and positions."""
    if not isinstance(array, np.ndarray) or output.fact.rank != array.ndim:
        return None
    for mask, is_padding in _masks(outcome, feeds):
        axis = _axis_of_positions(outcome, mask, is_padding.shape, output, array.shape)
        if axis is not None:
            shape = [size if index in (0, axis) else 1 for index, size in enumerate(array.shape)]
            # Beside a cache, the mask also covers the past, which comes first.
            return is_padding[:, is_padding.shape[1] - array.shape[axis] :].reshape(shape)
    return None


def _masks(outcome: Outcome, feeds: Feeds) -> Iterator[tuple[Value, Array]]:
    for value in fed_values(outcome):
        array = feeds.get(value.name)
        if array is None or value.fact.rank != 2 or not is_mask(value) or array.dtype.kind not in "biuf":
            continue
        if np.isin(array, (0, 1)).all():
            # torch's `key_padding_mask` is true at the padding.
            is_padding = array == (value.fact.dtype == dtypes.BOOL and "pad" in value.name.lower())
        elif ((array == 0) | (array <= _ADDITIVE)).all():
            is_padding = array != 0
        else:
            continue
        if not is_padding.all():
            yield value, is_padding


def _axis_of_positions(
    outcome: Outcome, mask: Value, mask_shape: tuple[int, ...], output: Value, shape: tuple[int, ...]
) -> int | None:
    assert mask.fact.shape is not None and output.fact.shape is not None
    length, dims = mask.fact.shape[1], output.fact.shape
    if len(shape) < 2 or shape[0] != mask_shape[0]:
        return None
    if isinstance(length, int):
        # Two equal numbers may be chance, as for the classes of `[N, C]`.
        return 1 if len(shape) == 3 and shape[1] == length else None
    others = (value.fact.shape for value in fed_values(outcome) if value.fact.rank == 2)
    solved = outcome.solution.multiples.get(length, length)
    parts = {each[1] for each in others if each and not isinstance(each[1], int) and _is_part(each[1], solved)}
    for axis in range(1, len(shape)):
        if (dims[axis] in (length, solved) or dims[axis] in parts) and shape[axis] <= mask_shape[1]:
            return axis
    return 1 if len(shape) == 3 and not isinstance(dims[1], int) and shape[1] == mask_shape[1] else None


def _is_part(size: Dim, total: Dim) -> bool:
    return size in algebra.symbols_in(total)

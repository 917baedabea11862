"""Finds the positions of an output that `--mask` leaves out, such as the padding of a sentence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..graph.dtypes import Array
from ..graph.facts import FED
from ..graph.view import Value
from ..inference.operators import Trait, has_trait
from ..rewriter.mend import Outcome
from ..running.candidate import Candidate, fed_values
from ..runtimes.runtime import Feeds
from ..sizes import algebra
from ..sizes.algebra import Dim

_KEEPS_AXES = ("Softmax", "Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Normalization")


def left_out(candidate: Candidate, feeds: Feeds, output: Value, array: Any) -> Array | None:
    """True where nothing is asked of the output, in its rank. None if no mask has its positions."""
    if not candidate.options.masks or not isinstance(array, np.ndarray) or output.fact.rank != array.ndim:
        return None
    found = None
    for mask in fed_values(candidate.outcome):
        if mask.name in candidate.options.masks and mask.fact.rank:
            with np.errstate(over="ignore"):
                is_masked = feeds[mask.name] == candidate.options.masks[mask.name]
            where = _aligned(candidate.outcome, mask, is_masked, output, array.shape)
            found = found if where is None else where if found is None else found | where
    return found


def possible_masks(candidate: Candidate, feeds: Feeds) -> Iterator[str]:
    """The inputs that are 0 at some positions, and not at all."""
    for value in fed_values(candidate.outcome):
        array = feeds[value.name]
        is_new = value.name not in candidate.options.masks and isinstance(array, np.ndarray)
        if is_new and array.dtype.kind in "biuf" and array.any() and not array.all():
            yield value.name


def _aligned(outcome: Outcome, mask: Value, is_masked: Array, output: Value, shape: tuple[int, ...]) -> Array | None:
    """Each axis of the mask goes to the first of the output's that has its dimension."""
    assert mask.fact.shape is not None and output.fact.shape is not None
    sizes, axis, features = [1] * len(shape), 0, _axis_of_features(output)
    for place, (dim, size) in enumerate(zip(mask.fact.shape, is_masked.shape)):
        if size == 1 and (place or axis >= len(shape) or shape[axis] != 1):
            continue
        later = (
            each
            for each in range(axis, len(shape))
            if each != features and _is_along(outcome, dim, size, output.fact.shape[each], shape[each])
        )
        if (found := next(later, None)) is None:
            return None
        # Beside a cache, the mask also covers the past, which comes first.
        is_masked = is_masked.take(np.arange(size - shape[found], size), place)
        sizes[found], axis = shape[found], found + 1
    return is_masked.reshape(sizes)


def _axis_of_features(value: Value) -> int | None:
    """The axis that a weight gives it. That holds no positions, although there may be as many classes as tokens."""
    rank = value.fact.rank
    while (node := value.producer) is not None and value.fact.rank == rank and rank:
        fed = [each for each in node.inputs if each.fact.marks & FED]
        if any(name in node.op for name in ("MatMul", "Gemm", "Conv")):
            has_weight = not any(each.fact.marks & FED for each in node.inputs[1:2])
            return (1 if "Conv" in node.op else rank - 1) if has_weight else None
        if not fed or not (has_trait(node.op, Trait.ELEMENTWISE) or node.op.endswith(_KEEPS_AXES)):
            return None
        value = fed[0]
    return None


def _is_along(outcome: Outcome, dim: Dim, size: int, output_dim: Dim, output_size: int) -> bool:
    if isinstance(dim, int) or isinstance(output_dim, int):
        return dim == output_dim
    if not algebra.on_inputs(output_dim):
        return size == output_size
    solved = outcome.solution.multiples.get(dim, dim)
    is_new_part = output_dim in algebra.symbols_in(solved) and output_size <= size
    return (
        is_new_part
        or (size == output_size and output_dim in (dim, solved))
        or (size == output_size and outcome.solution.multiples.get(output_dim) in (dim, solved))
    )

"""A Reshape reads a size of 0 as "keep this size", unless it has `allowzero`. Tells where that matters."""

from __future__ import annotations

from ..graph.view import Value
from ..sizes import algebra
from ..sizes.algebra import Dim

ALLOWZERO_FROM = 14


def misread_sizes(data: Value, sizes: Value) -> list[int]:
    """The places in `sizes` that may be 0 while that axis of `data` is not."""
    items, shape = sizes.fact.value, data.fact.shape or ()
    dims = [None] * (sizes.fact.size or 1) if items is None else items.ravel().tolist()
    if -1 in dims:
        # Beside a 0 it would have no meaning.
        return []
    return [axis for axis, dim in enumerate(dims) if _is_misread(dim, shape[axis] if axis < len(shape) else None)]


def _is_misread(size: Dim | None, own: Dim | None) -> bool:
    if size is None:
        return True
    if algebra.at_least(size, 1, smallest=0):
        return False
    if own is None or size == 0:
        return own != 0
    # A product is 0 only where one of its factors is.
    factors = algebra.atoms(size) if len(algebra.terms(size)) == 1 else [size]
    return any(algebra.exact_quotient(own, factor) is None for factor in factors)

"""Compares the outputs of two runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.view import Model

_TOLERANCES = {dtypes.BFLOAT16: 5e-2, dtypes.FLOAT16: 1e-2, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-9}


class Mismatch(Exception):
    def __init__(self, message: str, difference: float | None = None) -> None:
        super().__init__(message)
        self.difference = difference


def tolerance(model: Model, *, same_engine: bool) -> float:
    """Relative to an output's largest magnitude, and set by the coarsest float type in the model."""
    types = {value.fact.dtype for node in model.nodes() for value in (*node.inputs, *node.outputs)}
    coarsest = max(_TOLERANCES.get(dtype, 0.0) for dtype in types | {dtypes.DOUBLE})
    return coarsest if same_engine else min(max(10 * coarsest, 1e-5), 5e-2)


def difference(got: Any, wanted: Any, allowed: float, *, exact_type: bool = True) -> float:
    """The largest absolute difference. Raises Mismatch where it is too large, or the forms differ."""
    if isinstance(got, Mapping) and isinstance(wanted, Mapping):
        if got.keys() != wanted.keys():
            raise Mismatch("has other keys")
        got, wanted = np.array(list(got.values())), np.array([wanted[key] for key in got])
    if isinstance(got, list) or isinstance(wanted, list):
        if len(got) != len(wanted):
            raise Mismatch(f"has {len(got)} items, not {len(wanted)}")
        return max((difference(a, b, allowed, exact_type=exact_type) for a, b in zip(got, wanted)), default=0.0)
    if got is None or wanted is None:
        if got is not wanted:
            raise Mismatch("is absent in one run only")
        return 0.0
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.shape != wanted.shape:
        raise Mismatch(f"has shape {list(got.shape)}, not {list(wanted.shape)}")
    textual = got.dtype.kind in "OUS" or wanted.dtype.kind in "OUS"
    if exact_type and not textual and got.dtype != wanted.dtype:
        raise Mismatch(f"has type {got.dtype}, not {wanted.dtype}")
    if textual or (got.dtype.kind in "biu" and wanted.dtype.kind in "biu"):
        unequal = np.count_nonzero(got.astype(str) != wanted.astype(str) if textual else got != wanted)
        if unequal:
            largest = None if textual else float(np.abs(got.astype(float) - wanted.astype(float)).max())
            raise Mismatch(f"differs in {unequal} of {got.size} elements", largest)
        return 0.0
    wide = np.complex128 if "c" in (got.dtype.kind, wanted.dtype.kind) else np.float64
    got, wanted = got.astype(wide), wanted.astype(wide)
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        raise Mismatch("has NaN or infinity in other places")
    largest = float(np.abs(got[finite] - wanted[finite]).max(initial=0))
    limit = allowed * max(float(np.abs(wanted[finite]).max(initial=0)), 1e-2)
    if largest > limit:
        raise Mismatch(
            f"differs by {largest:.3g}, where {limit:.3g} is allowed", largest if math.isfinite(largest) else None
        )
    return largest


def has_same_form(got: Any, wanted: Any, shape_is_known: bool) -> bool:
    """For outputs that random operators make. Their sizes may be random too."""
    if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
        return type(got) is type(wanted)
    return got.dtype == wanted.dtype and got.ndim == wanted.ndim and (got.shape == wanted.shape or not shape_is_known)

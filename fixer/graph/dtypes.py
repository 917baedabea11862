"""Element types, as the numbers of `TensorProto.DataType`."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto

Array = npt.NDArray[Any]

BOOL: int = TensorProto.BOOL
STRING: int = TensorProto.STRING
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
UINT64: int = TensorProto.UINT64
FLOAT16: int = TensorProto.FLOAT16
BFLOAT16: int = TensorProto.BFLOAT16
FLOAT: int = TensorProto.FLOAT
DOUBLE: int = TensorProto.DOUBLE

BY_NAME: dict[str, int] = {name.lower(): number for name, number in TensorProto.DataType.items() if number}
_NAMES = {number: name for name, number in BY_NAME.items()}

INTEGERS = frozenset(BY_NAME[f"{sign}int{bits}"] for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT, DOUBLE})
NUMBERS = INTEGERS | FLOATS
SIGNIFICAND_BITS = {BFLOAT16: 8, FLOAT16: 11, FLOAT: 24, DOUBLE: 53}


def name(dtype: int) -> str:
    return _NAMES.get(dtype, "?")


def is_known(dtype: int) -> bool:
    return dtype in _NAMES


def to_numpy(dtype: int) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


def of_array(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


def holds(wide: int, narrow: int) -> bool:
    """Whether every value of `narrow` is exactly a value of `wide`."""
    if wide == narrow or (narrow == BOOL and wide in NUMBERS):
        return True
    if narrow in INTEGERS and wide in INTEGERS:
        return bool(np.can_cast(to_numpy(narrow), to_numpy(wide)))
    if narrow in INTEGERS and wide in FLOATS:
        return 8 * to_numpy(narrow).itemsize <= SIGNIFICAND_BITS[wide]
    return narrow in FLOATS and wide in FLOATS and to_numpy(wide).itemsize > to_numpy(narrow).itemsize


def promote(*dtypes: int) -> int | None:
    """The type in which torch would compute on these, or None where there is none."""
    kinds = {dtype for dtype in dtypes if dtype in FLOATS} or set(dtypes)
    if not set(dtypes) <= NUMBERS | {BOOL}:
        return dtypes[0] if len(set(dtypes)) == 1 else None
    wider = [FLOAT] if kinds & FLOATS else [BY_NAME["int16"], INT32, INT64]
    return next((wide for wide in (*kinds, *wider) if all(holds(wide, kind) for kind in kinds)), None)


def converted(array: Array, dtype: int) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(to_numpy(dtype))


def fits(array: Array, dtype: int) -> bool:
    """Whether the values survive the conversion: exactly, or for a float type up to rounding."""
    result = converted(array, dtype)
    if dtype in FLOATS:
        before, after = array.astype(np.float64), result.astype(np.float64)
        return bool(np.all(np.isfinite(after) == np.isfinite(before)) and (after.any() or not before.any()))
    return bool(result.tolist() == array.tolist())


IR_VERSIONS = {
    **dict.fromkeys(("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"), 9),
    "bfloat16": 4,
    "int4": 10,
    "uint4": 10,
    "float4e2m1": 11,
    "float8e8m0": 12,
    "int2": 13,
    "uint2": 13,
    "float6e2m3": 14,
    "float6e3m2": 14,
}
"""The IR version in which each of the later types came."""

"""Numbers in another type. One that it cannot hold becomes the nearest that keeps its role."""

from __future__ import annotations

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import FED
from ..graph.view import Node, Value

# Among many weights, a tiny one may as well be 0.
_FEW_ELEMENTS = 16
# A constant that keeps fewer bits than these is not the same any more.
_BITS_KEPT = 8
_LARGEST_BFLOAT16, _SMALLEST_BFLOAT16 = 3.38e38, 2.0**-126


def stored(value: Value) -> Array | None:
    """The elements of a constant, however many they are."""
    if (tensor := value.stored_tensor) is not None:
        return value.scope.model.read_array(tensor)
    return None if value.fact.marks & FED else value.constant


def in_attributes(node: Node, dtype: int) -> dict[str, Array]:
    """The fills and the tables of this type."""
    tensors = ((name, node.attr(name)) for name in node.attrs)
    own = {name: each for name, each in tensors if isinstance(each, onnx.TensorProto) and each.data_type == dtype}
    return {name: array for name, each in own.items() if (array := node.scope.model.read_array(each)) is not None}


def _float_limits(dtype: int) -> tuple[float, float]:
    if dtype == dtypes.BFLOAT16:
        return _SMALLEST_BFLOAT16, _LARGEST_BFLOAT16
    limits = np.finfo(dtypes.to_numpy(dtype))
    return float(limits.smallest_normal), float(limits.max)


def too_large(array: Array, dtype: int) -> Array:
    if dtype in dtypes.FLOATS:
        wide = array.astype(np.float64)
        return np.asarray(np.isfinite(wide) & (np.abs(wide) > _float_limits(dtype)[1]))
    limits = np.iinfo(dtypes.to_numpy(dtype))
    return np.asarray((array < limits.min) | (array > limits.max))


def too_small(array: Array, dtype: int) -> Array:
    lost = np.asarray((array != 0) & (dtypes.converted(array, dtype) == 0))
    return lost if array.size <= _FEW_ELEMENTS or np.array_equal(lost, array != 0) else np.zeros_like(lost)


def fades(array: Array, dtype: int) -> Array:
    """Where it lies so far below the normal numbers of the type that it loses its digits."""
    with np.errstate(all="ignore"):
        error = np.abs(dtypes.converted(array, dtype).astype(np.float32) - array)
        is_faint = np.abs(array) < _float_limits(dtype)[0]
        lost = np.asarray(is_faint & (error > np.abs(array) * 2.0**-_BITS_KEPT))
    return lost if lost.any() and is_faint.all() else np.zeros_like(lost)


def miscounted(array: Array, dtype: int) -> Array:
    """Where a table of whole or half numbers, such as positions, has one that the type rounds."""
    with np.errstate(all="ignore"):
        is_whole = bool((np.rint(2 * array) == 2 * array).all())
        return np.asarray(is_whole & (dtypes.converted(array, dtype).astype(np.float32) != array))


def converted(array: Array, dtype: int) -> Array:
    """Between floats and integers it is a plain Cast."""
    own, result = dtypes.of_array(array), dtypes.converted(array, dtype)
    if dtypes.holds(dtype, own):
        return result
    if {own, dtype} <= dtypes.INTEGERS:
        limits = np.iinfo(result.dtype)
        ends = np.where(array > 0, *np.array([limits.max, limits.min], result.dtype))
        return np.asarray(np.where(too_large(array, dtype), ends, result))
    if {own, dtype} <= dtypes.FLOATS:
        (smallest, largest), wide = _float_limits(dtype), array.astype(np.float64)
        sizes = np.select([too_large(array, dtype), too_small(array, dtype)], [largest, smallest], np.abs(wide))
        return dtypes.converted(np.asarray(np.copysign(sizes, wide)), dtype)
    return result

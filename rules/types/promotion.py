"""The types in which values of different types can meet."""

from __future__ import annotations

from collections.abc import Sequence

from fixer.plugin import Value, dtypes

from ..casting import is_fixed


def _origin(value: Value) -> int:
    """The type from which the value was widened, or its own."""
    producer, dtype = value.producer, value.fact.dtype
    source = producer.inputs[0].fact.dtype if producer and producer.is_op("Cast") and producer.inputs else 0
    return source if source and dtypes.holds(dtype, source) else dtype


def _survives(value: Value, dtype: int, *, computes: bool) -> bool:
    found = value.fact.dtype
    # A Cast up before arithmetic makes room for the result.
    held = found if computes else _origin(value)
    if dtypes.holds(dtype, held) or (found in dtypes.INTEGERS and dtype in dtypes.FLOATS and not is_fixed(value)):
        return True
    if not is_fixed(value) or dtype == dtypes.BOOL:
        return False
    array = value.fact.numbers if value.is_overridable else value.constant
    return dtype in dtypes.FLOATS if array is None else dtypes.fits(array, dtype)


def common_types(values: Sequence[Value], *, computes: bool = False) -> list[int]:
    """The types that lose nothing but a constant's rounding, the usual one first.

    `computes` is for an operator that does more than select or compare its operands.
    """
    found = [value.fact.dtype for value in values]
    widest = dtypes.promote(*found)
    if widest is None or any(value.fact.kind != "tensor" for value in values):
        return []
    data = [value.fact.dtype for value in values if not is_fixed(value)]
    of_data = dtypes.promote(*data) if data else None
    same_kind = of_data in dtypes.FLOATS if widest in dtypes.FLOATS else of_data == widest
    ordered = dict.fromkeys([*([of_data] if of_data and same_kind else []), widest, *found])
    return [dtype for dtype in ordered if all(_survives(value, dtype, computes=computes) for value in values)] or [
        widest
    ]


def exact_for_comparison(values: Sequence[Value], choices: Sequence[int]) -> int:
    """Where no output has the type, rounding could only flip a result. A scalar constant is rounded, as in torch."""
    if whole := [dtype for dtype in choices if dtype in dtypes.INTEGERS]:
        return whole[0]
    kept = [_origin(value) for value in values if value.fact.rank or not is_fixed(value)]
    return next((dtype for dtype in choices if all(dtypes.holds(dtype, found) for found in kept)), dtypes.DOUBLE)

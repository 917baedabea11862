from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, Value, algebra, dtypes, tied_outputs

from ..casting import tied_inputs

_INDEX_TYPES = frozenset({dtypes.INT32, dtypes.INT64})


class ParameterType(Rule):
    """A shape, an index, an axis, a count or a scale has a type that the operator does not take.

    A constant is stored in the right type, in a copy if it has other readers. Bool indices are refused, as they may
    mean a mask or the places 0 and 1.

        before: y = Reshape(x, shape: int32)
        after:  y = Reshape(x, shape: int64)

    Safety: safe, but for floats that are computed at run time: cutting off their fractions needs `--unsafe`.
    """

    name = "parameter-type"
    order = Phase.PARAMETERS
    faults = ("type",)
    cures = ("Type 'tensor(int32)' of input parameter",)

    def match(self, node: Node, context: Context) -> Problem | None:
        schema, index = node.schema, node.fault.operand if node.fault else None
        if schema is None or node.fault is None or index is None or tied_outputs(node, index):
            return None
        allowed, value = schema.input(index).dtypes, node.inputs[index]
        found, is_index = value.fact.dtype, bool(allowed) and allowed <= _INDEX_TYPES
        if found in allowed or found not in dtypes.NUMBERS | {dtypes.BOOL} or value.fact.kind != "tensor":
            return None
        if is_index and found == dtypes.BOOL:
            message = f"{node.fault.message}, and {value.name!r} may mean a mask or the numbers 0 and 1"
            return Problem(message, advice="use Compress for a mask, or cast it to int64")
        dtype = _index_type(value, allowed) if is_index else _float_type(node, index, allowed)
        if dtype is None:
            return None
        caution = f"the fractions of {value.name!r} are cut off" if is_index and not _is_whole(value) else ""
        repair = Repair(
            f"cast {value.name!r} to {dtypes.name(dtype)}", lambda edit: edit.cast_input(node, index, dtype), caution
        )
        return Problem(node.fault.message, repair)


def _is_whole(value: Value) -> bool:
    producer, items = value.producer, value.fact.value
    if value.fact.dtype in dtypes.INTEGERS or value.constant is not None:
        return True
    if items is not None and items.dtype == object:
        return all(
            item is not None and not isinstance(item, float) and algebra.denominator(item) == 1 for item in items.flat
        )
    if producer is not None and producer.is_op("Cast"):
        return producer.inputs[0].fact.dtype in dtypes.INTEGERS
    return producer is not None and producer.is_op("Floor", "Ceil", "Round")


def _fits_float(value: Value) -> bool:
    if value.constant is None:
        return dtypes.holds(dtypes.FLOAT, value.fact.dtype)
    return dtypes.fits(value.constant, dtypes.FLOAT)


def _index_type(value: Value, allowed: frozenset[int]) -> int | None:
    dtype = dtypes.INT32 if dtypes.INT32 in allowed and dtypes.holds(dtypes.INT32, value.fact.dtype) else max(allowed)
    return dtype if value.constant is None or dtypes.fits(value.constant, dtype) else None


def _float_type(node: Node, index: int, allowed: frozenset[int]) -> int | None:
    is_parameter = index > 0 and tied_inputs(node, index) == [index]
    return dtypes.FLOAT if is_parameter and dtypes.FLOAT in allowed and _fits_float(node.inputs[index]) else None

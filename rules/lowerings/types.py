"""The same operator in another element type, and the Casts between types."""

from __future__ import annotations

import itertools

import numpy as np

from fixer.plugin import Builder, Form, Node, Phase, Value, dtypes, known, lowering, ranges, require, step_down

from ..casting import SELECTING, WIDER

# These read the bits of a type, or its range.
_BOUND_TO_TYPE = ("BitCast", "BitShift", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "CastLike")
# A bool here hides an element, and a number is added to it.
_MASKS = {("Attention", "attn_mask")}
_MOVING = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Gather", "Expand", "Tile", "Identity")


def _types(node: Node) -> list[int]:
    return list(dict.fromkeys(value.fact.dtype for value in node.inputs if value and value.fact.kind == "tensor"))


def _computed_in(op: Builder, node: Node, found: int, dtype: int) -> list[Value]:
    schema = node.schema
    require(schema and not node.fault and not node.bodies and not node.is_op(*_BOUND_TO_TYPE) and found != dtype)
    assert schema is not None
    indices = [i for i, v in enumerate(node.inputs) if v.fact.dtype == found and dtype in schema.input(i).dtypes]
    require(found != dtypes.BOOL or all((node.op, schema.input(i).name) not in _MASKS for i in indices))
    require(indices and all(value.fact.kind == "tensor" for value in node.outputs if value))
    results = op.computed_in(node, indices, dtype)
    if node.is_op("ReduceMax", "ReduceMin") and found not in dtypes.FLOATS and not node.inputs[0].fact.size:
        results = [_within(op, results[0], found, is_lower=node.op == "ReduceMax")]
    return [op.cast(result, op.dtype(output)) if output else result for result, output in zip(results, node.outputs)]


def _mover(cast: Node) -> Node | None:
    node = cast.inputs[0].producer
    return node if node is not None and node.is_op(*_MOVING) else None


@lowering("Cast", absorbs=_mover, order=Phase.LAST_RESORT)
def cast_first(op: Builder, node: Node) -> Value:
    """A Cast goes in front of the nodes that only move its elements, for a target that takes their type nowhere else.

    example: (uint8[n,4] x) => (y) { t = Transpose(x) y = Cast<to = 1>(t) }
    """
    movers, value = [], node.inputs[0]
    while value.producer is not None and value.producer.is_op(*_MOVING):
        movers.append(value.producer)
        value = value.producer.inputs[0]
    require(movers and value.stored_tensor is None)
    (value,) = op.copy(node, [value])
    for mover in reversed(movers):
        (value,) = op.copy(mover, [value, *(each or None for each in mover.inputs[1:])])
    return value


def _within(op: Builder, extreme: Value, dtype: int, *, is_lower: bool) -> Value:
    """The extreme of no elements is the end of the type, which the wider type has elsewhere."""
    if dtype == dtypes.BOOL:
        return op.Greater(extreme, 0)
    if not dtypes.holds(op.dtype(extreme), dtype):
        return extreme
    limits = np.iinfo(dtypes.to_numpy(dtype))
    return op.Max(extreme, int(limits.min)) if is_lower else op.Min(extreme, int(limits.max))


@lowering(variants=list(itertools.product((0, 1), WIDER)), retypes=True, order=Phase.GENERAL + 1)
def missing_kernel(op: Builder, node: Node, variant: tuple[int, int]) -> list[Value]:
    """The node runs in a wider type that holds its values.

    example: (int8[n,4] a, int8[4] b) => (y) { y = Max(a, b) }
    """
    which, dtype = variant
    require(which < len(_types(node)) and node.op != "Cast")
    found = _types(node)[which]
    keeps_kind = (dtype in dtypes.FLOATS) == (found in dtypes.FLOATS) or node.op in SELECTING
    require(keeps_kind and dtypes.holds(dtype, found))
    return _computed_in(op, node, found, dtype)


@lowering(retypes=True, order=Phase.GENERAL + 2)
def proved_int32(op: Builder, node: Node) -> list[Value]:
    """A node that is given int64 computes in int32, where the ranges of its values show that they fit.

    example: (float[4,3] x) => (y) { i = ArgMax(x) y = Neg(i) }
    """
    wide = [value for value in (*node.inputs, *node.outputs) if value and value.fact.dtype == dtypes.INT64]
    require(
        node.op != "Cast"
        and all(v.fact.kind == "tensor" for v in node.inputs if v)
        and all(ranges.of(value).magnitude < 1 << 31 for value in wide)
    )
    return _computed_in(op, node, dtypes.INT64, dtypes.INT32)


@lowering(retypes=True, unsafe="the node loses the precision of double", order=Phase.LAST_RESORT)
def double_as_float(op: Builder, node: Node) -> list[Value]:
    """A node that is given doubles computes in float32.

    example: (double[n,4] x) => (y) { y = Sin(x) }
    """
    require(node.op != "Cast")
    return _computed_in(op, node, dtypes.DOUBLE, dtypes.FLOAT)


@lowering(retypes=True, unsafe="integers beyond 32 bits are lost", order=Phase.LAST_RESORT)
def int64_as_int32(op: Builder, node: Node) -> list[Value]:
    """A node that is given int64 computes in int32.

    Safety: unsafe, but for a target that computes in 32 bits anyway.

    example: (int64[n,4] x) => (y) { y = Abs(x) }
    """
    require(node.op != "Cast")
    return _computed_in(op, node, dtypes.INT64, dtypes.INT32)


@lowering("EyeLike RandomUniform RandomNormal RandomUniformLike RandomNormalLike Bernoulli", retypes=True)
def float_result(op: Builder, node: Node) -> Value:
    """An operator that is told its result's type gives float32, which is then cast.

    example: (float[n,4] x) => (y) { y = EyeLike<dtype = 6, k = 1>(x) }
    """
    dtype = op.dtype(node.outputs[0])
    require(dtype != dtypes.FLOAT and (dtype != dtypes.DOUBLE or node.is_op("EyeLike", "Bernoulli")))
    return op.cast(op.copy(node, dtype=dtypes.FLOAT)[0], dtype)


@lowering("CastLike")
def plain_cast(op: Builder, node: Node) -> Value:
    """CastLike becomes a Cast to the type that inference found.

    example: (float[n,4] x, int32 like) => (y) { y = CastLike(x, like) }
    """
    dtype = op.dtype(node.inputs[1])
    if dtypes.name(dtype).startswith("float8"):
        attrs = {name: node.attr(name) for name in node.attrs}
        return op.node("Cast", node.inputs[0], outputs=None, to=dtype, opset=node.opset, **attrs)
    return op.cast(node.inputs[0], dtype)


@lowering("Cast", variants=(dtypes.INT32, dtypes.FLOAT, dtypes.INT64))
def cast_in_steps(op: Builder, node: Node, middle: int) -> Value:
    """A Cast goes by way of a third type that holds the values.

    example: (uint8[n,4] x) => (y) { y = Cast<to = 11>(x) }
    """
    value, dtype = node.inputs[0], node.attr("to")
    found = op.dtype(value)
    if found == dtype:
        return value
    both_whole = {middle, dtype} <= dtypes.INTEGERS or (found in dtypes.INTEGERS and dtype in dtypes.INTEGERS)
    is_kept = dtypes.holds(middle, found) or (both_whole and dtypes.holds(middle, dtype))
    require(middle not in (found, dtype) and is_kept and dtype != dtypes.STRING)
    return op.Cast(op.Cast(value, to=middle), to=dtype)


@lowering("Cast")
def cast_by_arithmetic(op: Builder, node: Node) -> Value:
    """A Cast to bool compares with 0, one from bool chooses 1 or 0, and one to an integer truncates first.

    example: (float[n,4] x) => (y) { y = Cast<to = 6>(x) }
    """
    value, dtype = node.inputs[0], node.attr("to")
    found = op.dtype(value)
    if dtype == dtypes.BOOL and found in dtypes.NUMBERS:
        return op.Not(op.Equal(value, 0))
    if found == dtypes.BOOL and dtype in dtypes.NUMBERS:
        return op.Where(value, op.constant(1, dtype), op.constant(0, dtype))
    require(found in dtypes.FLOATS and dtype in dtypes.INTEGERS)
    return op.Cast(op.Where(op.Less(value, 0), op.Ceil(value), op.Floor(value)), to=dtype)


@step_down("Cast CastLike QuantizeLinear", 19)
def _without_saturation(form: Form) -> None:
    """It concerns only the float8 types, which came with it."""
    form.attrs.pop("saturate", None)


@step_down("Cast CastLike", 24)
def _without_round_mode(form: Form) -> None:
    form.attrs.pop("round_mode", None)


@lowering("Cast")
def merged_casts(op: Builder, node: Node) -> Value:
    """A Cast skips an earlier one whose type holds all its values.

    example: (bool[n,4] x) => (y) { b = Cast<to = 2>(x) y = Cast<to = 1>(b) }
    """
    earlier = known(node.inputs[0].producer, "what it casts")
    require(earlier.is_op("Cast"))
    source, middle = earlier.inputs[0], op.dtype(node.inputs[0])
    fits = middle in dtypes.INTEGERS and source.fact.range is not None and ranges.within_type(source.fact.range, middle)
    require(fits or dtypes.holds(middle, op.dtype(source)))
    return op.cast(source, node.attr("to"))

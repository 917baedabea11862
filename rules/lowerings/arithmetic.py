"""Elementwise arithmetic, written with simpler operators."""

from __future__ import annotations

import functools
import math

import numpy as np

from fixer.plugin import Builder, Form, Node, Value, dtypes, lowering, ranges, require, step_down

from ..formulas import clipped, expm1, log1p


@lowering("Neg Abs Sign Reciprocal Sqrt Ceil Round")
def unary_formula(op: Builder, node: Node) -> Value:
    """Neg, Abs, Sign, Reciprocal, Sqrt, Ceil and Round are written with arithmetic, Floor and Where.

    example: (float[n,4] x) => (y) { y = Round(x) }
    """
    x = node.inputs[0]
    is_signed = not dtypes.name(op.dtype(x)).startswith("u")
    match node.op:
        case "Neg":
            return op.Mul(x, -1)
        case "Abs":
            return op.Where(op.Less(x, 0), op.Neg(x), x) if is_signed else x
        case "Sign":
            return op.Where(op.Greater(x, 0), 1, op.Where(op.Less(x, 0), -1, x) if is_signed else x)
        case "Reciprocal":
            return op.Div(1, x)
        case "Sqrt":
            require(op.dtype(x) in dtypes.FLOATS)
            return op.Pow(x, op.like(x, 0.5))
        case "Ceil":
            return op.Neg(op.Floor(op.Neg(x)))
    low = op.Floor(x)
    rest, odd = op.Sub(x, low), op.Sub(low, op.Mul(op.Floor(op.Mul(low, 0.5)), 2))
    # A tie goes to the even neighbour.
    return op.Where(op.Greater(rest, 0.5), op.Add(low, 1), op.Where(op.Equal(rest, 0.5), op.Add(low, odd), low))


@lowering("Log1p Expm1 Cos Tan Sinh Cosh Asin Acos Asinh Acosh Atanh", is_foreign=True)
def elementary_formula(op: Builder, node: Node) -> Value:
    """The rarer elementary functions are written with Exp, Log, Sin and Atan.

    example: (float[n,4] x) => (y) { y = Asinh(x) }
    """
    require(len(node.inputs) == 1 and not node.attrs)
    x = node.inputs[0]
    match node.op:
        case "Log1p":
            return log1p(op, x)
        case "Expm1":
            return expm1(op, x)
        case "Cos":
            return op.Sub(1, op.Mul(op.Mul(half := op.Sin(op.Mul(x, 0.5)), half), 2))
        case "Tan":
            return op.Div(op.Sin(x), op.Cos(x))
        case "Sinh":
            near = op.Mul(op.Sub(expm1(op, x), expm1(op, op.Neg(x))), 0.5)
            return op.Where(op.Less(op.Abs(x), 1), near, op.Sub(_half_power(op, x), _half_power(op, op.Neg(x))))
        case "Cosh":
            return op.Add(_half_power(op, x), _half_power(op, op.Neg(x)))
        case "Asin":
            return op.Atan(op.Div(x, op.Sqrt(op.Mul(op.Sub(1, x), op.Add(x, 1)))))
        case "Acos":
            return op.Mul(op.Atan(op.Sqrt(op.Div(op.Sub(1, x), op.Add(x, 1)))), 2)
        case "Atanh":
            return op.Mul(op.Sub(log1p(op, x), log1p(op, op.Neg(x))), 0.5)
        case "Acosh":
            return op.Add(op.Log(x), op.Log(op.Add(op.Sqrt(op.Sub(1, op.Div(op.Div(1, x), x))), 1)))
    size = op.Abs(x)
    small = log1p(op, op.Add(size, op.Div(op.Mul(x, x), op.Add(op.Sqrt(op.Add(op.Mul(x, x), 1)), 1))))
    huge = op.Add(op.Log(size), math.log(2))
    return op.Mul(op.Sign(x), op.Where(op.Greater(size, 1e8 if op.dtype(x) != dtypes.FLOAT16 else 100), huge, small))


def _half_power(op: Builder, x: Value) -> Value:
    """Exp(x) overflows before its half does."""
    root = op.Exp(op.Mul(x, 0.5))
    return op.Mul(op.Mul(root, 0.5), root)


@lowering("Sum Mean Max Min")
def operands_in_pairs(op: Builder, node: Node) -> Value:
    """Sum, Mean, Max and Min take their operands two at a time.

    example: (float[n,4] a, float[4] b, float[n,1] c) => (y) { y = Mean(a, b, c) }
    """
    require(node.is_op("Sum", "Mean") or len(node.inputs) != 2)
    pair = op.Add if node.is_op("Sum", "Mean") else getattr(op, node.op)
    result = functools.reduce(pair, node.inputs)
    return op.Div(result, len(node.inputs)) if node.op == "Mean" else result


@lowering("Max Min")
def extreme_by_where(op: Builder, node: Node) -> Value:
    """Max and Min compare, and choose with Where. A NaN is passed on.

    example: (float[n,4] a, float[4] b) => (y) { y = Max(a, b) }
    """
    require(len(node.inputs) == 2)
    left, right = node.inputs
    wins = (op.Greater if node.op == "Max" else op.Less)(left, right)
    return op.Where(op.Or(wins, op.IsNaN(left)) if op.dtype(left) in dtypes.FLOATS else wins, left, right)


@lowering("Clip")
def clip_by_extremes(op: Builder, node: Node) -> Value:
    """Clip becomes Max and Min.

    example: (float[n,4] x) => (y) <float low = {-0.5}, float high = {1}> { y = Clip(x, low, high) }
    """
    return clipped(op, node)


@lowering("Add Sub Mul Div Pow Max Min Equal Less Greater And Or Xor Where PRelu", variants=("ranks", "shapes"))
def explicit_broadcast(op: Builder, node: Node, equal: str) -> list[Value]:
    """The operands are given equal ranks, or equal shapes, for runtimes that broadcast only in some cases.

    example: (float[n,1] a, float[4] b) => (y) { y = Sub(a, b) }
    """
    shape = op.shape(node.outputs[0])
    if equal == "ranks":
        rank = max(len(shape), 1)
        require(any(op.rank(value) != rank for value in node.inputs))
        [result] = op.copy(node, [op.unsqueeze(value, range(rank - op.rank(value))) for value in node.inputs])
        return [result if shape else op.squeeze(result, [0])]
    require(any(op.shape(value) != shape for value in node.inputs))
    inputs = list(node.inputs)
    for index, other in ((index, other) for index in range(len(inputs)) for other in node.inputs):
        if op.shape(inputs[index]) != shape and other is not node.inputs[index] and op.rank(other):
            inputs[index] = op.Expand(inputs[index], op.vector(op.sizes(other)))
    return op.copy(node, inputs)


@lowering("Pow")
def power_by_products(op: Builder, node: Node) -> Value:
    """A small constant power becomes products. An exponent of another type is cast to that of the base.

    example: (float[n,4] x) => (y) <float p = {3}> { y = Pow(x, p) }
    """
    base, exponent = node.inputs
    numbers = exponent.constant
    if numbers is not None and numbers.size == 1 and numbers.ndim <= op.rank(base):
        power = float(numbers.item())
        if power.is_integer() and 1 <= abs(power) <= 8 and (power > 0 or op.dtype(base) in dtypes.FLOATS):
            product = functools.reduce(op.Mul, [base] * int(abs(power)))
            return product if power > 0 else op.Div(1, product)
    dtype = op.dtype(base)
    require(dtype != op.dtype(exponent) or dtype in dtypes.INTEGERS)
    if dtype in dtypes.FLOATS and (op.dtype(exponent) in dtypes.INTEGERS or dtypes.holds(dtype, op.dtype(exponent))):
        return op.Pow(base, op.cast(exponent, dtype))
    return op.cast(op.Pow(op.cast(base, dtypes.DOUBLE), op.cast(exponent, dtypes.DOUBLE)), dtype)


@lowering("Mod")
def remainder(op: Builder, node: Node) -> Value:
    """Mod of integers is what their quotient leaves. The sign is then corrected to that of the divisor.

    example: (int32[n,4] x) => (y) <int32 d = {-3}> { y = Mod(x, d) }
    """
    left, right = node.inputs
    if op.dtype(left) in dtypes.INTEGERS:
        # Dividing the lowest integer by -1 stops the process, and 1 leaves the same remainder.
        own = ranges.of(right)
        may_stop = own.low <= -1 <= own.high and ranges.of(left).low == ranges.of_type(op.dtype(left)).low
        divisor = op.Where(op.Equal(right, -1), 1, right) if may_stop else right
        rest = op.Sub(left, op.Mul(op.Div(left, divisor), divisor))
    else:
        require(not node.attr("fmod"))
        rest = op.Mod(left, right, fmod=1)
    if node.attr("fmod") or dtypes.name(op.dtype(left)).startswith("u"):
        return rest
    differs = op.And(op.Xor(op.Less(rest, 0), op.Less(right, 0)), op.Not(op.Equal(rest, 0)))
    return op.Where(differs, op.Add(rest, right), rest)


@step_down("Mod", 28)
def _floats_need_fmod(form: Form) -> None:
    is_float = form.node.inputs[0].fact.dtype in dtypes.FLOATS
    require(not is_float or form.attrs.get("fmod"), "before opset 28 a Mod of floats needs fmod")


@lowering("BitwiseNot BitwiseAnd BitwiseOr BitwiseXor")
def bits_by_arithmetic(op: Builder, node: Node) -> Value:
    """The bitwise operators take their operands apart by division, and sum the bits of the result.

    example: (int16[n,4] a, int16[4] b) => (y) { y = BitwiseXor(a, b) }
    """
    dtype = op.dtype(node.inputs[0])
    kind = dtypes.to_numpy(dtype)
    if node.op == "BitwiseNot":
        return op.Sub(op.constant(~np.zeros((), kind)), node.inputs[0])
    require(kind != np.uint64)
    left, right = (op.cast(value, dtypes.INT64) for value in node.inputs)
    powers = 1 << np.arange(8 * kind.itemsize - (kind.kind == "i"), dtype=np.int64)
    lowest = int(np.iinfo(kind).min)

    def bits(value: Value) -> tuple[Value, Value]:
        sign = op.cast(op.Less(value, 0), dtypes.INT64)
        return sign, op.Mod(op.Div(op.Unsqueeze(op.Sub(value, op.Mul(sign, lowest)), [-1]), powers), 2)

    (left_sign, left_bits), (right_sign, right_bits) = bits(left), bits(right)
    shared = op.Mul(op.Mul(left_bits, right_bits), powers)
    # ReduceSum of int64 goes through doubles in some runtimes.
    parts = [op.Gather(shared, index, axis=-1) for index in range(len(powers))]
    both = functools.reduce(op.Add, parts, op.Mul(op.Mul(left_sign, right_sign), lowest))
    either = op.Add(op.Sub(left, both), right)
    return op.cast({"BitwiseAnd": both, "BitwiseOr": either, "BitwiseXor": op.Sub(either, both)}[node.op], dtype)


@lowering("BitShift")
def shift_by_arithmetic(op: Builder, node: Node) -> Value:
    """A shift of up to 32 bits multiplies or divides by a power of two.

    example: (uint8[n,4] x) => (y) <uint8 k = {3}> { y = BitShift<direction = "LEFT">(x, k) }
    """
    dtype = op.dtype(node.inputs[0])
    width = 8 * dtypes.to_numpy(dtype).itemsize
    require(width <= 32)
    value, count = (op.cast(each, dtypes.INT64) for each in node.inputs)
    count = op.Where(op.Or(op.Less(count, 0), op.Greater(count, width)), width, count)
    power = op.Gather(op.constant(1 << np.arange(width + 1, dtype=np.int64)), count)
    is_left = node.attr("direction") == "LEFT"
    return op.cast(op.Mul(value, power) if is_left else op.Div(op.Sub(value, op.Mod(value, power)), power), dtype)


@step_down("Add Sub Mul Div Pow", 7)
@step_down("Max Min Sum Mean", 8)
def _without_broadcasting(form: Form) -> None:
    shapes = {value.fact.shape for value in form.node.inputs}
    require(len(shapes) == 1 and None not in shapes, "it does not broadcast at so old an opset")

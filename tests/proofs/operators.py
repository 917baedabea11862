"""What the spec says of each operator that computes, over terms. Those that only move data need nothing here."""

import functools
import itertools
import operator

import numpy as np
import z3

from fixer.graph import dtypes

from .terms import NotModelled, bits, cast, each, is_signed, less, number

MEANINGS = {}


def means(operators):
    def register(function):
        MEANINGS.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def _joins(dtype):
    return {
        "Add": operator.add,
        "Mul": operator.mul,
        "Max": lambda a, b: z3.If(less(a, b, dtype), b, a),
        "Min": lambda a, b: z3.If(less(b, a, dtype), b, a),
    }


def _size(a, dtype):
    return z3.If(less(a, number(0, dtype), dtype), -a, a)


def _quotient(a, b, dtype):
    return a / b if is_signed(dtype) else z3.UDiv(a, b)


@means("Neg Abs Sign Relu Not BitwiseNot Floor Ceil IsNaN Sub Equal Less Greater LessOrEqual GreaterOrEqual")
@means("And Or Xor BitwiseAnd BitwiseOr BitwiseXor Where PRelu")
def _elementwise(call):
    dtype = call.inputs[-1].dtype
    zero, one = number(0, dtype), number(1, dtype)
    formulas = {
        "Neg": operator.neg,
        "Abs": lambda a: _size(a, dtype),
        "Sign": lambda a: z3.If(a == zero, zero, z3.If(less(a, zero, dtype), -one, one)),
        "Relu": lambda a: z3.If(less(a, zero, dtype), zero, a),
        "PRelu": lambda a, slope: z3.If(less(a, zero, dtype), a * slope, a),
        "Not": z3.Not,
        "BitwiseNot": operator.invert,
        "Floor": lambda a: z3.ToReal(z3.ToInt(a)),
        "Ceil": lambda a: -z3.ToReal(z3.ToInt(-a)),
        "IsNaN": lambda a: z3.BoolVal(False),
        "Sub": operator.sub,
        "Equal": operator.eq,
        "Less": lambda a, b: less(a, b, dtype),
        "Greater": lambda a, b: less(b, a, dtype),
        "LessOrEqual": lambda a, b: z3.Not(less(b, a, dtype)),
        "GreaterOrEqual": lambda a, b: z3.Not(less(a, b, dtype)),
        "And": z3.And,
        "Or": z3.Or,
        "Xor": z3.Xor,
        "BitwiseAnd": operator.and_,
        "BitwiseOr": operator.or_,
        "BitwiseXor": operator.xor,
        "Where": z3.If,
    }
    return each(formulas[call.op], *call.terms)


@means("Add Mul Max Min Sum Mean")
def _joined(call):
    join = _joins(call.dtype).get(call.op, operator.add)
    total = functools.reduce(functools.partial(each, join), call.terms)
    return each(lambda a: a / len(call.terms), total) if call.op == "Mean" else total


@means("Clip")
def _clip(call):
    result = call.terms[0]
    for bound, join in zip(call.terms[1:], ("Max", "Min")):
        result = result if bound is None else each(_joins(call.dtype)[join], result, bound)
    return result


@means("Div Mod")
def _division(call):
    dtype, (left, right) = call.dtype, call.terms
    call.require(divisor != 0 for divisor in np.broadcast_arrays(left, right)[1].flat)
    if call.op == "Div":
        return each(lambda a, b: _quotient(a, b, dtype), left, right)
    if dtype not in dtypes.INTEGERS:
        raise NotModelled("a remainder of floats")
    return each(z3.URem if not is_signed(dtype) else z3.SRem if call.attr("fmod") else operator.mod, left, right)


@means("Pow")
def _power(call):
    def power(base, exponent):
        if exponent < 1 or exponent % 1:
            raise NotModelled("a root or an inverse")
        return functools.reduce(operator.mul, [base] * int(exponent))

    return each(power, call.terms[0], call.numbers(1))


@means("BitShift")
def _shift(call):
    call.require(z3.ULT(count, bits(call.dtype)) for count in call.terms[1].flat)
    return each(operator.lshift if call.attr("direction") == "LEFT" else z3.LShR, *call.terms)


@means("Cast CastLike")
def _cast(call):
    return each(lambda a: cast(a, call.dtype, call.results[0].dtype), call.terms[0])


def _along(axis, function, array, count):
    """`function` makes a list of `count` of each list along the axis."""
    rows = np.moveaxis(array, axis, -1)
    result = np.empty((*rows.shape[:-1], count), object)
    for index in np.ndindex(rows.shape[:-1]):
        for place, term in enumerate(function(list(rows[index]))):
            result[(*index, place)] = term
    return np.moveaxis(result, -1, axis)


@means("ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean ReduceL1 ReduceSumSquare")
def _reduction(call):
    data, dtype, kind = call.terms[0], call.dtype, call.op.removeprefix("Reduce")
    if not data.size:
        return call.results[0].terms
    listed = call.attr("axes") if call.inputs[1:] in ([], [None]) else call.numbers(1).tolist()
    axes = listed or ([] if call.attr("noop_with_empty_axes") else range(data.ndim))
    # A mean of integers is that of their true sum.
    wide = dtypes.INT64 if kind == "Mean" and dtype in dtypes.INTEGERS else dtype
    first = {"L1": lambda a: _size(a, dtype), "SumSquare": lambda a: a * a}.get(kind, lambda a: cast(a, dtype, wide))
    join, total = _joins(wide).get({"Prod": "Mul"}.get(kind, kind), operator.add), each(first, data)
    for axis in axes:
        total = _along(axis, lambda row: [functools.reduce(join, row)], total, 1)
    if kind == "Mean":
        total = each(lambda a, count=data.size // total.size: cast(a / count, wide, dtype), total)
    return total.reshape(call.results[0].array.shape)


@means("CumSum")
def _running(call):
    data, axis, way = call.terms[0], call.numbers(1).item(), -1 if call.attr("reverse") else 1

    def sums(row):
        totals = list(itertools.accumulate(row[::way], initial=number(0, call.dtype)))
        return (totals[:-1] if call.attr("exclusive") else totals[1:])[::way]

    return _along(axis, sums, data, data.shape[axis])


def _in_order(row, dtype, *, largest):
    """The elements with their places, sorted. Of equal ones the earlier comes first."""
    pairs = [(term, number(place, dtypes.INT64)) for place, term in enumerate(row)]
    for end in reversed(range(len(pairs))):
        for place in range(end):
            one, other = pairs[place : place + 2]
            swaps = less(one[0], other[0], dtype) if largest else less(other[0], one[0], dtype)
            pairs[place : place + 2] = (
                tuple(z3.If(swaps, a, b) for a, b in zip(*sides)) for sides in ((other, one), (one, other))
            )
    return pairs


@means("TopK")
def _top(call):
    count, axis = call.results[0].array.shape[call.attr("axis")], call.attr("axis")
    ordered = functools.partial(_in_order, dtype=call.dtype, largest=call.attr("largest", 1))
    return [
        _along(axis, lambda row, side=side: [pair[side] for pair in ordered(row)[:count]], call.terms[0], count)
        for side in (0, 1)
    ]


@means("ArgMax ArgMin Hardmax")
def _place_of_the_extreme(call):
    data, axis, way = call.terms[0], call.attr("axis"), -1 if call.attr("select_last_index") else 1

    def place(row):
        first = _in_order(row[::way], call.dtype, largest=call.op != "ArgMin")[0][1]
        return first if way > 0 else len(row) - 1 - first

    if call.op != "Hardmax":
        return _along(axis, lambda row: [place(row)], data, 1).reshape(call.results[0].array.shape)
    if call.opset < 13:
        data, axis = data.reshape(np.prod(data.shape[:axis], dtype=int), np.prod(data.shape[axis:], dtype=int)), 1

    def marks(row):
        return [cast(place(row) == own, dtypes.BOOL, call.dtype) for own in range(len(row))]

    return _along(axis, marks, data, data.shape[axis]).reshape(call.terms[0].shape)


@means("MatMul Einsum")
def _products(call):
    if not all(array.size for array in call.terms):
        return call.results[0].terms
    return np.matmul(*call.terms) if call.op == "MatMul" else np.einsum(call.attr("equation"), *call.terms)


def _points_at(call, index, size):
    """For each place on the axis, that the index names it."""
    call.require([z3.And(index >= -size, index < size)])
    return [z3.Or(index == place, index == place - size) for place in range(size)]


def _places(call):
    """For each element of a gathered result, or of the updates: where it lies in the data, and under what condition."""
    data, indices = call.terms[:2]
    shape = (call.terms[2] if call.op.startswith("Scatter") else call.results[0].array).shape
    axis, batch = call.attr("axis", 0) % data.ndim, call.attr("batch_dims", 0)
    for index in np.ndindex(shape):
        if call.op.endswith("ND"):
            front, named, back = index[:batch], list(indices[index[: indices.ndim - 1]]), index[indices.ndim - 1 :]
        elif call.op == "Gather":
            front, named, back = (
                index[:axis],
                [indices[index[axis : axis + indices.ndim]]],
                index[axis + indices.ndim :],
            )
        else:
            front, named, back = index[:axis], [indices[index]], index[axis + 1 :]
        options = [enumerate(_points_at(call, term, size)) for term, size in zip(named, data.shape[len(front) :])]
        ways = (zip(*way) for way in itertools.product(*options))
        found = [((*front, *places, *back), z3.simplify(z3.And(*tests))) for places, tests in ways]
        yield index, [(place, test) for place, test in found if not z3.is_false(test)]


@means("Gather GatherElements GatherND")
def _gather(call):
    result = np.empty(call.results[0].array.shape, object)
    for index, places in _places(call):
        result[index] = number(0, call.dtype)
        for place, test in places:
            result[index] = z3.If(test, call.terms[0][place], result[index])
    return result


@means("ScatterElements ScatterND")
def _scatter(call):
    join = _joins(call.dtype).get(call.attr("reduction", "none").title(), lambda _, update: update)
    result = call.terms[0].copy()
    for index, places in _places(call):
        for place, test in places:
            result[place] = z3.If(test, join(result[place], call.terms[2][index]), result[place])
    return result


@means("OneHot")
def _one_hot(call):
    depth, (off, on) = int(call.numbers(1).item()), call.terms[2]
    classes = np.expand_dims(call.terms[0], call.attr("axis"))
    return _along(
        call.attr("axis"),
        lambda row: [z3.If(z3.Or(row[0] == own, row[0] == own - depth), on, off) for own in range(depth)],
        classes,
        depth,
    )

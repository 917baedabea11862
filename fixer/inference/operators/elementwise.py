"""Operators that keep a shape or broadcast several."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import RANDOM, Fact, Shape
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, Undecided, infers, shaped
from ..traits import Trait, declare
from . import values


@infers(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Clip Cos Cosh Elu Erf Exp Expm1 Gelu HardSigmoid HardSwish "
    "IsInf IsNaN LeakyRelu Log Log1p LRN MeanVarianceNormalization Mish RegexFullMatch Selu Shrink Sigmoid "
    "Sign Sin Sinh Softplus Softsign Swish Tan Tanh ThresholdedRelu"
)
def same_shape(call: Call) -> Fact:
    fact = call.fact(0)
    if call.node.op == "Clip" and fact.value is not None and fact.dtype in dtypes.INTEGERS and fact.shape is not None:
        for index, bound in ((1, algebra.maximum), (2, algebra.minimum)):
            if (limit := call.given(index)) is not None:
                fact = shaped(fact.shape, values.mapped(bound, [fact, limit], fact.shape or (), fact.dtype), fact.dtype)
        return fact
    return Fact(0, fact.shape)


@infers("Softmax LogSoftmax Hardmax LpNormalization LogCumSumExp")
def along_axis(call: Call) -> Fact:
    shape = call.fact(0).shape
    if shape is not None and (call.node.opset >= 11 or "axis" in call.node.attrs):
        call.axis(call.attr("axis", -1), len(shape))
    return Fact(0, shape)


@infers("CumSum CumProd")
def cumulative(call: Call) -> Fact:
    shape, axis = call.fact(0).shape, call.scalar(1)
    if shape is not None and isinstance(axis, int):
        call.axis(axis, len(shape))
    return shaped(shape)


@infers("Trilu")
def trilu(call: Call) -> Fact:
    return shaped(call.ranked(0, 2))


@infers("Identity")
def identity(call: Call) -> Fact:
    return call.fact(0)


@infers("Dropout")
def dropout(call: Call) -> list[Fact]:
    if call.given(2) is not None and call.scalar(2) is not False:
        call.marks |= RANDOM
    return [shaped(call.fact(0).shape)] * 2


@infers("PRelu")
def prelu(call: Call) -> Fact:
    shape, slope = call.shape(0), call.fact(1).shape
    if call.node.opset < 7 or slope is None:
        return shaped(shape)
    call.broadcast(shape, slope)
    if len(slope) > len(shape) or any(a == 1 and b != 1 for a, b in zip(shape[::-1], slope[::-1])):
        # The spec keeps the shape and onnxruntime broadcasts it.
        return shaped(None)
    return shaped(shape)


@infers("Cast CastLike")
def cast(call: Call) -> Fact:
    source = call.fact(0)
    target = call.fact(1).dtype if call.node.op == "CastLike" else call.attr("to")
    if isinstance(target, str):
        target = dtypes.BY_NAME[target.lower()]
    if call.node.op == "Cast" and not dtypes.is_known(target):
        call.fail("form", f"'to' is {target}, which is no element type")
    value = None
    if source.value is not None and source.shape is not None and target in values.FOLLOWED_TYPES:
        if source.numbers is not None:
            value = dtypes.converted(source.numbers, target)
            if (
                source.dtype in dtypes.FLOATS
                and target in dtypes.INTEGERS
                and not dtypes.fits(np.trunc(source.numbers), target)
            ):
                value = None
        elif target == dtypes.BOOL:
            value = values.mapped(lambda dim: algebra.sub(1, _is_equal(call, dim, 0)), [source], source.shape, target)
        elif target in (dtypes.INT32, dtypes.INT64):
            value = values.mapped(values.truncated, [source], source.shape, target)
        elif target in dtypes.FLOATS:
            value = source.value
    return Fact(target, source.shape, value)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Neg": np.negative, "Abs": np.abs,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal,
    "Equal": np.equal, "Less": np.less, "Greater": np.greater, "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "Not": np.logical_not, "Where": np.where, "Relu": lambda a: np.maximum(a, 0),
    "Mod": lambda a, b: np.mod(a, b) if (a >= 0).all() and (b > 0).all() else None,
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype) if (b == 2).all() else None,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Sum": lambda *arrays: functools.reduce(np.add, arrays),
}  # fmt: skip

_ON_SIZES: dict[str, Callable[..., Dim | None]] = {
    "Add": algebra.add, "Sub": algebra.sub, "Mul": algebra.mul, "Neg": lambda a: algebra.mul(a, -1),
    "Floor": algebra.floor, "Ceil": lambda a: algebra.mul(algebra.floor(algebra.mul(a, -1)), -1),
    "Less": values.is_less, "Greater": lambda a, b: values.is_less(b, a),
    "LessOrEqual": lambda a, b: algebra.sub(1, values.is_less(b, a)),
    "GreaterOrEqual": lambda a, b: algebra.sub(1, values.is_less(a, b)),
    "And": algebra.mul, "Or": lambda a, b: algebra.select(algebra.add(a, b), 1, 0), "Not": lambda a: algebra.sub(1, a),
    "Where": lambda c, a, b: algebra.select(c, a, b) if algebra.denominator(a) == algebra.denominator(b) == 1 else None,
    "Max": values.folded(algebra.maximum), "Min": values.folded(algebra.minimum), "Sum": values.folded(algebra.add),
    "Pow": lambda a, b: algebra.product([a] * b) if isinstance(b, int) and 0 <= b <= 4 else None,
}  # fmt: skip
_ON_SIZES["Abs"] = lambda a: _ON_SIZES["Max"](a, algebra.mul(a, -1))
_ON_SIZES["Relu"] = lambda a: _ON_SIZES["Max"](a, 0)
_PREDICATES = {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}


@infers(" ".join(_ON_NUMBERS) + " Mean BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat")
def arithmetic(call: Call) -> Fact:
    operands = [fact for fact in call.facts if fact is not None]
    shape = operands[0].shape
    if call.node.attrs.get("broadcast"):
        return Fact(0, shape)
    for fact in operands[1:]:
        shape = None if shape is None or fact.shape is None else call.broadcast(shape, fact.shape)
    if shape is None or all(fact.value is None for fact in operands) or not values.is_small(shape):
        return Fact(0, shape)
    return Fact(0, shape, _elements(call, operands, shape))


def _elements(call: Call, operands: list[Fact], shape: Shape) -> Array | None:
    """Those of a small result, as numbers or as sizes."""
    op, source = call.node.op, operands[-1 if call.node.op == "Where" else 0].dtype
    dtype = dtypes.BOOL if op in _PREDICATES else source
    if op in _ON_NUMBERS and all(fact.numbers is not None for fact in operands):
        with np.errstate(all="ignore"):
            result = _ON_NUMBERS[op](*(fact.value for fact in operands))
        return None if result is None else np.asarray(result)
    if op == "Where" and operands[0].numbers is not None:
        yes, no = values.padded(operands[1]), values.padded(operands[2])
        if yes is not None and no is not None:
            return values.array_of(np.where(operands[0].numbers, yes, no).ravel().tolist(), shape, dtype)
    if any(fact.value is None for fact in operands):
        return None
    return values.mapped(functools.partial(_on_sizes, call, source), operands, shape, dtype)


def _on_sizes(call: Call, dtype: int, *dims: Dim) -> Dim | None:
    op, in_float = call.node.op, dtype in dtypes.FLOATS
    if in_float and op not in ("Floor", "Ceil", "Neg") and not all(map(values.is_exact_in_float, dims)):
        return None
    if op == "Equal":
        return _is_equal(call, *dims)
    if op in ("Div", "Mod"):
        top, bottom = dims
        if bottom == 0 or algebra.denominator(bottom) != 1:
            return None
        if in_float:
            return algebra.exact_quotient(top, bottom) if op == "Div" else None
        is_size = call.inference.symbols.is_size
        if op == "Mod":
            return algebra.mod(top, bottom) if not call.attr("fmod") or is_size(top) else None
        if is_size(bottom) and (is_size(top) or algebra.at_least(top, 0)):
            return algebra.floordiv(top, bottom)
        # Integer division rounds toward zero.
        down, up = algebra.floordiv(top, bottom), algebra.ceildiv(top, bottom)
        return algebra.select(top, down, up) if is_size(bottom) else None
    return _ON_SIZES[op](*dims) if op in _ON_SIZES else None


def _is_equal(call: Call, a: Dim, b: Dim) -> Dim:
    for size, other in ((a, b), (b, a)):
        if isinstance(other, int) and other < 0 and call.inference.symbols.is_size(size):
            return 0
    gap = algebra.sub(a, b)
    return algebra.is_zero(algebra.mul(gap, algebra.denominator(gap)))


@infers("QuantizeLinear DequantizeLinear")
def quantization(call: Call) -> Fact:
    shape, scale, zero_point = call.fact(0).shape, call.fact(1), call.given(2)
    if shape is not None and scale.rank == 1 and scale.size not in (1, None) and not call.attr("block_size"):
        if call.node.opset < 13:
            call.fail("form", f"a scale for each channel needs opset 13, and the model declares {call.node.opset}")
        call.need(shape[call.axis(call.attr("axis"), len(shape))], "==", scale.size, "one scale for each channel")
    if call.node.op == "DequantizeLinear":
        return shaped(shape, dtype=call.attr("output_dtype") or scale.dtype)
    return shaped(shape, dtype=zero_point.dtype if zero_point else call.attr("output_dtype") or dtypes.BY_NAME["uint8"])


@infers("BatchNormalization InstanceNormalization GroupNormalization")
def channel_normalization(call: Call) -> list[Fact]:
    shape = call.ranked(0, 1 if call.node.op == "BatchNormalization" else 2)
    channels = shape[1] if len(shape) > 1 else 1
    for fact in call.facts[1:]:
        if fact is not None and fact.shape is not None and fact.rank == 1:
            channels = call.same(channels, fact.shape[0], "one parameter for each channel")
    if call.attr("spatial") == 0 and len(call.node.outputs) > 1:
        raise Undecided
    return [shaped(shape), *[shaped([channels])] * 4]


@infers("LayerNormalization RMSNormalization")
def layer_normalization(call: Call) -> list[Fact]:
    shape = call.shape(0)
    axis = call.axis(call.attr("axis"), len(shape))
    statistics = shaped(shape[:axis] + (1,) * (len(shape) - axis), dtype=call.attr("stash_type"))
    return [shaped(shape), statistics, statistics]


declare(
    Trait.NO_SUM | Trait.ELEMENTWISE,
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike "
    "Ceil Celu Clip Div Dropout Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish "
    "Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu "
    "Round Selu Shrink Sigmoid Sign Softplus Softsign Sqrt Sub Tanh ThresholdedRelu Trilu Where Xor",
)
declare(Trait.MOVES_ELEMENTS, "Identity Cast CastLike")
declare(Trait.NARROWS, "Cast CastLike Clip")
declare(Trait.NARROWS | Trait.ROUNDS, "Floor Ceil Round")
declare(Trait.AMPLIFIES, "Softmax LogSoftmax Exp")
declare(Trait.NO_SUM, "Hardmax")
declare(Trait.READS_NAN, "IsNaN")
declare(Trait.QUANTIZES, "QuantizeLinear DynamicQuantizeLinear")
declare(Trait.READS_QUANTIZED, "DequantizeLinear")

"""Operators that make a tensor from a shape or from nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...graph import dtypes, facts
from ...graph.facts import RANDOM, Fact, shape_text
from ...sizes import algebra
from ..call import Call, Undecided, infers, shaped
from ..traits import Trait, declare
from . import values
from .layout import as_size

_RANDOM = "RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli Multinomial"
_LITERALS = {"int": dtypes.INT64, "float": dtypes.FLOAT, "string": dtypes.STRING}


@infers("Constant")
def constant(call: Call) -> Fact:
    given = {name: value for name in call.node.attrs if (value := call.attr(name)) is not None}
    if len(given) != 1:
        raise Undecided
    ((name, value),) = given.items()
    if name in ("value", "sparse_value"):
        return call.inference.tensor_fact(value)
    dtype = _LITERALS[name.removeprefix("value_").removesuffix("s")]
    array = np.array(value, dtypes.to_numpy(dtype))
    return (
        facts.of_array(array) if dtype != dtypes.STRING and values.is_small(array.shape) else Fact(dtype, array.shape)
    )


@infers("ConstantOfShape")
def constant_of_shape(call: Call) -> Fact:
    tensor, target = call.attr("value"), call.elements(0)
    fill = facts.of_array(np.zeros(1, np.float32)) if tensor is None else call.inference.tensor_fact(tensor)
    if fill.shape != (1,):
        call.fail("form", f"its value is {fill}, and must be a vector of one element")
    if target is None:
        return Fact(fill.dtype)
    if any(isinstance(item, int) and item < 0 for item in target):
        call.fail("shape", f"the shape {shape_text(target)} holds a negative size")
    shape = tuple([as_size(call, item) for item in target])
    return values.moved(fill, shape, lambda array: np.full(shape, array[0]))


@infers("Range")
def range_(call: Call) -> Fact:
    start, limit, delta = (call.scalar(index) for index in range(3))
    if delta == 0:
        call.fail("shape", "delta is 0")
    if start is None or limit is None or not isinstance(delta, int | float):
        return call.unknown(1)
    dtype = call.fact(0).dtype
    if any(isinstance(item, float) and not item.is_integer() for item in (start, limit, delta)):
        return _fractional_range(call, start, limit, delta)
    start, limit, delta = (int(item) if isinstance(item, float) else item for item in (start, limit, delta))
    span = algebra.sub(limit, start) if delta > 0 else algebra.sub(start, limit)
    scale = algebra.denominator(span)
    count = algebra.ceildiv(algebra.mul(span, scale), abs(delta) * scale)
    if not call.inference.symbols.is_size(span):
        count = algebra.maximum(count, 0)
    if not values.is_small((count,), values.SYMBOLIC_ELEMENTS) or dtype not in values.FOLLOWED_TYPES:
        return shaped([count])
    return shaped(
        [count], values.array_of([algebra.add(start, delta * step) for step in range(count)], (count,), dtype)
    )


def _fractional_range(call: Call, start: Any, limit: Any, delta: float) -> Fact:
    if not all(isinstance(item, float) for item in (start, limit)):
        return call.unknown(1)
    # Runtimes divide in the operands' type or in double.
    with np.errstate(all="ignore"):
        steps = [(kind(limit) - kind(start)) / kind(delta) for kind in (np.float32, np.float64)]
    counts = {max(math.ceil(each), 0) for each in steps} if np.isfinite(steps).all() else set()
    return shaped(counts) if len(counts) == 1 else call.unknown(1)


@infers("EyeLike")
def eye_like(call: Call) -> Fact:
    return shaped(call.ranked(0, 2, 2), dtype=call.attr("dtype", call.fact(0).dtype))


@infers(_RANDOM)
def random(call: Call) -> Fact:
    call.marks |= RANDOM
    if not call.facts:
        return shaped(call.attr("shape"), dtype=call.attr("dtype"))
    shape = call.fact(0).shape
    if call.node.op == "Multinomial":
        shape = (call.fresh() if shape is None else call.ranked(0, 2, 2)[0], call.attr("sample_size"))
    return shaped(shape, dtype=call.attr("dtype", call.fact(0).dtype))


declare(Trait.NO_SUM, "Constant ConstantOfShape")
declare(Trait.NARROWS, "Range")
declare(Trait.RANDOM, _RANDOM)

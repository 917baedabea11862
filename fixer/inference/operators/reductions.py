"""Operators that reduce axes."""

from __future__ import annotations

import functools

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import Fact, Shape
from ...sizes import algebra
from ..call import Call, infers, shaped
from ..traits import Trait, declare
from . import values

_ON_SIZES = {
    "ReduceProd": algebra.mul,
    "ReduceSum": algebra.add,
    "ReduceMax": algebra.maximum,
    "ReduceMin": algebra.minimum,
}


def _reduced(call: Call, shape: Shape, axes: list[int]) -> Shape:
    if call.attr("keepdims"):
        return tuple([1 if axis in axes else dim for axis, dim in enumerate(shape)])
    return tuple([dim for axis, dim in enumerate(shape) if axis not in axes])


@infers(" ".join(_ON_SIZES) + " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare")
def reduce(call: Call) -> Fact:
    source, axes = call.fact(0), call.integers("axes")
    is_total = not call.has("axes") and not call.attr("keepdims") and not call.attr("noop_with_empty_axes")
    if is_total and source.shape is None:
        return shaped([])
    shape = call.shape(0)
    if axes is None and call.has("axes"):
        return _over_unknown_axes(call, shape)
    if not axes and call.attr("noop_with_empty_axes"):
        return shaped(shape)
    dims = _reduced(call, shape, call.axes(axes or range(len(shape)), len(shape)))
    return shaped(dims, _reduced_sizes(call, dims))


def _over_unknown_axes(call: Call, shape: Shape) -> Fact:
    if call.attr("keepdims"):
        return shaped(1 if dim == 1 else call.fresh() for dim in shape)
    count = call.fact("axes").size
    return shaped(None) if count is None else call.unknown(len(shape) - count)


def _reduced_sizes(call: Call, dims: Shape) -> Array | None:
    """The one element that a reduction of known integers leaves."""
    source = call.fact(0)
    items = call.elements(0) if source.value is not None and source.dtype in dtypes.INTEGERS else None
    if call.node.op not in _ON_SIZES or not items or None in items or any(dim != 1 for dim in dims):
        return None
    return values.array_of([functools.reduce(_ON_SIZES[call.node.op], items)], dims, source.dtype)


@infers("ArgMax ArgMin")
def arg_extreme(call: Call) -> Fact:
    shape = call.shape(0)
    return shaped(_reduced(call, shape, [call.axis(call.attr("axis"), len(shape))]))


@infers("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(call: Call) -> Fact:
    shape = call.ranked(0, 2)
    return shaped(shape[:2] + (1,) * (len(shape) - 2))


@infers("SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss")
def loss(call: Call) -> list[Fact]:
    scores = call.ranked(0, 2)
    labels = call.ranked(1, len(scores) - 1, len(scores) - 1)
    shape = [call.same(a, b, "the scores and the labels") for a, b in zip((scores[0], *scores[2:]), labels)]
    return [shaped(shape if call.attr("reduction") == "none" else []), shaped(scores)]


declare(Trait.NO_SUM, "ArgMax ArgMin ReduceMax ReduceMin")


declare(Trait.ONLY_ADDS, "ReduceSum ReduceMean ReduceL1 CumSum Sum Mean")
declare(Trait.TAKES_MASKS, "Softmax LogSoftmax ReduceLogSumExp ReduceMax")
declare(Trait.ORDERS, "TopK NonMaxSuppression")

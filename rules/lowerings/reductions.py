"""Reductions, running sums and searches along an axis."""

from __future__ import annotations

import functools

import numpy as np

from fixer.plugin import Builder, Form, Node, Phase, Value, dtypes, known, lowering, require, step_down

from ..formulas import along, flipped

_LATER = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_ALL = f"{_LATER} ReduceSum"
_PAIRS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
_COMPARED_ELEMENTS = 1024


@step_down(_LATER, 18)
@step_down("ReduceSum", 13)
def _axes_as_attribute(form: Form) -> None:
    axes = form.node.integers("axes")
    if axes:
        form.attrs.pop("noop_with_empty_axes", None)
    elif axes is not None:
        del form.inputs[1:]


def _axes(op: Builder, node: Node) -> list[int]:
    rank, given = op.rank(node.inputs[0]), node.input("axes")
    axes = [] if given is not None and given.fact.size == 0 else node.integers("axes")
    axes = known(axes, "the axes") if given else axes
    return (
        sorted({axis % rank for axis in axes}) if axes else [] if node.attr("noop_with_empty_axes") else [*range(rank)]
    )


@lowering("ReduceLogSumExp", order=Phase.SPECIFIC)
def log_sum_exp(op: Builder, node: Node) -> Value:
    """ReduceLogSumExp is written out with the largest element taken out first, so that it cannot overflow.

    example: (float[n,4] x) => (y) <int64[1] a = {1}> { y = ReduceLogSumExp(x, a) }
    """
    data, axes = node.inputs[0], _axes(op, node)
    require(op.dtype(data) in (dtypes.FLOAT16, dtypes.FLOAT, dtypes.DOUBLE))
    # An infinite top would be taken from itself.
    finite = np.finfo(dtypes.to_numpy(op.dtype(data)))
    top = op.Min(op.Max(op.reduce("Max", data, axes), finite.min), finite.max)
    result = op.Add(op.Log(op.reduce("Sum", op.Exp(op.Sub(data, top)), axes)), top)
    return result if node.attr("keepdims") else op.squeeze(result, axes)


@lowering("ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare ReduceMean ReduceMin")
def reduction_formula(op: Builder, node: Node) -> Value:
    """A reduction is written with ReduceSum, and ReduceMin with ReduceMax.

    example: (float[n,4] x) => (y) <int64[1] a = {1}> { y = ReduceL2<keepdims = 0>(x, a) }
    """
    x, axes, keep = node.inputs[0], _axes(op, node), bool(node.attr("keepdims"))
    dtype = op.dtype(x)
    if node.op == "ReduceMin":
        require(dtype in dtypes.FLOATS)
        return op.Neg(op.reduce("Max", op.Neg(x), axes, keep=keep))
    is_inexact = dtype in dtypes.INTEGERS and node.op in ("ReduceMean", "ReduceL2", "ReduceLogSum")
    if is_inexact:
        # The sum of integers may outgrow their type where its mean or its root does not.
        x = op.cast(x, dtypes.INT64 if node.op == "ReduceMean" else dtypes.DOUBLE)
    elif dtype in (dtypes.FLOAT16, dtypes.BFLOAT16):
        x = op.cast(x, dtypes.FLOAT)
    terms = op.Abs(x) if node.op == "ReduceL1" else op.Mul(x, x) if node.op in ("ReduceL2", "ReduceSumSquare") else x
    total = op.reduce("Sum", terms, axes, keep=keep)
    if node.op == "ReduceMean":
        # The mean of nothing is 0 in onnxruntime, and dividing an integer by 0 would stop the process.
        count = op.product(op.size(x, axis) for axis in axes)
        count = max(count, 1) if isinstance(count, int) else op.Max(op.cast(op.squeeze(count, [0]), op.dtype(x)), 1)
        total = op.Div(total, count)
    result = op.Sqrt(total) if node.op == "ReduceL2" else op.Log(total) if node.op == "ReduceLogSum" else total
    if is_inexact and node.op == "ReduceL2":
        # onnxruntime holds a norm that outgrows the type at its end, where a Cast would turn it negative.
        end = int(np.iinfo(dtypes.to_numpy(dtype)).max)
        return op.Where(op.Less(result, float(end)), op.cast(result, dtype), op.constant(end, dtype))
    return op.cast(result, dtype)


@lowering("ReduceSum ReduceMax ReduceMin ReduceProd ReduceMean", variants=("keep", "last"))
def plain_reduction(op: Builder, node: Node, form: str) -> Value:
    """A reduction gets explicit axes that it keeps, or runs along the rows of a matrix.

    example: (float[n,4,3] x) => (y) <int64[1] a = {1}> { y = ReduceSum<keepdims = 0>(x, a) }
    """
    x, axes, kind = node.inputs[0], _axes(op, node), node.op.removeprefix("Reduce")
    if form == "keep" or not axes:
        result = op.reduce(kind, x, axes)
        return result if node.attr("keepdims") else op.squeeze(result, axes)
    sizes, others = op.sizes(x), [axis for axis in range(op.rank(x)) if axis not in axes]
    sides = [op.product(sizes[axis] for axis in side) for side in (others, axes)]
    rows = op.reduce(kind, op.reshape(op.transpose(x, others + axes), sides), [1])
    kept = [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return op.reshape(rows, kept if node.attr("keepdims") else [sizes[axis] for axis in others])


@lowering(" ".join(_PAIRS))
def reduction_by_halves(op: Builder, node: Node) -> Value:
    """A reduction over static axes joins the two halves of each, again and again.

    example: (float[n,5] x) => (y) <int64[1] a = {1}> { y = ReduceProd(x, a) }
    """
    result, axes, pair = node.inputs[0], _axes(op, node), getattr(op, _PAIRS[node.op])
    for axis in axes:
        size, rests = op.static(result, axis), []
        require(size)
        while size > 1:
            rests += [op.slice(result, axis, size - 1, size)] if size % 2 else []
            size //= 2
            result = pair(op.slice(result, axis, 0, size), op.slice(result, axis, size, 2 * size))
        result = functools.reduce(pair, rests, result)
    return result if node.attr("keepdims") else op.squeeze(result, axes)


@lowering("ArgMax ArgMin")
def last_index(op: Builder, node: Node) -> Value:
    """`select_last_index` becomes a search for the first index in the reversed axis.

    example: (int32[n,4] x) => (y) { y = ArgMax<axis = 1, select_last_index = 1>(x) }
    """
    require(node.attr("select_last_index"))
    x, axis = node.inputs[0], node.attr("axis")
    [found] = op.copy(node, [flipped(op, x, axis)], select_last_index=None)
    return op.Sub(op.Sub(op.squeeze(op.vector([op.size(x, axis)]), [0]), 1), found)


@lowering("ArgMax ArgMin", variants=("keep", "compare"))
def index_by_comparison(op: Builder, node: Node, form: str) -> Value:
    """ArgMax and ArgMin keep their axis, or take the first place that equals the extreme.

    example: (float[n,4] x) => (y) { y = ArgMin<axis = 1, keepdims = 0>(x) }
    """
    axis = node.attr("axis") % op.rank(node.inputs[0])
    require(not node.attr("select_last_index"))
    if form == "keep":
        [found] = op.copy(node, axis=axis, keepdims=1)
    else:
        found = op.cast(_first_extreme(op, node), dtypes.INT64)
    return found if node.attr("keepdims") else op.squeeze(found, [axis])


def _first_extreme(op: Builder, node: Node) -> Value:
    """The index along the axis, which is kept, as a float where that holds it."""
    x, axis = node.inputs[0], node.attr("axis") % op.rank(node.inputs[0])
    size = op.static(x, axis)
    dtype = dtypes.FLOAT if size < 1 << 24 else dtypes.INT64
    is_best = op.Equal(x, op.reduce(node.op.removeprefix("Arg"), x, [axis]))
    # Where a NaN equals nothing, this gives the last index.
    ahead = along(op, op.constant(np.arange(size)[::-1], dtype), axis, op.rank(x))
    return op.Sub(size - 1, op.reduce("Max", op.Mul(op.cast(is_best, dtype), ahead), [axis]))


@lowering("TopK")
def top_by_ranks(op: Builder, node: Node) -> list[Value]:
    """TopK along a short static axis compares all pairs, and takes the elements with the first ranks.

    example: (float[n,4] x) => (y) <int64[1] k = {2}> { y, i = TopK(x, k) }
    """
    axis, indices = node.attr("axis"), op.cast(_top_indices(op, node), dtypes.INT64)
    values = op.GatherElements(op.move_axis(node.inputs[0], axis, -1), indices, axis=-1)
    return [op.move_axis(value, -1, axis) for value in (values, indices)]


def _top_indices(op: Builder, node: Node) -> Value:
    """As floats, along the last axis."""
    x, axis = node.inputs[0], node.attr("axis")
    size, count = op.static(x, axis), known(node.integers("k") or node.integers("K"), "k")[0]
    require(size <= _COMPARED_ELEMENTS, "its axis is too long to compare all pairs")
    rows = op.move_axis(x, axis, -1)
    others, own = op.unsqueeze(rows, [-1]), op.unsqueeze(rows, [-2])
    beats = (op.Greater if node.attr("largest", 1) else op.Less)(others, own)
    ties = op.Mul(op.cast(op.Equal(others, own), dtypes.FLOAT), np.triu(np.ones((size, size)), 1))
    ranks = op.reduce("Sum", op.Add(op.cast(beats, dtypes.FLOAT), ties), [-2])
    is_at = op.cast(op.Equal(ranks, np.arange(count)[:, None]), dtypes.FLOAT)
    return op.Min(op.reduce("Sum", op.Mul(is_at, np.arange(size)), [-1], keep=False), size - 1)


@lowering("Cast")
def index_without_int64(op: Builder, node: Node) -> Value:
    """The index from an ArgMax, an ArgMin or a TopK is found in floats, for a target that casts no int64.

    example: (float[n,4] x) => (y) { i = ArgMax<axis = 1>(x) y = Cast<to = 6>(i) }
    """
    require(node.inputs[0].producer)
    search = known(node.inputs[0].producer, "what it casts")
    require(search.is_op("ArgMax", "ArgMin", "TopK") and node.inputs[0] is search.outputs[-1])
    require(not search.attr("select_last_index"))
    if search.op == "TopK":
        found = op.move_axis(_top_indices(op, search), -1, search.attr("axis"))
    else:
        found = op.squeeze(_first_extreme(op, search), [] if search.attr("keepdims") else [search.attr("axis")])
    return op.cast(found, node.attr("to"))


@lowering("CumSum")
def forward_sum(op: Builder, node: Node) -> Value:
    """A reversed or exclusive CumSum becomes a plain one, with Slices around it.

    example: (float[n,4] x) => (y) <int64 a = {1}> { y = CumSum<exclusive = 1, reverse = 1>(x, a) }
    """
    require(node.attr("reverse") or node.attr("exclusive") or node.inputs[1].fact.rank)
    return _running(op, node, by_doubling=False)


@lowering("CumSum CumProd")
def running_by_doubling(op: Builder, node: Node) -> Value:
    """CumSum and CumProd along a static axis join each element with the one 1, 2, 4, ... indices before it.

    example: (float[n,5] x) => (y) <int64 a = {1}> { y = CumSum(x, a) }
    """
    return _running(op, node, by_doubling=True)


def _running(op: Builder, node: Node, *, by_doubling: bool) -> Value:
    x, axis = node.inputs[0], known(node.integers("axis"), "the axis")[0]
    pair, neutral = (op.Add, 0) if node.op == "CumSum" else (op.Mul, 1)
    x = flipped(op, x, axis) if node.attr("reverse") else x
    if node.attr("exclusive"):
        start = op.Expand(op.like(x, neutral), op.Shape(op.slice(x, axis, 0, 1)))
        x = op.concat([start, op.slice(x, axis, 0, -1)], axis)
    if by_doubling:
        size = op.static(node.inputs[0], axis)
        for step in (1 << power for power in range(max(size - 1, 0).bit_length())):
            later = pair(op.slice(x, axis, step, size), op.slice(x, axis, 0, size - step))
            x = op.concat([op.slice(x, axis, 0, step), later], axis)
    else:
        x = op.CumSum(x, op.constant(axis % op.rank(x)))
    return flipped(op, x, axis) if node.attr("reverse") else x

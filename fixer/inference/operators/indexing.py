"""Operators that pick or place elements."""

from __future__ import annotations

import numpy as np

from ...graph.dtypes import Array
from ...graph.facts import Fact, Shape
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, infers, replaced, shaped
from ..traits import Trait, declare
from . import values
from .last_index import last_element, last_tuple

# Exporters write "to the end" as any large number.
_FAR = 1_000_000_000


@infers("Slice")
def slice_(call: Call) -> Fact:
    shape, starts, ends = call.shape(0), call.elements("starts"), call.elements("ends")
    axes = call.integers("axes") if call.has("axes") else None if starts is None else range(len(starts))
    if axes is None:
        return call.unknown(len(shape))
    steps = call.elements("steps") if call.has("steps") else [1] * len(axes)
    starts, ends, steps = (part if part is not None else [None] * len(axes) for part in (starts, ends, steps))
    if not len(starts) == len(ends) == len(steps) == len(axes) or 0 in steps:
        call.fail("shape", "starts, ends, axes and steps must have one length, and no step may be 0")
    if len(set(call.axes(axes, len(shape)))) < len(axes):
        call.fail("shape", f"the axes {list(axes)} name one axis twice")
    dims, cuts = list(shape), [slice(None)] * len(shape)
    for axis, start, end, step in zip(call.axes(axes, len(shape)), starts, ends, steps):
        if start is None or end is None or not isinstance(step, int):
            dims[axis] = call.fresh()
        else:
            dims[axis] = call.or_fresh(_sliced_length(call, shape[axis], start, end, step))
        if isinstance(start, int) and isinstance(shape[axis], int):
            start = max(start, -shape[axis])
        cuts[axis] = slice(start, end, step)
    if not all(isinstance(part, int) for part in (*starts, *ends, *steps)):
        return shaped(dims)
    return values.moved(call.fact(0), tuple(dims), lambda array: array[tuple(cuts)])


def _sliced_length(call: Call, size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    def place(index: Dim, low: Dim, high: Dim) -> Dim:
        if isinstance(index, int) and not isinstance(size, int) and abs(index) >= _FAR:
            return high if index > 0 else low
        if call.inference.symbols.is_size(index) or algebra.at_least(index, 0):
            return algebra.minimum(index, high)
        from_end = algebra.maximum(algebra.add(index, size), low)
        return algebra.select(algebra.add(index, 1), algebra.minimum(index, high), from_end)

    if size == 0:
        return 0
    if step > 0:
        first, last = place(start, 0, size), place(end, 0, size)
        span = algebra.sub(last, first)
    elif isinstance(end, int) and end >= _FAR:
        # Here onnxruntime runs to the front and the spec gives nothing.
        return None
    else:
        first, last = place(start, 0, algebra.sub(size, 1)), place(end, -1, algebra.sub(size, 1))
        span = algebra.sub(first, last)
    ordered = step > 0 and (first == 0 or last == size)
    return algebra.ceildiv(span if ordered else algebra.maximum(span, 0), abs(step))


@infers("Gather")
def gather(call: Call) -> Fact:
    shape, indices = call.ranked(0, 1), call.fact(1).numbers
    axis = call.axis(call.attr("axis"), len(shape))
    dims = replaced(shape, axis, *call.shape(1))
    if indices is None:
        _need_room_for_the_last(call, shape, axis, [last_element(call.node.inputs[1])])
        return shaped(dims)
    if not (call.fact(0).size == 0 and 0 in dims):
        _need_room_for(call, indices, shape, axis)
    return values.moved(call.fact(0), dims, lambda array: array.take(indices, axis))


@infers("GatherElements")
def gather_elements(call: Call) -> Fact:
    if call.fact(0).shape is not None:
        rank = len(call.ranked(0, 1))
        call.axis(call.attr("axis"), rank)
        call.ranked(1, rank, rank)
        _need_room_for(call, call.fact(1).numbers, call.shape(0), call.attr("axis"))
        for axis, (size, taken) in enumerate(zip(call.shape(0), call.shape(1))):
            if axis != call.attr("axis") % rank:
                call.need(size, ">=", taken, f"the indices must not outgrow the data on axis {axis}")
    return shaped(call.shape(1))


@infers("GatherND")
def gather_nd(call: Call) -> Fact:
    shape, indices = call.ranked(0, 1), call.ranked(1, 1)
    if not isinstance(indices[-1], int):
        return shaped(None)
    used = call.attr("batch_dims", 0) + indices[-1]
    call.ranked(0, used)
    _need_room_for_tuples(call, shape, call.attr("batch_dims", 0))
    _need_room_for_the_last(call, shape, call.attr("batch_dims", 0), last_tuple(call.node.inputs[1]))
    return shaped(indices[:-1] + shape[used:])


@infers("ScatterElements Scatter")
def scatter_elements(call: Call) -> Fact:
    shape = call.ranked(0, 1)
    call.axis(call.attr("axis"), len(shape))
    for index in (1, 2):
        if call.fact(index).shape is not None:
            call.ranked(index, len(shape), len(shape))
    for places, updates in zip(call.fact(1).shape or (), call.fact(2).shape or ()):
        call.need(places, "==", updates, "one update for each index")
    _need_room_for(call, call.fact(1).numbers, shape, call.attr("axis"))
    return shaped(shape)


def _need_room_for(call: Call, indices: Array | None, shape: Shape, axis: int) -> None:
    if indices is not None and indices.size:
        low, high = int(indices.min()), int(indices.max())
        index = high if high >= -low else low
        call.need(shape[axis], ">=", max(high + 1, -low), f"axis {axis} must be long enough for the index {index}")


def _need_room_for_the_last(call: Call, shape: Shape, first: int, last: list[Dim | None]) -> None:
    """It ties a dynamic axis to those that its indices count along."""
    for axis, index in enumerate(last, first):
        if index is None or isinstance(index, int) or isinstance(shape[axis], int):
            continue
        if algebra.shape_on_inputs([shape[axis], index]):
            call.need(shape[axis], ">=", algebra.add(index, 1), f"axis {axis} must be long enough for its indices")


def _need_room_for_tuples(call: Call, shape: Shape, first: int) -> None:
    indices = call.fact(1).numbers
    for place in range(indices.shape[-1]) if indices is not None and indices.ndim else ():
        _need_room_for(call, indices[..., place] if indices is not None else None, shape, first + place)


@infers("ScatterND")
def scatter_nd(call: Call) -> Fact:
    shape, places, given = (call.fact(index).shape for index in range(3))
    if shape is not None and places and isinstance(places[-1], int):
        call.ranked(0, places[-1])
        _need_room_for_tuples(call, shape, 0)
        wanted = places[:-1] + shape[places[-1] :]
        for size, update in zip(wanted, () if given is None else call.ranked(2, len(wanted), len(wanted))):
            call.need(size, "==", update, "one update for each index")
    data, indices, updates = values.padded(call.fact(0)), call.fact(1).numbers, values.padded(call.fact(2))
    if data is None or indices is None or updates is None or call.attr("reduction", "none") != "none":
        return shaped(call.fact(0).shape)
    data[tuple(np.moveaxis(indices, -1, 0))] = updates
    return shaped(data.shape, values.array_of(data.ravel().tolist(), data.shape, call.fact(0).dtype))


@infers("TopK")
def top_k(call: Call) -> list[Fact]:
    shape, count = call.ranked(0, 1), call.size("k" if call.node.opset < 10 else "K")
    axis = call.axis(call.attr("axis"), len(shape))
    call.need(shape[axis], ">=", count, "the axis must hold K elements")
    return [shaped(replaced(shape, axis, count))] * 2


@infers("OneHot")
def one_hot(call: Call) -> Fact:
    shape = call.shape(0)
    axis = call.axis(call.attr("axis"), len(shape) + 1)
    depth = call.scalar(1)
    return shaped(
        (
            *shape[:axis],
            call.or_fresh(depth if isinstance(depth, float | None) else algebra.floor(depth)),
            *shape[axis:],
        )
    )


@infers("NonZero")
def non_zero(call: Call) -> Fact:
    shape, numbers = call.shape(0), call.fact(0).numbers
    if not shape:
        return call.unknown(2)
    if numbers is not None:
        found = np.array(np.nonzero(numbers), np.int64)
        return shaped(found.shape, found)
    source = call.node.inputs[0].producer
    # Old torch writes arange(n) as the places of n ones.
    filled = source is not None and source.is_op("ConstantOfShape") and (fill := source.attr("value")) is not None
    if filled and np.all(call.inference.tensor_fact(fill).numbers):
        return shaped([len(shape), algebra.product(shape)])
    return shaped([len(shape), call.fresh(at_most=algebra.product(shape))])


@infers("Compress")
def compress(call: Call) -> Fact:
    axis, condition = call.attr("axis"), call.fact(1)
    count = call.fresh(algebra.product(call.shape(1))) if condition.numbers is None else None
    shape = (algebra.product(call.shape(0)),) if axis is None else call.shape(0)
    axis = call.axis(axis or 0, len(shape))
    if condition.numbers is not None and isinstance(shape[axis], int):
        count = int(condition.numbers.ravel()[: shape[axis]].sum())
    return shaped(replaced(shape, axis, call.or_fresh(count)))


@infers("Unique")
def unique(call: Call) -> list[Fact]:
    axis = call.attr("axis")
    shape = (algebra.product(call.shape(0)),) if axis is None else call.shape(0)
    axis = call.axis(axis or 0, len(shape))
    count = call.fresh(at_most=shape[axis])
    return [shaped(replaced(shape, axis, count)), shaped([count]), shaped([shape[axis]]), shaped([count])]


@infers("NonMaxSuppression")
def non_max_suppression(call: Call) -> Fact:
    boxes, scores = call.ranked(0, 3, 3), call.ranked(1, 3, 3)
    call.need(boxes[2], "==", 4, "a box has four coordinates")
    call.need(boxes[0], "==", scores[0], "the boxes and the scores must have one batch")
    call.need(boxes[1], "==", scores[2], "one score for each box")
    return shaped([call.fresh(at_most=algebra.product(scores)), 3])


declare(Trait.NO_SUM | Trait.MOVES_ELEMENTS, "Slice")
declare(Trait.NO_SUM, "Compress Gather GatherElements GatherND NonZero OneHot TopK")


declare(Trait.SIZE_FROM_VALUES, "NonZero NonMaxSuppression Unique Compress Loop")

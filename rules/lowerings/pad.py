"""Pad."""

from __future__ import annotations

import math

import numpy as np

from fixer.plugin import (
    END,
    OVERRIDABLE,
    Builder,
    Form,
    Node,
    Phase,
    Size,
    Value,
    algebra,
    counting,
    dtypes,
    known,
    lowering,
    require,
    step_down,
)

from ..padding import amounts
from ..size_writer import SizeWriter


@step_down("Pad", 19)
def _no_wrapping(form: Form) -> None:
    require(form.attrs.get("mode") != "wrap", "before opset 19 a Pad does not wrap")


def _padded(op: Builder, node: Node, x: Value, found: list[tuple[int, int, int]]) -> Value:
    pads = np.zeros((2, op.rank(x)), np.int64)
    for axis, before, after in found:
        pads[:, axis] = max(before, 0), max(after, 0)
    fill = node.input(2) or node.attr("value")
    return op.Pad(x, pads.ravel(), fill, mode=node.attr("mode"), opset=max(node.opset, 19)) if pads.any() else x


@lowering("Pad", order=Phase.SPECIFIC)
def negative_pad(op: Builder, node: Node) -> Value:
    """A Pad that crops by negative amounts leaves the cropping to Slice.

    example: (float[n,4] x) => (y) <int64[4] p = {0, -1, 1, 2}> { y = Pad(x, p) }
    """
    found = amounts(node)
    crops = [(axis, max(-start, 0), end if end < 0 else END) for axis, start, end in found if min(start, end) < 0]
    require(crops)
    axes, starts, ends = map(list, zip(*crops))
    # A crop may reach into the filling at the other end. The other modes copy from what the crop leaves.
    if node.attr("mode") == "constant":
        return op.Slice(_padded(op, node, node.inputs[0], found), starts, ends, axes)
    return _padded(op, node, op.Slice(node.inputs[0], starts, ends, axes), found)


@lowering("Pad")
def pad_of_all_axes(op: Builder, node: Node) -> Value:
    """A Pad with `axes` gets amounts for every axis.

    example: (float[n,4] x) => (y) <int64[2] p = {1, 2}, int64[1] a = {-1}> { y = Pad(x, p, , a) }
    """
    require(node.input("axes"))
    rank = op.rank(node.inputs[0])
    axes = [axis % rank for axis in known(node.integers("axes"), "the axes")]
    indices = [axes.index(a) + side * len(axes) if a in axes else -1 for side in (0, 1) for a in range(rank)]
    pads = op.Gather(op.concat([node.inputs[1], op.constant([0])], 0), indices)
    return op.copy(
        node, [node.inputs[0], pads if pads.constant is None else op.constant(pads.constant), node.input(2)]
    )[0]


def _wrapped_edge(op: Builder, x: Value, axis: int, count: int) -> Value:
    """The first `count` elements of the endless repetition, or for a negative count the last."""
    if algebra.at_least(op.shape(x)[axis], abs(count)):
        return op.slice(x, axis, count) if count < 0 else op.slice(x, axis, 0, count)
    # Some runtimes' Mod takes the sign of the dividend, so the indices are counted from the near end.
    steps = op.constant(counting(abs(count))[:: -1 if count < 0 else 1], dtypes.INT32)
    indices = op.Mod(steps, op.cast(op.vector([op.size(x, axis)]), dtypes.INT32))
    return op.Gather(x, op.Sub(-1, indices) if count < 0 else indices, axis=axis)


@lowering("Pad")
def wrap_pad(op: Builder, node: Node) -> Value:
    """A Pad that wraps around joins the ends on with Concat, also where the padding is longer than the axis.

    example at opset 19: (float[n,4] x) => (y) <int64[4] p = {0, 1, 0, 2}> { y = Pad<mode = "wrap">(x, p) }
    """
    x, found = node.inputs[0], amounts(node)
    require(node.attr("mode") == "wrap" and found and min(min(each[1:]) for each in found) >= 0)
    for axis, before, after in found:
        head, tail = ([_wrapped_edge(op, x, axis, count)] if count else [] for count in (-before, after))
        x = op.concat([*head, x, *tail], axis)
    return x


@lowering("Pad")
def pad_by_concat(op: Builder, node: Node) -> Value:
    """A Pad by constant amounts joins on a filling, or the elements that it copies.

    example: (float[n,4] x) => (y) <int64[4] p = {0, 1, 0, 2}> { y = Pad<mode = "reflect">(x, p) }
    """
    x, found, mode = node.inputs[0], amounts(node), node.attr("mode")
    require(mode != "wrap" and found and min(min(each[1:]) for each in found) >= 0)
    for axis, before, after in found:
        size = op.shape(x)[axis]
        if mode == "constant":
            fill = op.reshape(node.input(2) or op.like(x, node.attr("value", 0)), [])
            shapes = ([count if a == axis else op.size(x, a) for a in range(op.rank(x))] for count in (before, after))
            head, tail = (op.Expand(fill, op.vector(shape)) for shape in shapes)
        else:
            require(size != 0)
            steps = counting(max(before, after) + 1) * (mode == "reflect")
            if isinstance(size, int):
                steps = np.pad(np.arange(size), (0, len(steps)), "reflect")[steps]
            head, tail = (
                op.Gather(x, indices, axis=axis) for indices in (steps[before:0:-1], -1 - steps[1 : after + 1])
            )
        x = op.concat([*[head] * bool(before), x, *[tail] * bool(after)], axis)
    return x


@lowering("Pad")
def pad_by_places(op: Builder, node: Node) -> Value:
    """A Pad by computed amounts that copies elements becomes a Gather along each axis.

    example: (float[n,4] x) => (y) <int64[2] z = {0, 1}> { s = Shape(x) p = Concat<axis = 0>(z, s) y = Pad<mode =
        "edge">(x, p) }
    """
    x, mode = node.inputs[0], node.attr("mode")
    require(mode != "constant" and node.input(1) and not node.input("axes") and not amounts(node))
    rank, pads = op.rank(x), node.inputs[1]
    for axis in range(rank):
        if pads.fact.value is not None and pads.fact.value[axis] == 0 == pads.fact.value[rank + axis]:
            continue
        before, after = (op.slice(pads, 0, place, place + 1) for place in (axis, rank + axis))
        size = op.vector([op.size(x, axis)])
        count = op.Add(op.Add(size, before), after)
        # A negative amount crops first, and what is left is copied from.
        first = op.Max(op.Neg(before), 0)
        size = op.Add(op.Sub(size, first), op.Min(after, 0))
        indices, last = op.Sub(op.arange(count), op.Max(before, 0)), op.Sub(size, 1)
        if mode == "reflect":
            indices = op.Sub(last, op.Abs(op.Sub(last, op.Abs(indices))))
        indices = op.Mod(indices, op.Max(size, 1)) if mode == "wrap" else op.Min(op.Max(indices, 0), last)
        x = op.Gather(x, op.Add(indices, first), axis=axis)
    return x


@lowering("Pad", order=Phase.SPECIFIC, cures=["Undetermined symbol in expression"])
def dynamic_pad(op: Builder, node: Node) -> Value:
    """A Pad by amounts that follow from dynamic sizes joins on an expanded filling.

    Where an amount may turn out negative, more is joined on, and a constant number is cut off again.

    example: (float[n] x) => (y) <int64[1] two = {2}> { s = Shape(x) p = Concat<axis = 0>(two, s) y = Pad(x, p) }
    """
    x, pads, sizes = node.inputs[0], node.input("pads"), SizeWriter.around(node)
    require(pads and pads.fact.numbers is None and not pads.fact.marks & OVERRIDABLE)
    require(not node.input("axes") and node.attr("mode") == "constant")
    dims = known(node.inputs[1].fact.value, "the amount").tolist()
    require(all(sizes.has(amount) and algebra.lower_bound(amount, 0) > -math.inf for amount in dims))
    fill, rank = node.input(2) or op.like(x, 0), op.rank(x)
    for axis, pair in enumerate(zip(dims, dims[rank:])):
        surplus = [max(0, -int(algebra.lower_bound(amount, 0))) for amount in pair]
        head, tail = (
            [op.Expand(fill, op.vector(sizes.size(op, count) if a == axis else op.size(x, a) for a in range(rank)))]
            if count != 0
            else []
            for count in map(algebra.add, pair, surplus)
        )
        x = op.concat([*head, x, *tail], axis)
        if any(surplus):
            x = op.slice(x, axis, surplus[0], -surplus[1] or END)
    return x


@lowering("Pad", order=Phase.SEARCH, variants=("joined", "gathered"))
def computed_pad(op: Builder, node: Node, how: str) -> Value:
    """A Pad by any computed amounts joins a filling on, and cuts or gathers what the amounts leave.

    example: (float[n] x) => (y) <int64[1] one = {1}, int64[1] six = {6}> { s = Shape(x) d = Sub(six, s) p =
        Concat<axis = 0>(one, d) y = Pad(x, p) }
    """
    x, pads = node.inputs[0], node.input("pads")
    require(pads and pads.fact.numbers is None and not node.input("axes") and node.attr("mode") == "constant")
    pads, rank, writer = node.inputs[1], op.rank(x), SizeWriter.around(node)
    fill = op.reshape(node.input(2) or op.like(x, 0), [])
    dims = [None] * 2 * rank if pads.fact.value is None else pads.fact.value.tolist()

    def filling(axis: int, count: Size) -> Value:
        return op.Expand(fill, op.vector(count if a == axis else op.size(x, a) for a in range(rank)))

    for axis in (axis for axis in range(rank) if (dims[axis], dims[rank + axis]) != (0, 0)):
        before, after = (
            writer.vector(op, [dims[place]]) if writer.has(dims[place]) else op.slice(pads, 0, place, place + 1)
            for place in (axis, rank + axis)
        )
        size, wanted = op.vector([op.size(x, axis)]), (node.outputs[0].fact.shape or [None] * rank)[axis]
        count = writer.vector(op, [wanted]) if writer.has(wanted) else op.Add(op.Add(size, before), after)
        if how == "gathered":
            # Some runtimes hold int64 in a symbolic type, and compare that wrongly.
            places, before, size = (op.Cast(value, to=dtypes.INT32) for value in (op.arange(count), before, size))
            places = op.Sub(places, before)
            is_inside = op.And(op.Greater(places, -1), op.Less(places, size))
            x = op.Gather(op.concat([x, filling(axis, 1)], axis), op.Where(is_inside, places, size), axis=axis)
        elif dims[axis] == 0:
            x = op.slice(op.concat([x, filling(axis, op.Max(after, 0))], axis), axis, 0, count)
        else:
            joined = op.concat([filling(axis, op.Max(before, 0)), x, filling(axis, op.Max(after, 0))], axis)
            start = op.Max(op.Neg(before), 0)
            x = op.slice(joined, axis, start, op.Add(start, count))
    return x

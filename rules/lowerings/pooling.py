"""Pools."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from fixer.plugin import END, Builder, Form, Node, Value, dtypes, lowering, require, step_down, windows

from ..formulas import along
from ..windows import padded, pads_of

_SLICED_PLACES = 512


@step_down("AveragePool", 19)
@step_down("LpPool", 18)
def _without_dilation(form: Form) -> None:
    if set(form.attrs.get("dilations", ())) <= {1}:
        form.attrs.pop("dilations", None)


@lowering("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool_by_reduction(op: Builder, node: Node) -> Value:
    """A global pool becomes a reduction.

    example: (float[n,2,6,5] x) => (y) { y = GlobalAveragePool(x) }
    """
    x = node.inputs[0]
    axes = range(2, op.rank(x))
    if node.op != "GlobalLpPool":
        return op.reduce("Max" if node.op == "GlobalMaxPool" else "Mean", x, axes)
    power = node.attr("p")
    return op.Pow(op.reduce("Sum", op.Pow(op.Abs(x), op.like(x, power)), axes), op.like(x, 1 / power))


def _lowest(op: Builder, x: Value) -> float:
    return -math.inf if op.dtype(x) in dtypes.FLOATS else int(np.iinfo(dtypes.to_numpy(op.dtype(x))).min)


def _overhang(op: Builder, node: Node, pads: list[int]) -> list[int]:
    """The pads, with what `ceil_mode` lets the last window reach beyond them."""
    kernel, pads = node.attr("kernel_shape"), list(pads)
    for axis, window in enumerate(windows(node, kernel)) if node.attr("ceil_mode") else ():
        reach = (op.static(node.outputs[0], axis + 2) - 1) * window.stride + window.extent
        pads[len(kernel) + axis] = max(reach - op.static(node.inputs[0], axis + 2) - pads[axis], 0)
    return pads


@lowering("MaxPool AveragePool")
def pool_after_padding(op: Builder, node: Node) -> Value:
    """A pool leaves its padding, and what `ceil_mode` adds, to a Pad.

    example: (float[n,2,6,5] x) => (y) { y = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], strides = [2,
        2]>(x) }
    """
    x, pads = node.inputs[0], pads_of(node, node.attr("kernel_shape"))
    whole = _overhang(op, node, pads)
    require((any(whole) or node.attr("ceil_mode")) and not any(node.outputs[1:]))

    def pooled(image: Value) -> Value:
        return op.copy(node, [image], auto_pad=None, pads=None, ceil_mode=None, count_include_pad=None)[0]

    if node.op == "MaxPool":
        return pooled(padded(op, x, whole, _lowest(op, x)))
    if node.attr("count_include_pad") and whole == pads:
        return pooled(padded(op, x, pads))
    return op.Div(pooled(padded(op, x, whole)), pooled(_counted(op, node, pads, whole)))


def _counted(op: Builder, node: Node, pads: list[int], whole: list[int]) -> Value:
    """Ones at the indices that an average counts."""
    x = node.inputs[0]
    ones = op.filled([1, 1, *op.sizes(x)[2:]], 1, op.dtype(x))
    if node.attr("count_include_pad"):
        is_disputed = whole != pads and max(node.attr("dilations") or [1]) > 1
        require(not is_disputed, "onnxruntime and the reference differ on what its last window counts")
        return padded(op, padded(op, ones, pads, 1), [all_ - own for all_, own in zip(whole, pads)])
    return padded(op, ones, whole)


def _shifted(op: Builder, node: Node, image: Value) -> Iterator[Value]:
    """For each place in the kernel, what it covers in every window of the padded image."""
    kernel = node.attr("kernel_shape")
    require(math.prod(kernel) <= _SLICED_PLACES, "its kernel is too large")
    slides, dilations = windows(node, kernel), node.attr("dilations") or [1] * len(kernel)
    for offset in np.ndindex(*kernel):
        starts = [place * dilation for place, dilation in zip(offset, dilations)]
        ends = [start + 1 - window.extent or END for start, window in zip(starts, slides)]
        yield op.Slice(image, starts, ends, list(range(2, len(kernel) + 2)), [window.stride for window in slides])


@lowering("MaxPool AveragePool LpPool")
def pool_by_slices(op: Builder, node: Node) -> list[Value]:
    """Any pool joins one strided Slice for each place in its kernel. That also gives MaxPool's indices.

    example: (float[n,2,6,5] x) => (y) { y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x) }
    """
    x, pads = node.inputs[0], pads_of(node, node.attr("kernel_shape"))
    whole = _overhang(op, node, pads)

    def total(image: Value) -> Value:
        return functools.reduce(op.Add, _shifted(op, node, image))

    if node.op == "AveragePool":
        return [op.Div(total(padded(op, x, whole)), total(_counted(op, node, pads, whole)))]
    if node.op == "LpPool":
        powers = op.Pow(op.Abs(padded(op, x, whole)), op.like(x, node.attr("p")))
        return [op.Pow(total(powers), op.like(x, 1 / node.attr("p")))]
    best, *others = _shifted(op, node, padded(op, x, whole, _lowest(op, x)))
    if not any(node.outputs[1:]):
        return [functools.reduce(op.Max, others, best)]
    sizes = op.sizes(x)
    order = [0, 1, *range(2, len(sizes))[:: -1 if node.attr("storage_order") else 1]]
    numbers = op.transpose(op.reshape(op.arange(op.product(sizes)), [sizes[axis] for axis in order]), order)
    place, *places = _shifted(op, node, padded(op, numbers, whole, -1))
    for other, its_place in zip(others, places):
        wins = op.Or(op.Greater(other, best), op.Less(place, 0))
        best, place = op.Where(wins, other, best), op.Where(wins, its_place, place)
    return [best, place]


@lowering("MaxUnpool")
def unpool_by_scatter(op: Builder, node: Node) -> Value:
    """MaxUnpool scatters into zeros.

    example: (float[n,2,4,4] x) => (y) { p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) y =
        MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i) }
    """
    x, indices = node.inputs[:2]
    sizes = op.sizes(x)
    for axis, window in enumerate(windows(node, node.attr("kernel_shape")), 2):
        sizes[axis] = (op.static(x, axis) - 1) * window.stride + window.extent - window.before - window.after
    if (shape := node.input(2)) is not None:
        sizes = [op.slice(shape, 0, axis, axis + 1) for axis in range(len(sizes))]
    zeros = op.filled([op.product(sizes)], 0, op.dtype(x))
    return op.reshape(op.ScatterND(zeros, along(op, op.Reshape(indices, [-1]), 0, 2), op.Reshape(x, [-1])), sizes)

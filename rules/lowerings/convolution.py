"""Convolutions."""

from __future__ import annotations

import itertools
import math

import numpy as np

from fixer.plugin import END, Builder, FailureKind, Node, Phase, Value, known, lowering, require, windows

from ..formulas import along
from ..windows import kernel_of, padded, pads_of, static_pads

_SHIFTS = 25
_BLOCK = 32
_SLIDING = "Conv ConvTranspose MaxPool AveragePool LpPool"


@lowering("Conv ConvInteger QLinearConv MaxPool AveragePool LpPool")
def dilated_auto_pad(op: Builder, node: Node) -> list[Value]:
    """`auto_pad` is written out as pads, which onnxruntime needs for a dilated convolution.

    With a stride over a dynamic size the pads depend on that size, and a Pad before the node computes them.

    example: (float[n,2,6,5] x, float[3,2,2,3] w) => (y) { y = Conv<auto_pad = "SAME_LOWER">(x, w) }
    """
    mode = node.attr("auto_pad")
    require(mode not in ("NOTSET", ""))
    kernel = kernel_of(op, node)
    if (pads := static_pads(node, kernel)) is not None:
        return op.copy(node, auto_pad=None, pads=pads)
    require(node.op == "Conv", "its pads depend on a dynamic size")
    slides, image = windows(node, kernel), node.inputs[0]
    last, steps = op.Sub(op.Shape(image), 1), [1, 1, *(window.stride for window in slides)]
    total = op.Sub([0, 0, *(window.extent - 1 for window in slides)], op.Sub(last, op.Mul(op.Div(last, steps), steps)))
    total = op.Max(total, 0) if any(window.extent < window.stride for window in slides) else total
    small = op.Div(total, 2)
    sides = [small, op.Sub(total, small)][:: 1 if mode == "SAME_UPPER" else -1]
    return op.copy(node, [op.Pad(image, op.concat(sides, 0)), node.inputs[1], node.input(2)], auto_pad=None, pads=None)


@lowering("Conv")
def padding_before(op: Builder, node: Node) -> list[Value]:
    """A convolution leaves its padding to a Pad, and states its kernel's size.

    example: (float[n,2,6,5] x, float[3,2,2,3] w) => (y) { y = Conv<pads = [1, 0, 2, 1]>(x, w) }
    """
    kernel = kernel_of(op, node)
    pads = pads_of(node, kernel)
    require(any(pads) or "kernel_shape" not in node.attrs)
    inputs = [padded(op, node.inputs[0], pads), node.inputs[1], node.input(2)]
    return op.copy(node, inputs, auto_pad=None, pads=None, kernel_shape=kernel)


@lowering("Conv", kinds=(FailureKind.WRONG_VALUES, FailureKind.ATTRIBUTE, FailureKind.FALLBACK), order=Phase.SEARCH)
def shifted_channels(op: Builder, node: Node) -> Value:
    """A dilated convolution becomes one of a single point, over shifted copies of its input as further channels.

    example: (float[n,2,9] x, float[3,2,3] w) => (y) { y = Conv<dilations = [2], pads = [1, 2], strides = [2]>(x, w) }
    """
    kernel = kernel_of(op, node)
    slides, rank = windows(node, kernel), len(kernel)
    dilations = node.attr("dilations") or [1] * rank
    require(node.attr("group") == 1 and math.prod(kernel) <= _SHIFTS and max(dilations) > 1)
    image, copies = padded(op, node.inputs[0], pads_of(node, kernel)), []
    for offsets in itertools.product(*map(range, kernel)):
        copy = image
        for axis, (offset, size, dilation) in enumerate(zip(offsets, kernel, dilations), 2):
            behind = (size - 1 - offset) * dilation
            copy = op.slice(copy, axis, offset * dilation, -behind or END)
        copies.append(copy)
    weight = op.Reshape(op.move_axis(node.inputs[1], 1, -1), [0, -1, *[1] * rank])
    return op.Conv(op.concat(copies, 1), weight, node.input(2), strides=[each.stride for each in slides])


@lowering(_SLIDING)
def signal_as_image(op: Builder, node: Node) -> Value:
    """A convolution or pool over one axis runs over an image that is one row high.

    example: (float[n,2,t] x, float[3,2,3] w) => (y) { y = Conv<pads = [1, 2], strides = [2]>(x, w) }
    """
    require(op.rank(node.inputs[0]) == 3 and not any(node.outputs[1:]))
    fillers = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}
    attrs = {name: [filler, *node.attr(name)] for name, filler in fillers.items() if node.attr(name)}
    attrs |= {"pads": [0, pads[0], 0, pads[1]]} if (pads := node.attr("pads")) else {}
    inputs = [*(op.unsqueeze(value, [2]) for value in node.inputs[:2]), *node.inputs[2:]]
    return op.squeeze(op.copy(node, inputs, **attrs)[0], [2])


@lowering("ConvTranspose")
def transposed_as_plain(op: Builder, node: Node) -> Value:
    """ConvTranspose becomes a Conv, with the mirrored weight, over the input with zeros between its elements.

    example: (float[n,2,4,3] x, float[2,3,3,3] w) => (y) { y = ConvTranspose<strides = [2, 2], pads = [1, 0, 0,
        1]>(x, w) }
    """
    x, kernel, groups = node.inputs[0], kernel_of(op, node), node.attr("group")
    slides, rank = windows(node, kernel), len(kernel)
    extra, mode = node.attr("output_padding") or [0] * rank, node.attr("auto_pad")
    starts, ends = [], []
    for axis, window in enumerate(slides):
        before, after = window.before, window.after
        if node.attr("output_shape") or mode.startswith("SAME"):
            total = window.extent - window.stride + extra[axis]
            if wanted := node.attr("output_shape"):
                total += window.stride * op.static(x, axis + 2) - wanted[axis - rank]
            half = max(total, 0) // 2
            before = half if mode == "SAME_UPPER" else max(total, 0) - half
            after = (total if wanted else max(total, 0)) - before
        starts.append(window.extent - 1 - before)
        ends.append(window.extent - window.stride - after + extra[axis])
    for axis, window in enumerate(slides, 2):
        if window.stride > 1:
            sizes, pads = op.sizes(x), np.zeros((2, rank + 3), np.int64)
            pads[1, axis + 1], sizes[axis] = window.stride - 1, op.product([sizes[axis], window.stride])
            x = op.reshape(op.Pad(op.unsqueeze(x, [axis + 1]), pads.ravel()), sizes)
    weight = known(op.array(node.inputs[1]), "the weight")
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, rank + 2)))
    attrs = {"group": groups, "dilations": node.attr("dilations"), "kernel_shape": kernel}
    return op.Conv(padded(op, x, starts + ends), op.constant(mirrored), node.input(2), outputs=None, **attrs)


@lowering("DeformConv")
def deformed_by_sampling(op: Builder, node: Node) -> Value:
    """DeformConv samples the image at the shifted points of each window, and convolves what it found.

    example at opset 19: (float[n,4,5,4] x, float[2,2,2,2] w, float[n,16,4,3] shifts) => (y) { y = DeformConv<group =
        2, offset_group = 2>(x, w, shifts) }
    """
    x, weight, offsets = node.inputs[:3]
    require(op.rank(x) == 4)
    (batch, _, *image), points = op.sizes(x), op.sizes(offsets)[2:]
    channels, groups, kernel = op.static(x, 1), node.attr("offset_group"), [op.static(weight, axis) for axis in (2, 3)]
    taps, images, area = kernel[0] * kernel[1], op.product([batch, groups]), op.product(points)
    strides, dilations = (node.attr(name) or [1, 1] for name in ("strides", "dilations"))
    shifts, grid = op.reshape(offsets, [images, taps, 2, *points]), list[Value]()
    for axis, in_window in enumerate(np.indices(kernel).reshape(2, taps, 1, 1)):
        starts = along(op, op.cast(op.Mul(op.arange(points[axis]), strides[axis]), op.dtype(x)), axis, 2)
        plain = op.Add(starts, in_window * dilations[axis] - (node.attr("pads") or [0, 0])[axis])
        size, point = op.cast(op.vector([image[axis]]), op.dtype(x)), op.Add(op.Gather(shifts, axis, axis=2), plain)
        grid.insert(0, op.reshape(op.Sub(op.Div(op.Add(op.Mul(point, 2), 1), size), 1), [images, taps, area, 1]))
    found = op.GridSample(op.reshape(x, [images, channels // groups, *image]), op.concat(grid, 3))
    if (mask := node.input(4)) is not None:
        found = op.Mul(found, op.reshape(mask, [images, 1, taps, area]))
    flat = op.reshape(weight, [op.static(weight, 0), op.static(weight, 1) * taps, 1, 1])
    return op.Conv(op.reshape(found, [batch, channels * taps, *points]), flat, node.input(3), group=node.attr("group"))


@lowering("Conv", order=Phase.SEARCH, kinds=[FailureKind.WRONG_VALUES])
def groups_in_blocks(op: Builder, node: Node) -> Value:
    """A grouped convolution is split, so that the groups past the last multiple of 32 are computed apart.

    An NPU computes channels in such blocks, and may get the last ones wrong.

    example: (float[1,34,5] x, float[34,1,3] w, float[34] wb) => (y) { y = Conv<group = 34>(x, w, wb) }
    """
    groups, x = node.attr("group"), node.inputs[0]
    whole = groups - groups % _BLOCK
    require(0 < whole < groups)
    read, written = op.static(x, 1) // groups, op.static(node.inputs[1], 0) // groups
    parts = []
    for first, end in ((0, whole), (whole, groups)):
        weights = [op.constant(op.array(value)[first * written : end * written]) for value in node.inputs[1:] if value]
        parts += op.copy(node, [op.slice(x, 1, first * read, end * read), *weights], group=end - first)
    return op.concat(parts, 1)


@lowering("Conv", kinds=(FailureKind.WRONG_VALUES,), order=Phase.LAST_RESORT)
def kernel_in_two(op: Builder, node: Node) -> Value:
    """A square kernel is cut into its first row and the others, and the two convolutions are added.

    A runtime computes a square one by Winograd's method, which loses digits where the values are large.

    example: (float[n,2,6,5] x, float[3,2,3,3] w, float[3] wb) => (y) { y = Conv<pads = [1, 0, 2, 1]>(x, w, wb) }
    """
    kernel = kernel_of(op, node)
    is_dense = all(window.stride == 1 and window.extent == size for window, size in zip(windows(node, kernel), kernel))
    require(len(kernel) == 2 and kernel[0] == kernel[1] > 1 and is_dense)
    top, left, bottom, right = pads_of(node, kernel)
    image, weight = padded(op, node.inputs[0], [top, 0, bottom, 0]), op.array(node.inputs[1])
    plain = {"auto_pad": None, "kernel_shape": None, "pads": [0, left, 0, right]}
    [first] = op.copy(node, [op.slice(image, 2, 0, 1 - kernel[0]), op.constant(weight[:, :, :1])], **plain)
    [others] = op.copy(node, [op.slice(image, 2, 1), op.constant(weight[:, :, 1:]), node.input(2)], **plain)
    return op.Add(first, others)

"""Convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ...graph.facts import Fact, Shape
from ...graph.view import Node
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, Undecided, infers, shaped
from ..traits import Trait, declare


@dataclass(frozen=True)
class Window:
    """How a kernel moves along one axis. `extent` counts the dilation in."""

    extent: Dim
    stride: int
    before: int
    after: int

    def count(self, size: Dim, *, ceil: bool = False, in_padding: bool = False) -> Dim:
        """`in_padding` also counts a last window that starts past the data, which the runtimes drop."""
        room = algebra.sub(algebra.add(size, self.before + self.after), self.extent)
        last = algebra.ceildiv(room, self.stride) if ceil else algebra.floordiv(room, self.stride)
        if ceil and not in_padding:
            last = algebra.minimum(last, algebra.floordiv(algebra.add(size, self.before - 1), self.stride))
        return algebra.add(last, 1)


def windows(node: Node, kernel: Sequence[Dim]) -> list[Window]:
    rank = len(kernel)
    pads = node.attr("pads") if node.attr("auto_pad", "NOTSET") in ("NOTSET", "") else None
    pads, strides, dilations = pads or (0,) * 2 * rank, node.attr("strides") or (1,) * rank, node.attr("dilations")
    extents = [
        algebra.add(algebra.mul(algebra.sub(k, 1), d), 1) for k, d in zip(kernel, dilations or (1,) * rank, strict=True)
    ]
    return [Window(*row) for row in zip(extents, strides, pads[:rank], pads[rank:], strict=True)]


def _slid(call: Call, sides: Shape, kernel: Sequence[Dim], *, pooling: bool = False) -> list[Dim]:
    dims = []
    for side, window in zip(sides, windows(call.node, kernel)):
        if call.attr("auto_pad", "").startswith("SAME"):
            dims.append(algebra.ceildiv(side, window.stride))
            continue
        count = window.count(side, ceil=bool(call.attr("ceil_mode")))
        if pooling and isinstance(count, int) and count < 1:
            # The runtimes differ on a window that does not fit.
            count = call.fresh()
        else:
            call.need(count, ">=", 1, "the padded input must hold one window")
        dims.append(count)
    return dims


def _image_and_weight(call: Call, weight_at: int) -> tuple[Shape, Shape]:
    kernel = call.attr("kernel_shape")
    weight = call.ranked(weight_at, 2 + len(kernel), 2 + len(kernel)) if kernel else call.ranked(weight_at, 3)
    return call.ranked(0, len(weight), len(weight)), weight


@infers("Conv ConvInteger QLinearConv DeformConv")
def conv(call: Call) -> Fact:
    image, weight = _image_and_weight(call, 3 if call.node.op == "QLinearConv" else 1)
    call.need(weight[0], "%", call.attr("group", 1), "the filters must split into the groups")
    for stated, size in zip(call.attr("kernel_shape", ()), weight[2:]):
        call.need(size, "==", stated, "kernel_shape must match the weight")
    call.need(image[1], "==", algebra.mul(weight[1], call.attr("group", 1)), "the channels must match the weight")
    if (bias := call.given("B")) is not None and bias.shape:
        call.need(bias.shape[0], "==", weight[0], "one bias for each filter")
    return shaped([image[0], weight[0], *_slid(call, image[2:], weight[2:])])


@infers("ConvTranspose")
def conv_transpose(call: Call) -> Fact:
    image, weight = _image_and_weight(call, 1)
    call.need(image[1], "==", weight[0], "the channels must match the weight")
    if (bias := call.given("B")) is not None and bias.shape:
        call.need(bias.shape[0], "==", algebra.mul(weight[1], call.attr("group")), "one bias for each filter")
    sides = list(call.attr("output_shape", ())[2 - len(image) :])
    extras = call.attr("output_padding") or [0] * len(image)
    for side, window, extra in zip(() if sides else image[2:], windows(call.node, weight[2:]), extras):
        if call.attr("auto_pad", "").startswith("SAME"):
            agreed = algebra.at_least(window.extent, window.stride) and not extra
            sides.append(algebra.mul(side, window.stride) if agreed else call.fresh())
        else:
            grown = algebra.add(algebra.mul(algebra.sub(side, 1), window.stride), window.extent)
            sides.append(algebra.add(grown, extra - window.before - window.after))
            call.need(sides[-1], ">=", 1, "the pads must leave something")
    return shaped([image[0], algebra.mul(weight[1], call.attr("group")), *sides])


@infers("MaxPool AveragePool LpPool")
def pool(call: Call) -> list[Fact]:
    kernel = call.attr("kernel_shape")
    image = call.ranked(0, 2 + len(kernel), 2 + len(kernel))
    if call.attr("auto_pad", "").startswith("SAME") and (
        call.attr("ceil_mode") or max(call.attr("dilations", [1])) > 1
    ):
        return [shaped([*image[:2], *(call.fresh() for _ in kernel)])] * 2
    return [shaped([*image[:2], *_slid(call, image[2:], kernel, pooling=True)])] * 2


@infers("MaxUnpool")
def max_unpool(call: Call) -> Fact:
    image = call.shape(0)
    if call.given(2):
        return shaped(map(call.or_fresh, call.elements(2) or [None] * len(image)))
    grown = (
        algebra.add(algebra.mul(algebra.sub(side, 1), window.stride), window.extent - window.before - window.after)
        for side, window in zip(image[2:], windows(call.node, call.attr("kernel_shape")))
    )
    return shaped([*image[:2], *grown])


@infers("Resize Upsample")
def resize(call: Call) -> Fact:
    dims = list(call.shape(0))
    axes = call.axes(call.attr("axes", range(len(dims))), len(dims))
    by_size = (sizes := call.given("sizes")) is not None and sizes.size != 0
    targets = call.elements("sizes" if by_size else "scales")
    if targets is None:
        targets = [None] * len(axes)
    if not targets or call.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Undecided
    if len(targets) != len(axes):
        call.fail("rank", f"{len(targets)} sizes or scales are given for {call.describe(0)}", 0)
    if any(isinstance(target, int | float) and (target < 0 if by_size else target <= 0) for target in targets):
        call.fail("shape", f"the {'sizes' if by_size else 'scales'} {targets} must be positive")
    cropped = call.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    for axis, target in zip(axes, targets):
        dims[axis] = call.or_fresh(target if by_size else None if cropped else _scaled(dims[axis], target))
    return shaped(dims)


def _scaled(size: Dim, scale: Any) -> Dim | None:
    if not isinstance(scale, float) or not 0 < scale < math.inf:
        return None
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    # A stored 1/3 is a little more than a third, and so gives the same floor. One that is less does not.
    ratio = Fraction(scale).limit_denominator(4096)
    if not ratio <= scale <= ratio * (1 + 2**-23):
        return None
    return algebra.floordiv(algebra.mul(size, ratio.numerator), ratio.denominator)


@infers("AffineGrid")
def affine_grid(call: Call) -> Fact:
    size = call.elements(1)
    if size is None:
        raise Undecided
    return shaped([call.or_fresh(size[0]), *map(call.or_fresh, size[2:]), len(size) - 2])


declare(Trait.NO_SUM, "MaxPool GlobalMaxPool")
declare(Trait.QUANTIZES | Trait.UNDEFINED_WHEN_EMPTY, "QLinearConv")
declare(Trait.READS_QUANTIZED | Trait.UNDEFINED_WHEN_EMPTY, "ConvInteger")
declare(Trait.SLIDES, "Conv ConvTranspose MaxPool AveragePool LpPool STFT DFT RNN GRU LSTM Resize Pad Scan")

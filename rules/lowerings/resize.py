"""Resize."""

from __future__ import annotations

import functools
import math

import numpy as np

from fixer.plugin import (
    Array,
    Builder,
    Dim,
    Form,
    Node,
    Phase,
    Size,
    Value,
    algebra,
    dtypes,
    known,
    lowering,
    require,
    step_down,
)

from ..formulas import along, cubic_weights
from ..size_writer import SizeWriter, spaced

# onnxruntime takes a point that is this near to a half for a tie.
_NEAR_A_TIE = 1e-6


@step_down("Resize", 19)
def _no_symmetric_half_pixels(form: Form) -> None:
    mode = form.attrs.get("coordinate_transformation_mode")
    require(mode != "half_pixel_symmetric", f"before opset 19 a Resize has no {mode}")


@step_down("Resize", 13)
def _with_empty_operands(form: Form) -> None:
    form.inputs += [None] * (3 - len(form.inputs))
    form.inputs[1:3] = [np.zeros(0, np.float32) if item is None else item for item in form.inputs[1:3]]


def _operand(node: Node, name: str) -> Value | None:
    value = node.input(name)
    return value if value is not None and value.fact.size != 0 else None


def _axes(op: Builder, node: Node) -> list[int]:
    rank = op.rank(node.inputs[0])
    return [axis % rank for axis in node.attr("axes") or range(rank)]


@lowering("Resize")
def resize_of_all_axes(op: Builder, node: Node) -> list[Value]:
    """A Resize with `axes` gets a scale or a size for every axis.

    example: (float[n,2,6,5] x) => (y) <float[2] s = {2, 3}> { y = Resize<axes = [2, 3]>(x, , s) }
    """
    require(node.attr("axes") and node.attr("keep_aspect_ratio_policy") == "stretch" and not _operand(node, "roi"))
    x, axes, scales, sizes = node.inputs[0], _axes(op, node), _operand(node, "scales"), _operand(node, "sizes")
    rest = op.Shape(x) if scales is None else op.constant([1] * op.rank(x), dtypes.FLOAT)
    indices = [axes.index(axis) if axis in axes else len(axes) + axis for axis in range(op.rank(x))]
    full = op.Gather(op.concat([known(scales or sizes, "the size"), rest], 0), indices)
    full = full if full.constant is None else op.constant(full.constant)
    return op.copy(node, [x, None, *([None, full] if scales is None else [full])], axes=None)


@lowering("Resize", order=Phase.SPECIFIC)
def nearest_by_half_pixels(op: Builder, node: Node) -> Value:
    """`tf_half_pixel_for_nn` with `floor`, which opset 13 dropped, is `half_pixel` with `round_prefer_ceil`.

    example at opset 11: (float[1,1,h,w] x) => (y) <float[0] r = {}, float[4] s = {1, 1, 2, 2}> { y =
        Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">(x, r, s) }
    """
    modes = [node.attr(name) for name in ("coordinate_transformation_mode", "mode", "nearest_mode")]
    require(modes == ["tf_half_pixel_for_nn", "nearest", "floor"])
    operands = (_operand(node, name) for name in ("scales", "sizes"))
    return op.Resize(node.inputs[0], None, *operands, nearest_mode="round_prefer_ceil")


def _scales(op: Builder, node: Node) -> dict[int, float]:
    """For each axis that changes."""
    x, axes = node.inputs[0], _axes(op, node)
    if (scales := _operand(node, "scales")) is not None:
        found = dict(zip(axes, op.array(scales).tolist()))
    else:
        axes = [axis for axis in axes if op.shape(x)[axis] != op.shape(node.outputs[0])[axis]]
        found = {axis: op.static(node.outputs[0], axis) / op.static(x, axis) for axis in axes}
        if (policy := node.attr("keep_aspect_ratio_policy", "stretch")) != "stretch":
            wishes = zip(_axes(op, node), known(node.integers("sizes"), "the size"))
            ratio = (min if policy == "not_larger" else max)(size / op.static(x, axis) for axis, size in wishes)
            found = dict.fromkeys(_axes(op, node), ratio)
    is_cropping = node.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    return dict.fromkeys(_axes(op, node), 1.0) | found if is_cropping else {a: s for a, s in found.items() if s != 1}


def _sources(node: Node, size: int, count: int, scale: float, crop: Array | None) -> Array:
    """Where in the input each output element lies. Runtimes compute this in float32, which decides ties."""
    indices, ratio = np.arange(count, dtype=np.float32), np.float32(scale)
    match node.attr("coordinate_transformation_mode", "asymmetric"):
        case "asymmetric":
            return indices / ratio
        case "align_corners":
            return indices * np.float32(size - 1) / np.float32(max(count - 1, 1))
        case "tf_half_pixel_for_nn":
            return (indices + 0.5) / ratio
        case "pytorch_half_pixel" if count == 1:
            return indices
        case "half_pixel_symmetric":
            return np.float32(size / 2 * (1 - count / (scale * size))) + (indices + 0.5) / ratio - 0.5
        case "tf_crop_and_resize":
            start, end = known(crop, "the region")
            share = indices / np.float32(count - 1) if count > 1 else indices + 0.5
            return np.asarray((start + share * (end - start)) * np.float32(size - 1))
    return (indices + 0.5) / ratio - 0.5


def _taps(node: Node, sources: Array, size: int, scale: float) -> tuple[Array, Array]:
    """For each output element, the indices that it mixes and their weights."""
    sources = sources.astype(np.float64)[:, None]
    if node.attr("mode") == "nearest":
        rounding = {
            "round_prefer_floor": np.ceil(sources - 0.5 - _NEAR_A_TIE),
            "round_prefer_ceil": np.floor(sources + 0.5 + _NEAR_A_TIE),
            "floor": np.floor(sources),
            "ceil": np.ceil(sources),
        }[node.attr("nearest_mode", "floor" if scale > 1 else "ceil")]
        return rounding.clip(0, size - 1).astype(np.int64), np.ones_like(sources)
    is_cubic, stretch = node.attr("mode") == "cubic", min(scale, 1) if node.attr("antialias") else 1
    reach = math.ceil((2 if is_cubic else 1) / stretch)
    indices = np.floor(sources) + np.arange(1 - reach, reach + 1)
    gap, a = np.abs(indices - sources) * stretch, node.attr("cubic_coeff_a", -0.75)
    near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    weights = np.where(gap <= 1, near, np.where(gap < 2, far, 0)) if is_cubic else np.maximum(1 - gap, 0)
    if node.attr("exclude_outside"):
        weights = np.where((indices < 0) | (indices >= size), 0, weights)
    totals = weights.sum(1, keepdims=True)
    return indices.clip(0, size - 1).astype(np.int64), weights / np.where(totals == 0, 1, totals)


@lowering("Resize")
def resize_of_an_image(op: Builder, node: Node) -> Value:
    """A Resize of a signal runs on an image that is one row high.

    example: (float[n,2,t] x) => (y) <float[3] s = {1, 1, 2}> { y = Resize<mode = "linear">(x, , s) }
    """
    x = node.inputs[0]
    require(op.rank(x) == 3 and not node.attr("axes") and not _operand(node, "roi") and node.opset >= 11)

    def widened(value: Value | None) -> Value | None:
        whole = value and op.concat([op.slice(value, 0, 0, 2), op.like(value, [1]), op.slice(value, 0, 2)], 0)
        return whole if whole is None or whole.constant is None else op.constant(whole.constant)

    attrs = {name: node.attr(name) for name in node.attrs}
    operands = (widened(_operand(node, name)) for name in ("scales", "sizes"))
    return op.squeeze(op.Resize(op.unsqueeze(x, [2]), None, *operands, opset=max(node.opset, 13), **attrs), [2])


@lowering("Resize")
def resize_by_gathers(op: Builder, node: Node) -> Value:
    """Any Resize of static axes gathers and weighs its neighbours, one axis at a time.

    example: (float[n,2,6,5] x) => (y) <float[4] s = {1, 1, 1.5, 2}> { y = Resize<mode = "cubic">(x, , s) }
    """
    x, axes, roi = node.inputs[0], _axes(op, node), _operand(node, "roi")
    rank, is_cropping = op.rank(x), node.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    require(op.dtype(x) in dtypes.FLOATS or node.attr("mode") == "nearest")
    if op.shape(x) == op.shape(node.outputs[0]) and not is_cropping:
        # onnxruntime copies a tensor that keeps its shape, whatever the scales.
        return x
    outside = []
    for axis, scale in _scales(op, node).items():
        crop = op.array(roi).reshape(2, -1)[:, axes.index(axis)] if roi and is_cropping else None
        if scale == 1 and crop is not None and crop.tolist() == [0, 1]:
            continue
        size, count = op.static(x, axis), op.shape(node.outputs[0])[axis]
        count = count if isinstance(count, int) else int(np.float32(size) * np.float32(scale))
        sources = _sources(node, size, count, scale, crop)
        indices, weights = _taps(node, sources, size, scale)
        parts = [op.Gather(x, op.constant(column), axis=axis) for column in indices.T]
        if node.attr("mode") != "nearest":
            parts = [op.Mul(part, along(op, op.like(x, column), axis, rank)) for part, column in zip(parts, weights.T)]
        x = functools.reduce(op.Add, parts)
        outside += [along(op, op.constant((sources < 0) | (sources > size - 1)), axis, rank)] if is_cropping else []
    return op.Where(functools.reduce(op.Or, outside), node.attr("extrapolation_value"), x) if outside else x


@lowering("Resize")
def resize_by_repeats(op: Builder, node: Node) -> Value:
    """A nearest Resize by whole scales repeats each element, at any size.

    example: (float[n,2,h,w] x) => (y) <float[4] s = {1, 1, 2, 3}> { y = Resize(x, , s) }
    """
    x, scales = node.inputs[0], _scales(op, node)
    modes = node.attr("coordinate_transformation_mode", "asymmetric"), node.attr("nearest_mode", "floor")
    is_repeating = modes == ("asymmetric", "floor") or (modes[0] == "half_pixel" and modes[1].startswith("round"))
    require(node.attr("mode") == "nearest" and is_repeating and all(scale.is_integer() for scale in scales.values()))
    for axis, scale in scales.items():
        sizes = op.sizes(x)
        sizes[axis] = op.product([sizes[axis], int(scale)])
        x = op.reshape(op.concat([op.unsqueeze(x, [axis + 1])] * int(scale), axis + 1), sizes)
    return x


@lowering("Resize")
def resize_of_dynamic_axes(op: Builder, node: Node) -> Value:
    """A Resize of dynamic axes computes the indices that it gathers, and their weights.

    example: (float[1,2,h,w] x) => (y) <int64[4] s = {1, 2, 7, 3}> { y = Resize<mode = "linear">(x, , , s) }
    example: (float[1,2,h,w] x) => (y) <int64[4] s = {1, 2, 7, 3}> { y = Resize<mode = "cubic">(x, , , s) }
    """
    x, mode, result = node.inputs[0], node.attr("mode"), op.shape(node.outputs[0])
    require(node.opset >= 11 and not node.attr("antialias") and not (mode == "cubic" and node.attr("exclude_outside")))
    require(node.attr("keep_aspect_ratio_policy", "stretch") == "stretch")
    require(op.dtype(x) in dtypes.FLOATS or mode == "nearest")
    scales, sizes, rank = _operand(node, "scales"), _operand(node, "sizes"), op.rank(x)
    keeps_its_shape = _keeps_its_shape(op, node)
    for place, axis in enumerate(_axes(op, node)):
        given = None if scales is None else float(op.array(scales)[place])
        if given == 1 or (given is None and result[axis] == op.shape(x)[axis]):
            continue
        size = op.cast(op.vector([op.size(x, axis)]), dtypes.FLOAT)
        if isinstance(result[axis], int):
            count: Size = result[axis]
        elif given is None:
            count = op.Gather(known(sizes, "the size"), [place])
        else:
            count = (
                op.product([op.size(x, axis), int(given)])
                if given.is_integer()
                else op.cast(op.Mul(size, given), dtypes.INT64)
            )
        sources = _computed_sources(op, node, size, count, given)
        if keeps_its_shape is not None:
            sources = op.Where(keeps_its_shape, op.cast(op.arange(count), dtypes.FLOAT), sources)
        last = op.Sub(size, 1)

        def taken(indices: Value, data: Value = x, axis: int = axis, last: Value = last) -> Value:
            return op.Gather(data, op.cast(op.Min(op.Max(indices, 0), last), dtypes.INT32), axis=axis)

        if mode == "nearest":
            rounding = node.attr("nearest_mode")
            x = taken(_nearest(op, sources, rounding))
        elif mode == "cubic":
            below = op.Floor(sources)
            weights = cubic_weights(op, op.cast(op.Sub(sources, below), op.dtype(x)), node.attr("cubic_coeff_a"))
            taps = [op.Mul(taken(op.Add(below, step)), along(op, w, axis, rank)) for step, w in enumerate(weights, -1)]
            x = functools.reduce(op.Add, taps)
        else:
            below = op.Floor(sources)
            share = along(op, op.cast(op.Sub(sources, below), op.dtype(x)), axis, rank)
            x = op.Add(op.Mul(taken(below), op.Sub(1, share)), op.Mul(taken(op.Add(below, 1)), share))
    return x


def _keeps_its_shape(op: Builder, node: Node) -> Value | None:
    """Whether every axis is too short to grow, so that onnxruntime copies the tensor. None where that never is."""
    scales = _scales(op, node) if _operand(node, "scales") else {}
    if not scales or not all(1 < scale < 2 for scale in scales.values()):
        return None
    sizes = {axis: op.cast(op.vector([op.size(node.inputs[0], axis)]), dtypes.FLOAT) for axis in scales}
    stays = (op.Less(op.Mul(sizes[axis], scale), op.Add(sizes[axis], 1)) for axis, scale in scales.items())
    return functools.reduce(op.And, stays)


def _nearest(op: Builder, sources: Value, rounding: str) -> Value:
    if rounding in ("floor", "ceil"):
        return op.node(rounding.title(), sources)
    below = op.Floor(sources)
    half = 0.5 + (_NEAR_A_TIE if rounding == "round_prefer_floor" else -_NEAR_A_TIE)
    return op.Add(below, op.cast(op.Greater(op.Sub(sources, below), half), dtypes.FLOAT))


def _computed_sources(op: Builder, node: Node, size: Value, count: Size, scale: float | None) -> Value:
    indices, total = op.cast(op.arange(count), dtypes.FLOAT), op.cast(op.vector([count]), dtypes.FLOAT)
    ratio, mode = op.Div(total, size) if scale is None else scale, node.attr("coordinate_transformation_mode")
    if mode == "asymmetric":
        return op.Div(indices, ratio)
    if mode == "align_corners":
        return op.Div(op.Mul(indices, op.Sub(size, 1)), op.Max(op.Sub(total, 1), 1))
    if mode == "tf_half_pixel_for_nn":
        return op.Div(op.Add(indices, 0.5), ratio)
    require(mode in ("half_pixel", "pytorch_half_pixel"))
    sources = op.Sub(op.Div(op.Add(indices, 0.5), ratio), 0.5)
    return sources if mode == "half_pixel" else op.Mul(sources, op.Min(op.Sub(total, 1), 1))


@lowering("Resize", order=Phase.SPECIFIC, cures=["Undetermined symbol in expression"])
def sized_resize(op: Builder, node: Node) -> list[Value]:
    """A Resize to dynamic sizes that are whole multiples of the old ones is given scales.

    example: (float[n,2,t] x) => (y) <int64[3] k = {1, 1, 2}> { s = Shape(x) d = Mul(s, k) y = Resize(x, , , d) }
    """
    sizes, before, after = node.input("sizes"), op.shape(node.inputs[0]), op.shape(node.outputs[0])
    require(sizes and sizes.fact.numbers is None and 0 not in before)
    require(not node.attr("axes") and node.attr("keep_aspect_ratio_policy", "stretch") == "stretch")
    scales = [algebra.exact_quotient(new, old) for old, new in zip(before, after)]
    require(all(isinstance(scale, int) and scale > 0 for scale in scales))
    return op.copy(node, [node.inputs[0], node.input(1), op.constant(scales, dtypes.FLOAT)])


@lowering("Resize", order=Phase.SPECIFIC, cures=["Can not compute output shape. inputs are"])
def fractional_resize(op: Builder, node: Node) -> Value:
    """A Resize that shrinks dynamic axes by whole factors gathers fixed offsets of each block.

    example: (float[n,2,t] x) => (y) <float[3] s = {1, 1, 0.5}> { y = Resize<mode = "linear">(x, , s) }
    """
    x, after, sizes = node.inputs[0], op.shape(node.outputs[0]), SizeWriter.around(node)
    require(
        node.opset >= 11 and _operand(node, "scales") and not node.attr("antialias") and op.dtype(x) in dtypes.FLOATS
    )
    scales = _scales(op, node)
    require(not all(isinstance(op.shape(x)[axis], int) for axis in scales))
    for axis, scale in scales.items():
        factor = round(1 / scale) if scale > 0 else 0
        require(factor > 1 and np.float32(1 / factor) == np.float32(scale) and sizes.has(after[axis]))
        offsets, count = _sampled_offsets(node, factor, after[axis]), sizes.scalar(op, after[axis])
        require(offsets)
        taken = [spaced(op, x, axis, count, offset, factor) for offset in offsets]
        x = taken[0] if len(taken) == 1 else op.Mul(op.Add(*taken), 0.5)
    return x


def _sampled_offsets(node: Node, factor: int, count: Dim) -> list[int]:
    """The offsets in a block whose mean is the new element."""
    transformation = node.attr("coordinate_transformation_mode")
    if transformation == "pytorch_half_pixel" and algebra.at_least(count, 2):
        transformation = "half_pixel"
    point = {"half_pixel": (factor - 1) / 2, "asymmetric": 0}.get(transformation)
    if point is None or node.attr("mode") == "cubic":
        return []
    low, high = math.floor(point), math.ceil(point)
    if node.attr("mode") == "nearest":
        return [low if node.attr("nearest_mode").endswith("floor") else high]
    return sorted({low, high})

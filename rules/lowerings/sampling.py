"""GridSample and RoiAlign, which read an image at computed points."""

from __future__ import annotations

import functools
import itertools

from fixer.plugin import Builder, Edit, Form, Node, Value, dtypes, lowering, require, step_down, step_up

_CUBIC = -0.75


@step_up("RoiAlign", 16)
def _old_coordinates(edit: Edit, node: Node) -> None:
    edit.set_attr(node, "coordinate_transformation_mode", "output_half_pixel")


@step_down("RoiAlign", 16)
def _no_half_pixels(form: Form) -> None:
    mode = form.attrs.pop("coordinate_transformation_mode", "half_pixel")
    require(mode == "output_half_pixel", "before opset 16 a RoiAlign has no half_pixel")


@step_up("GridSample", 20)
def _modes_of_any_rank(edit: Edit, node: Node) -> None:
    edit.set_attr(node, "mode", node.attr("mode").removeprefix("bi"))


@step_down("GridSample", 20)
def _modes_of_images(form: Form) -> None:
    require(form.node.inputs[0].fact.rank == 4, "before opset 20 a GridSample takes images only")
    mode = form.node.attr("mode")
    form.attrs["mode"] = mode if mode == "nearest" else f"bi{mode}"


def _folded(op: Builder, node: Node, point: Value, size: Value) -> Value:
    """The point, brought into the image as the padding mode has it."""
    last = op.Sub(size, 1)
    if node.attr("padding_mode") == "reflection":
        low, span = (0.0, op.Max(last, 1e-6)) if node.attr("align_corners") else (-0.5, size)
        period, distance = op.Mul(span, 2), op.Sub(point, low)
        phase = op.Sub(distance, op.Mul(op.Floor(op.Div(distance, period)), period))
        point = op.Add(op.Sub(span, op.Abs(op.Sub(phase, span))), low)
    return op.Min(op.Max(point, 0), last)


def _neighbours(op: Builder, node: Node, point: Value, size: Value) -> list[tuple[Value, Value]]:
    """Along one axis, the indices that a point mixes, and their weights."""
    mode, has_zeros = node.attr("mode").removeprefix("bi"), node.attr("padding_mode") == "zeros"
    point = point if has_zeros or mode == "cubic" else _folded(op, node, point, size)
    found = []
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        place = op.Round(point) if mode == "nearest" else op.Add(op.Floor(point), offset)
        gap = op.Abs(op.Sub(point, place))
        if mode != "cubic":
            weight = op.like(point, 1) if mode == "nearest" else op.Sub(1, gap)
        elif offset in (0, 1):
            weight = op.Add(op.Mul(op.Sub(op.Mul(gap, _CUBIC + 2), _CUBIC + 3), op.Mul(gap, gap)), 1)
        else:
            weight = op.Mul(op.Sub(op.Mul(op.Add(op.Mul(op.Sub(gap, 5), gap), 8), gap), 4), _CUBIC)
        inside = _folded(op, node, place, size)
        weight = op.Mul(weight, op.cast(op.Equal(inside, place), op.dtype(point))) if has_zeros else weight
        found.append((op.cast(op.Round(inside), dtypes.INT64), weight))
    return found


@lowering("GridSample")
def grid_sample_by_gathers(op: Builder, node: Node) -> Value:
    """GridSample gathers and weighs the neighbours of each point.

    example: (float[n,2,6,5] x, float[n,3,2,2] g) => (y) { y = GridSample(x, g) }
    """
    x, grid = node.inputs
    require(op.dtype(x) in dtypes.FLOATS)
    dtype = op.dtype(x)
    # A half type cannot count the elements of a wide axis.
    x = x if dtype == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT)
    (batch, channels, *sides), points = op.sizes(x), op.sizes(grid)[1:-1]
    flat = op.reshape(x, [batch, channels, op.product(sides)])
    grid = op.cast(op.reshape(grid, [batch, 1, op.product(points), len(sides)]), op.dtype(x))
    axes = []
    for axis, side in enumerate(sides):
        size = op.cast(op.vector([side]), op.dtype(x))
        share = op.Mul(op.Add(op.Gather(grid, len(sides) - 1 - axis, axis=3), 1), 0.5)
        point = op.Mul(share, op.Sub(size, 1)) if node.attr("align_corners") else op.Sub(op.Mul(share, size), 0.5)
        axes.append(_neighbours(op, node, point, size))
    parts = []
    for (place, weight), *others in itertools.product(*axes):
        for (own_place, own_weight), side in zip(others, sides[1:]):
            place, weight = op.Add(op.Mul(place, side), own_place), op.Mul(weight, own_weight)
        parts.append(op.Mul(op.GatherElements(flat, op.Expand(place, op.vector([1, channels, 1])), axis=2), weight))
    return op.cast(op.reshape(functools.reduce(op.Add, parts), [batch, channels, *points]), dtype)

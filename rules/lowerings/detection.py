"""NonMaxSuppression and RoiAlign, which detectors end with."""

from __future__ import annotations

import numpy as np

from fixer.plugin import Builder, FailureKind, Node, Phase, Size, Value, dtypes, lowering, require


@lowering("NonMaxSuppression", order=Phase.SPECIFIC, cures=["Applying rule inputs[2].rank == 1"])
def suppression_by_vectors(op: Builder, node: Node) -> list[Value]:
    """The count and the thresholds of a NonMaxSuppression are given as vectors of one element.

    example: (float[1,n,4] boxes, float[1,1,n] scores) => (y) <int64 k = {2}, float t = {0.5}> { y =
        NonMaxSuppression(boxes, scores, k, t) }
    """
    require(any(value and value.fact.rank == 0 for value in node.inputs[2:]))

    def vector(value: Value) -> Value:
        return op.reshape(value, [1]) if value.constant is None else op.constant(value.constant.reshape(1))

    return op.copy(node, [*node.inputs[:2], *(vector(value) if value else None for value in node.inputs[2:])])


@lowering("RoiAlign")
def roi_align_by_gathers(op: Builder, node: Node) -> Value:
    """A RoiAlign that averages a fixed number of points in each bin gathers the four neighbours of each point.

    example: (float[4,2,6,5] x, float[k,4] boxes, int64[k] i) => (y) { y = RoiAlign<output_height = 2, output_width =
        3, sampling_ratio = 2, spatial_scale = 2.0>(x, boxes, i) }
    """
    x, _, images = node.inputs
    ratio, bins = node.attr("sampling_ratio"), (node.attr("output_height"), node.attr("output_width"))
    require(ratio > 0, "the number of points in a bin depends on each box")
    require(node.attr("mode") == "avg", "runtimes differ on what its maximum is taken of")
    batch, channels, height, width = op.sizes(x)
    pixels = op.reshape(op.transpose(x, (0, 2, 3, 1)), [op.product([batch, height, width]), channels])
    first_rows = op.unsqueeze(op.Mul(op.cast(images, dtypes.INT64), height), [1])
    rows, columns = (
        _neighbours(op, node, axis, count, size) for axis, count, size in zip((1, 0), bins, (height, width))
    )
    total = None
    for row, row_weight in rows:
        starts = op.unsqueeze(op.Mul(op.Add(first_rows, row), width), [2])
        for column, column_weight in columns:
            weight = op.Mul(op.unsqueeze(row_weight, [2, 3]), op.unsqueeze(column_weight, [1, 3]))
            part = op.Mul(op.Gather(pixels, op.Add(starts, op.unsqueeze(column, [1]))), op.cast(weight, op.dtype(x)))
            total = part if total is None else op.Add(total, part)
    assert total is not None
    points = op.transpose(total, (0, 3, 1, 2))
    return op.AveragePool(points, kernel_shape=[ratio, ratio], strides=[ratio, ratio])


def _neighbours(op: Builder, node: Node, axis: int, bins: int, size: Size) -> list[tuple[Value, Value]]:
    """Along one axis, for each box and point: the two indices that it mixes, and their weights."""
    boxes, ratio = op.cast(node.inputs[1], dtypes.FLOAT), node.attr("sampling_ratio")
    is_centred = node.attr("coordinate_transformation_mode", "output_half_pixel") == "half_pixel"
    corners = (op.Mul(op.slice(boxes, 1, at, at + 1), node.attr("spatial_scale")) for at in (axis, axis + 2))
    start, end = (op.Sub(corner, 0.5) if is_centred else corner for corner in corners)
    extent = op.Sub(end, start) if is_centred else op.Max(op.Sub(end, start), 1)
    points = op.Add(start, op.Mul(op.Div(extent, bins), (np.arange(bins * ratio) + 0.5) / ratio))
    length = op.cast(op.vector([size]), dtypes.FLOAT)
    is_inside = op.cast(op.Not(op.Or(op.Less(points, -1), op.Greater(points, length))), dtypes.FLOAT)
    last = op.Sub(length, 1)
    points = op.Min(op.Max(points, 0), last)
    below = op.Floor(points)
    share = op.Sub(points, below)
    pairs = (below, op.Sub(1, share)), (op.Min(op.Add(below, 1), last), share)
    return [(op.cast(index, dtypes.INT64), op.Mul(weight, is_inside)) for index, weight in pairs]


@lowering("NonMaxSuppression", kinds=[FailureKind.WRONG_VALUES])
def empty_boxes_apart(op: Builder, node: Node) -> list[Value]:
    """A box without area overlaps nothing, so it gets a place of its own, past all the others.

    Some runtimes take two such boxes for the same one. They also drop a score of 0 or less, so without a threshold
    each score is replaced by its rank.

    example: (float[1,n,4] b, float[1,1,n] s) => (y) <int64[1] k = {9}, float[1] t = {0.5}> { y = NonMaxSuppression(b,
        s, k, t) }
    """
    boxes = node.inputs[0]
    require(not node.attr("center_point_box"))
    sides = op.Sub(op.slice(boxes, 2, 2, 4), op.slice(boxes, 2, 0, 2))
    has_area = op.Greater(op.Abs(op.Mul(op.slice(sides, 2, 0, 1), op.slice(sides, 2, 1, 2))), 0)
    numbers = op.unsqueeze(op.cast(op.arange(op.size(boxes, 1)), op.dtype(boxes)), [0, 2])
    reach = op.Add(op.reduce("Max", op.Abs(boxes), [1, 2]), 1)
    apart = op.Mul(op.Add(op.Mul(numbers, op.like(boxes, [2, 0, 2, 0])), op.like(boxes, [2, 0, 3, 1])), reach)
    scores = node.inputs[1] if node.input(4) else _ranks(op, node.inputs[1])
    return op.copy(node, [op.Where(has_area, boxes, apart), scores, *map(node.input, range(2, len(node.inputs)))])


def _ranks(op: Builder, scores: Value) -> Value:
    """From 1 for the lowest. Of equal scores the first ranks highest."""
    count = op.vector([op.size(scores, 2)])
    _, order = op.TopK(scores, count, outputs=2)
    ranks = op.cast(op.Sub(count, op.arange(op.size(scores, 2))), op.dtype(scores))
    return op.ScatterElements(scores, order, op.Expand(ranks, op.vector(op.sizes(scores))), axis=2)

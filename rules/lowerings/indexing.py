"""Operators that read or write at computed indices."""

from __future__ import annotations

import functools

import numpy as np

from fixer.plugin import (
    Builder,
    Form,
    Node,
    Phase,
    Size,
    Value,
    algebra,
    dtypes,
    known,
    lowering,
    ranges,
    require,
    step_down,
)

from ..formulas import along
from ..masks import filling, mask_of, search_of_masked_fill

_CAST_LIKE = 15
# Enough for 2^28 updates of one row, whose indices alone take 2 GiB.
_DOUBLINGS = 28
_MATCHED_ELEMENTS = 1 << 26
_JOINS = {
    "add": ("Add", "Sum", 0.0),
    "mul": ("Mul", "Prod", 1.0),
    "max": ("Max", "Max", None),
    "min": ("Min", "Min", None),
}


def _from_front(op: Builder, indices: Value, size: Size) -> Value:
    """As int64, with the negative ones counted from the end."""
    if (numbers := indices.constant) is not None and isinstance(size, int):
        return op.constant(np.where(numbers < 0, numbers + size, numbers), dtypes.INT64)
    if ranges.of(indices).low >= 0:
        return op.cast(indices, dtypes.INT64)
    indices, count = op.cast(indices, dtypes.INT64), op.squeeze(op.vector([size]), [0])
    return op.Add(indices, op.Mul(op.cast(op.Less(indices, 0), dtypes.INT64), count))


def _flat_places(op: Builder, coordinates: list[Value], sizes: list[Size]) -> Value:
    places = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:]):
        places = op.Add(op.Mul(places, size), coordinate)
    return places


def _element_places(op: Builder, node: Node) -> Value:
    """For GatherElements and ScatterElements, the place of each index in the flattened data."""
    data, indices = node.inputs[:2]
    rank, sizes = op.rank(data), op.sizes(data)
    axis = node.attr("axis") % rank
    coordinates = [
        _from_front(op, indices, sizes[own]) if own == axis else along(op, op.arange(op.size(indices, own)), own, rank)
        for own in range(rank)
    ]
    return _flat_places(op, coordinates, sizes)


def _row_places(op: Builder, data: Value, indices: Value, batch: int = 0) -> tuple[Value, Value]:
    """For GatherND and ScatterND, the data as rows, and the row that each tuple of indices names."""
    sizes, depth, rank = op.sizes(data), op.static(indices, -1), op.rank(indices)
    require(depth)
    coordinates = [along(op, op.arange(sizes[axis]), axis, rank) for axis in range(batch)]
    coordinates += [_from_front(op, op.slice(indices, -1, own, own + 1), sizes[batch + own]) for own in range(depth)]
    rows = op.reshape(data, [op.product(sizes[: batch + depth]), *sizes[batch + depth :]])
    return rows, op.squeeze(_flat_places(op, coordinates, sizes), [-1])


@lowering("Gather", variants=("Slice", "vector", "front", "first axis"))
def plain_gather(op: Builder, node: Node, form: str) -> Value:
    """A Gather becomes a Slice, or gets a vector of indices that are not negative, along the first axis.

    example: (float[n,4,2] x) => (y) <int64 i = {-2}> { y = Gather<axis = 1>(x, i) }
    """
    data, indices = node.inputs
    axis, numbers = node.attr("axis") % op.rank(data), indices.constant
    if form == "Slice":
        require(numbers is not None and numbers.size == 1 and numbers.ndim <= 1)
        place = int(known(numbers, "the index").item())
        return op.squeeze(op.slice(data, axis, place, place + 1 or (1 << 63) - 1), [axis] * (op.rank(indices) == 0))
    if form == "front":
        return op.Gather(data, _from_front(op, indices, op.size(data, axis)), axis=axis)
    sizes = op.sizes(data)
    places = op.reshape(indices, [op.product(op.sizes(indices))])
    if form == "vector":
        require(op.rank(indices) != 1)
        taken = op.Gather(data, places, axis=axis)
    else:
        rest = sizes[:axis] + sizes[axis + 1 :]
        rows = op.Gather(op.reshape(op.move_axis(data, axis, 0), [sizes[axis], op.product(rest)]), places)
        taken = op.move_axis(op.reshape(rows, [op.size(places, 0), *rest]), 0, axis)
    return op.reshape(taken, [*sizes[:axis], *op.sizes(indices), *sizes[axis + 1 :]])


@lowering("GatherND ScatterND", order=Phase.SPECIFIC)
def indices_from_front(op: Builder, node: Node) -> list[Value]:
    """The negative indices of a GatherND or a ScatterND are counted from the front.

    example: (float[3,4] x) => (y) <int64[2,2] i = {-1, 0, 1, -2}> { y = GatherND(x, i) }
    """
    data, indices, *updates = node.inputs
    require(ranges.of(indices).low < 0)
    sizes = op.sizes(data)[node.attr("batch_dims", 0) :][: op.static(indices, -1)]
    if (numbers := indices.constant) is not None and all(isinstance(size, int) for size in sizes):
        return op.copy(node, [data, op.constant(numbers % np.array(sizes, np.int64)), *updates])
    ends = op.CastLike(op.vector(sizes), indices) if node.opset >= _CAST_LIKE else op.vector(sizes)
    # The Abs changes nothing, and shows that no index is negative.
    return op.copy(node, [data, op.Abs(op.Where(op.Less(indices, 0), op.Add(indices, ends), indices)), *updates])


@lowering("ScatterND", order=Phase.FORM, absorbs=search_of_masked_fill)
def masked_fill(op: Builder, node: Node) -> Value:
    """A ScatterND that writes one number at the indices that NonZero finds in a mask is a Where.

    example: (float[n,4] x) => (y) <float v = {7}, float z = {0}> { m = Greater(x, z) f = NonZero(m)
        i = Transpose(f) s = Shape<start = 1>(f) u = Expand(v, s) y = ScatterND(x, i, u) }
    """
    require(search_of_masked_fill(node))
    data, mask, number = (
        node.inputs[0],
        known(mask_of(node.inputs[1]), "the mask"),
        known(filling(node.inputs[2]), "it"),
    )
    # A mask that is smaller than the data would index its corner, where a Where would broadcast it.
    require(op.shape(mask) == op.shape(data)[: op.rank(mask)], "its mask may have another shape than its data")
    spread = op.unsqueeze(op.cast(mask, dtypes.BOOL), range(op.rank(mask), op.rank(data)))
    return op.Where(spread, op.reshape(number, []), data)


@lowering("GatherElements GatherND")
def flat_gather(op: Builder, node: Node) -> Value:
    """GatherElements and GatherND become a Gather from the flattened data.

    example: (float[n,4] x, int64[n,2] i) => (y) { y = GatherElements<axis = 1>(x, i) }
    """
    data, indices = node.inputs
    if node.op == "GatherND":
        return op.Gather(*_row_places(op, data, indices, node.attr("batch_dims", 0)))
    return op.Gather(op.reshape(data, [op.product(op.sizes(data))]), _element_places(op, node))


@step_down("ScatterND ScatterElements", 18)
def _no_extremes(form: Form) -> None:
    require(form.attrs.get("reduction") not in ("max", "min"), "before opset 18 a scatter has no max or min")


def _scattered_rows(op: Builder, node: Node) -> tuple[Value, Value, Value]:
    """The data as rows, a vector of row numbers, and a row of updates for each."""
    data, indices, updates = node.inputs
    if node.op == "ScatterND":
        rows, places = _row_places(op, data, indices)
    else:
        rows, places = op.reshape(data, [op.product(op.sizes(data))]), _element_places(op, node)
    count = op.product(op.sizes(places))
    return rows, op.reshape(places, [count]), op.reshape(updates, [count, *op.sizes(rows)[1:]])


@lowering("ScatterElements ScatterND")
def flat_scatter(op: Builder, node: Node) -> Value:
    """A scatter becomes a ScatterND of whole rows.

    example: (float[n,4] x, int64[n,1] i, float[n,1] u) => (y) { y = ScatterElements<axis = 1>(x, i, u) }
    """
    rows, places, updates = _scattered_rows(op, node)
    reduction = node.attr("reduction") if node.attr("reduction", "none") != "none" else None
    return op.reshape(
        op.ScatterND(rows, op.unsqueeze(places, [1]), updates, reduction=reduction), op.sizes(node.inputs[0])
    )


@lowering("ScatterElements ScatterND")
def scatter_by_matching(op: Builder, node: Node) -> Value:
    """A scatter compares every row with every index. That takes memory for all such pairs.

    example: (float[5,4] x, int64[3,1] i, float[3,4] u) => (y) { y = ScatterND<reduction = "max">(x, i, u) }
    """
    rows, places, updates = _scattered_rows(op, node)
    require((rows.fact.size or 1) * (places.fact.size or 1) <= _MATCHED_ELEMENTS, "it has too many indices to compare")
    rank, reduction = op.rank(rows), node.attr("reduction", "none")
    hits = op.Equal(op.unsqueeze(places, [1]), op.arange(op.size(rows, 0)))
    if reduction == "none":
        # The last update of a row wins, and 0 stands for none.
        numbers = op.unsqueeze(op.cast(op.Add(op.arange(op.size(places, 0)), 1), dtypes.FLOAT), [1])
        last = op.reduce("Max", op.Mul(op.cast(hits, dtypes.FLOAT), numbers), [0], keep=False)
        if not algebra.at_least(op.shape(updates)[0], 1, smallest=0):
            # A row without an update gathers the first, so there must be one.
            updates = op.concat([updates, op.slice(rows, 0, 0, 1)], 0)
        chosen = op.Gather(updates, op.cast(op.Relu(op.Sub(last, 1)), dtypes.INT64))
        result = op.Where(along(op, op.Greater(last, 0), 0, rank), chosen, rows)
    else:
        require(reduction in _JOINS)
        pair, kind, neutral = _JOINS[reduction]
        spread = op.Where(
            op.unsqueeze(hits, range(2, rank + 1)), op.unsqueeze(updates, [1]), rows if neutral is None else neutral
        )
        result = op.node(pair, rows, op.reduce(kind, spread, [0], keep=False))
    return op.reshape(result, op.sizes(node.inputs[0]))


@lowering("ScatterElements ScatterND")
def scatter_by_sorting(op: Builder, node: Node) -> Value:
    """A scatter with a reduction sorts its updates by row, joins those of a row by doubling, and writes the last.

    example: (float[5,4] x, int64[n,1] i, float[n,4] u) => (y) { y = ScatterND<reduction = "max">(x, i, u) }
    """
    require(node.attr("reduction", "none") in _JOINS)
    rows, places, updates = _scattered_rows(op, node)
    pair, count, rank = _JOINS[node.attr("reduction")][0], op.size(places, 0), op.rank(rows)
    places, order = op.TopK(places, op.vector([count]), largest=0, outputs=2)
    joined, numbers = op.Gather(updates, order), op.arange(count)
    for power in range((count - 1).bit_length() if isinstance(count, int) else _DOUBLINGS):
        is_inside = op.Greater(numbers, (1 << power) - 1)
        earlier = op.Where(is_inside, op.Sub(numbers, 1 << power), numbers)
        is_same_row = op.And(is_inside, op.Equal(op.Gather(places, earlier), places))
        joined = op.Where(along(op, is_same_row, 0, rank), op.node(pair, joined, op.Gather(joined, earlier)), joined)
    # All but the last update of a row go to a spare row, so that no row is written twice.
    spare = op.vector([op.size(rows, 0)])
    is_last = op.Not(op.Equal(places, op.concat([op.slice(places, 0, 1), spare], 0)))
    padded = op.concat([rows, op.slice(rows, 0, 0, 1)], 0)
    written = op.unsqueeze(op.Where(is_last, places, spare), [1])
    result = op.ScatterND(padded, written, op.node(pair, op.Gather(rows, places), joined))
    return op.reshape(op.slice(result, 0, 0, -1), op.sizes(node.inputs[0]))


@lowering("TensorScatter")
def cache_update(op: Builder, node: Node) -> Value:
    """TensorScatter becomes a ScatterElements.

    example at opset 24: (float[2,1,6,4] c, float[2,1,2,4] u, int64[2] i) => (y) { y = TensorScatter(c, u, i) }
    """
    cache, update = node.inputs[:2]
    rank, axis = op.rank(cache), node.attr("axis") % op.rank(cache)
    places = along(op, op.arange(op.size(update, axis)), axis, rank)
    if (starts := node.input(2)) is not None:
        places = op.Add(places, along(op, starts, 0, rank))
    if node.attr("mode") == "circular":
        places = op.Mod(places, op.size(cache, axis))
    return op.ScatterElements(cache, op.Expand(places, op.Shape(update)), update, axis=axis)


@lowering("OneHot")
def one_hot_by_comparison(op: Builder, node: Node) -> Value:
    """OneHot compares the indices with every class.

    example: (int64[n] i) => (y) <int64 d = {4}, float[2] v = {-1, 2}> { y = OneHot(i, d, v) }
    """
    indices, depth, values = node.inputs
    numbers = depth.constant
    count: Size = op.reshape(op.cast(depth, dtypes.INT64), [1]) if numbers is None else int(numbers.item())
    rank = op.rank(indices) + 1
    axis = node.attr("axis") % rank
    hits = op.Equal(op.unsqueeze(_from_front(op, indices, count), [axis]), along(op, op.arange(count), axis, rank))
    return op.Where(hits, op.Gather(values, 1), op.Gather(values, 0))


@lowering("Compress")
def compress_by_places(op: Builder, node: Node) -> Value:
    """Compress gathers at the indices that NonZero finds.

    example: (float[n,4] x, bool[4] c) => (y) { y = Compress<axis = 1>(x, c) }
    """
    data, condition = node.inputs
    data = op.Reshape(data, [-1]) if node.attr("axis") is None else data
    axis, numbers = node.attr("axis", 0), condition.constant
    size = op.size(data, axis)
    # onnxruntime ignores what the condition has past the end of the axis.
    if numbers is not None and isinstance(size, int):
        return op.Gather(data, op.constant(np.flatnonzero(numbers[:size])), axis=axis)
    is_as_long = data.fact.shape is not None and condition.fact.shape == (data.fact.shape[axis],)
    places = op.NonZero(condition if is_as_long else op.slice(condition, 0, 0, size))
    return op.Gather(data, op.squeeze(places, [0]), axis=axis)


@lowering("ReverseSequence")
def reverse_by_places(op: Builder, node: Node) -> Value:
    """ReverseSequence becomes a GatherElements.

    example: (float[4,2,3] x) => (y) <int64[2] k = {4, 2}> { y = ReverseSequence(x, k) }
    """
    x, lengths = node.inputs
    rank, time = op.rank(x), node.attr("time_axis")
    steps, ends = along(op, op.arange(op.size(x, time)), time, rank), along(op, lengths, node.attr("batch_axis"), rank)
    places = op.Where(op.Less(steps, ends), op.Sub(op.Sub(ends, 1), steps), steps)
    return op.GatherElements(x, op.Expand(places, op.vector(op.sizes(x))), axis=time)


@lowering("Col2Im")
def fold_by_gathers(op: Builder, node: Node) -> Value:
    """Col2Im with constant shapes gathers, for each place in the block, what that place adds to the image.

    example: (float[n,8,6] x) => (y) <int64[2] image = {3, 4}, int64[2] block = {2, 2}> { y = Col2Im(x, image,
        block) }
    """
    x = node.inputs[0]
    image, block = (known(node.integers(name), "its shapes") for name in ("image_shape", "block_shape"))
    rank = len(image)
    pads = node.attr("pads") or [0] * 2 * rank
    strides, dilations = (node.attr(name) or [1] * rank for name in ("strides", "dilations"))
    counts = [
        (image[a] + pads[a] + pads[rank + a] - dilations[a] * (block[a] - 1) - 1) // strides[a] + 1 for a in range(rank)
    ]
    per_channel = int(np.prod(block) * np.prod(counts))
    channels = op.static(x, 1) // int(np.prod(block))
    # One zero behind each channel serves the pixels that a place does not reach.
    flat = op.Pad(op.reshape(x, [0, channels, per_channel]), [0, 0, 0, 0, 0, 1])
    sources, parts = np.arange(per_channel).reshape(*block, *counts), []
    for offset in np.ndindex(*block):
        table = np.full([image[a] + pads[a] + pads[rank + a] for a in range(rank)], per_channel)
        table[tuple(slice(o * d, o * d + n * s, s) for o, d, n, s in zip(offset, dilations, counts, strides))] = (
            sources[offset]
        )
        inner = table[tuple(slice(pads[a], pads[a] + image[a]) for a in range(rank))]
        parts.append(op.Gather(flat, op.constant(inner.ravel()), axis=2))
    return op.reshape(functools.reduce(op.Add, parts), [0, channels, *image])

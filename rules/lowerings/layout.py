"""Operators that read sizes, or move elements without looking at them."""

from __future__ import annotations

import itertools

import numpy as np

from fixer.plugin import (
    END,
    Builder,
    Edit,
    Form,
    Node,
    Phase,
    Size,
    Value,
    algebra,
    dtypes,
    known,
    lowering,
    misread_sizes,
    require,
    step_down,
    step_up,
)

from ..formulas import along
from ..size_writer import SizeWriter

_JOINED_COPIES = 64


@lowering("Shape Size")
def whole_shape(op: Builder, node: Node) -> Value:
    """A Shape with `start` or `end` becomes a Slice of the whole shape, and Size the product of the sizes.

    example: (float[n,4,m] x) => (y) { y = Shape<start = 1>(x) }
    """
    x = node.inputs[0]
    if node.op == "Size":
        return op.squeeze(op.vector([op.product(op.sizes(x))]), [0])
    require(node.attrs)
    return op.slice(op.Shape(x), 0, node.attr("start", 0), node.attr("end", END))


@step_down("Reshape", 14)
def _zero_keeps_a_size(form: Form) -> None:
    if form.attrs.pop("allowzero", 0):
        is_misread = misread_sizes(*form.node.inputs) or _has_an_open_size_beside_0(form.node)
        require(not is_misread, "before opset 14 a Reshape cannot be given a size of 0")


def _has_an_open_size_beside_0(node: Node) -> bool:
    """With `allowzero`, onnxruntime finds the -1 of an empty tensor from the sizes that are not 0."""
    items = node.inputs[1].fact.value
    dims = (
        []
        if items is None or None in (value.fact.shape for value in (node.inputs[0], *node.outputs))
        else items.tolist()
    )
    return -1 in dims and any(dim not in (-1, None) and not algebra.at_least(dim, 1, smallest=0) for dim in dims)


def _written_out(op: Builder, node: Node) -> Value:
    """The sizes of a Reshape, with its -1 replaced."""
    (x, target), writer, shape = node.inputs, SizeWriter.around(node), op.shape(node.outputs[0])
    sizes = [writer.size(op, d) if writer.has(d) else op.slice(target, 0, a, a + 1) for a, d in enumerate(shape)]
    place = known(target.fact.value, "its sizes").tolist().index(-1)
    if not writer.has(shape[place]):
        own, given = op.sizes(x), sizes[:place] + sizes[place + 1 :]
        has_a_zero = op.Sub(1, op.Sign(op.vector([op.product(given)])))
        whole = op.Add(op.Mul(has_a_zero, _product_without_zeros(op, own)), op.product(own))
        sizes[place] = op.Div(whole, _product_without_zeros(op, given))
    return op.vector(sizes)


def _product_without_zeros(op: Builder, sizes: list[Size]) -> Size:
    return op.product(size if isinstance(size, int) else op.Add(size, op.Sub(1, op.Sign(size))) for size in sizes)


@lowering("Reshape Flatten Squeeze Unsqueeze Identity")
def plain_reshape(op: Builder, node: Node) -> Value:
    """An operator that only changes a shape becomes a Reshape with its sizes written out.

    example: (float[n,4,2] x) => (y) { y = Flatten(x) }
    """
    x = node.inputs[0]
    require(x.fact.kind == "tensor")
    if node.op == "Reshape" and node.attr("allowzero") and 0 not in (node.outputs[0].fact.static_shape or ()):
        target = _written_out(op, node) if _has_an_open_size_beside_0(node) else node.inputs[1]
        return op.reshape_to(x, target, may_allow_zero=False)
    shape = op.shape(node.outputs[0])
    if 0 in shape:
        sizes = known(node.outputs[0].fact.static_shape, "the shape of its empty result")
        return op.constant(np.zeros(sizes), op.dtype(x))
    if sum(not isinstance(dim, int) for dim in shape) <= 1:
        written = [dim if isinstance(dim, int) else -1 for dim in shape]
        require(node.op != "Reshape" or node.integers("shape") != written)
        return op.Reshape(x, op.vector(written))
    own = op.sizes(x)
    if node.op == "Flatten":
        axis = node.attr("axis")
        return op.reshape(x, [op.product(own[:axis]), op.product(own[axis:])])
    require(node.op != "Reshape")
    indices = dict(zip(op.shape(x), own))
    return op.reshape(x, (dim if isinstance(dim, int) else known(indices.get(dim), "a size") for dim in shape))


@step_up("Split", 18)
def _counted_outputs(edit: Edit, node: Node) -> None:
    if node.input(1) is None:
        edit.set_attr(node, "num_outputs", len(node.outputs))


@step_down("Split", 18)
def _listed_sizes(form: Form) -> None:
    if form.attrs.pop("num_outputs", None):
        axis = form.node.attr("axis")
        sizes = [value.fact.shape[axis] if value.fact.shape else None for value in form.node.outputs]
        if None in sizes or len(set(sizes)) > 1:
            require(all(isinstance(size, int) for size in sizes), "before opset 18 a Split has equal parts")
            form.inputs[1:] = [np.array(sizes, np.int64)]


@lowering("Split")
def split_by_slices(op: Builder, node: Node) -> list[Value]:
    """Split becomes one Slice for each output.

    example: (float[n,5] x) => (a, b) { a, b = Split<axis = 1, num_outputs = 2>(x) }
    """
    x, axis, count = node.inputs[0], node.attr("axis"), len(node.outputs)
    bounds: list[Size]
    if (sizes := node.integers("split")) is not None:
        bounds = [0, *itertools.accumulate(sizes)]
    elif (given := node.input(1)) is not None:
        bounds = [
            0,
            *itertools.accumulate((op.slice(given, 0, i, i + 1) for i in range(count)), lambda a, b: op.Add(a, b)),
        ]
    else:
        size = op.size(x, axis)
        part = -(-size // count) if isinstance(size, int) else op.Div(op.Add(size, count - 1), count)
        bounds = [0, *(op.product([part, index]) for index in range(1, count)), END]
    return [op.slice(x, axis, start, end) for start, end in itertools.pairwise(bounds)]


@lowering("Slice", variants=("Slice", "Gather"))
def slice_by_places(op: Builder, node: Node, by: str) -> Value:
    """A Slice of static axes gets plain bounds, one axis at a time, or becomes a Gather.

    example: (float[n,4] x) => (y) <int64[1] a = {-3}, int64[1] b = {9}, int64[1] axis = {1}> { y = Slice(x, a, b,
        axis) }
    """
    x = node.inputs[0]
    starts, ends = known(node.integers("starts"), "the start"), known(node.integers("ends"), "the end")
    axes = known(node.integers("axes"), "the axes") if node.input("axes") else node.attr("axes") or range(len(starts))
    steps = known(node.integers("steps"), "the steps") if node.input("steps") else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        size = op.static(x, axis)
        indices = range(size)[max(start, -size) : end : step]
        if by == "Slice" and step > 0:
            x = op.slice(x, axis, indices.start, indices.stop, step)
        elif indices != range(size):
            x = op.Gather(x, op.constant(np.array(indices, np.int64)), axis=axis % op.rank(x))
    return x


def _maker_of_an_empty_part(node: Node) -> Node | None:
    return next((value.producer for value in node.inputs if 0 in (value.fact.shape or ())), None)


@lowering("Concat", absorbs=_maker_of_an_empty_part)
def concat_of_nonempty(op: Builder, node: Node) -> Value:
    """Concat loses its empty operands, and its axis is counted from the front.

    example: (float[n,4] a, float[n,0] b, float[n,1] c) => (y) { y = Concat<axis = -1>(a, b, c) }
    """
    axis = node.attr("axis") % op.rank(node.outputs[0])
    kept = [value for value in node.inputs if op.shape(value)[axis] != 0] or node.inputs[:1]
    require(len(kept) < len(node.inputs) or axis != node.attr("axis") or len(kept) == 1)
    return op.concat(kept, axis)


@lowering("Expand", variants=("Mul", "Tile"))
def expand_by_copies(op: Builder, node: Node, by: str) -> Value:
    """Expand becomes a product with ones, or a Tile.

    example: (float[2,1] x) => (y) <int64[3] s = {2, 1, 3}> { y = Expand(x, s) }
    """
    x, shape = node.inputs[0], node.outputs[0].fact.static_shape
    if shape is not None and shape == x.fact.shape:
        return x
    if by == "Mul":
        require(op.dtype(x) in dtypes.NUMBERS)
        one = np.ones(1, dtypes.to_numpy(op.dtype(x)))
        return op.Mul(x, op.ConstantOfShape(node.inputs[1], value=one))
    shape = known(shape, "the result's shape")
    x = op.unsqueeze(x, range(len(shape) - op.rank(x)))
    return op.Tile(x, op.vector(size if own == 1 else 1 for size, own in zip(shape, op.shape(x))))


@lowering("Tile")
def tile_by_copies(op: Builder, node: Node) -> Value:
    """Tile joins copies, gathers them, or expands an added axis.

    example: (float[n,4] x) => (y) <int64[2] r = {2, 3}> { y = Tile(x, r) }
    """
    x, repeats = node.inputs[0], node.integers("repeats")
    if repeats is None:
        counts = [op.slice(node.inputs[1], 0, axis, axis + 1) for axis in range(op.rank(x))]
        pairs = list(zip(counts, op.sizes(x)))
        spread = op.Expand(op.unsqueeze(x, range(0, 2 * len(pairs), 2)), op.vector(itertools.chain(*pairs)))
        return op.reshape(spread, map(op.product, pairs))
    for axis, count in enumerate(repeats):
        if 0 < count <= _JOINED_COPIES:
            x = op.concat([x] * count, axis)
        else:
            x = op.Gather(x, op.constant(np.tile(np.arange(op.static(x, axis)), count)), axis=axis)
    return x


@lowering("Transpose")
def transpose_of_merged_axes(op: Builder, node: Node) -> Value:
    """Axes that stay neighbours are merged, for runtimes with a limit on the rank.

    example: (float[n,2,6,5] x) => (y) { y = Transpose<perm = [0, 2, 3, 1]>(x) }
    """
    x = node.inputs[0]
    order, sizes = list(node.attr("perm") or range(op.rank(x))[::-1]), op.sizes(x)
    kept = [axis for axis in range(len(order)) if sizes[axis] != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(runs[-1][-1]) + 1 == kept.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    require(len(runs) < len(order) or not node.attrs)
    merged = op.reshape(x, [op.product(sizes[axis] for axis in run) for run in sorted(runs)])
    return op.reshape(op.transpose(merged, map(sorted(runs).index, runs)), [sizes[axis] for axis in order])


@lowering("DepthToSpace SpaceToDepth")
def blocks_by_transpose(op: Builder, node: Node) -> Value:
    """DepthToSpace and SpaceToDepth become Reshape, Transpose and Reshape.

    example: (float[n,8,2,3] x) => (y) { y = DepthToSpace<blocksize = 2, mode = "CRD">(x) }
    """
    x, block, is_depth_first = node.inputs[0], node.attr("blocksize"), node.attr("mode", "DCR") == "DCR"
    batch, channels, height, width = op.sizes(x)

    def divided(size: Size, by: int) -> Size:
        return size // by if isinstance(size, int) else op.Div(size, by)

    if node.op == "SpaceToDepth":
        height, width = divided(height, block), divided(width, block)
        split = op.reshape(x, [batch, channels, height, block, width, block])
        moved = op.transpose(split, (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4))
        return op.reshape(moved, [batch, op.product([channels, block, block]), height, width])
    channels = divided(channels, block * block)
    depth = [block, block, channels] if is_depth_first else [channels, block, block]
    split = op.reshape(x, [batch, *depth, height, width])
    moved = op.transpose(split, (0, 3, 4, 1, 5, 2) if is_depth_first else (0, 1, 4, 2, 5, 3))
    return op.reshape(moved, [batch, channels, op.product([height, block]), op.product([width, block])])


@lowering("Trilu EyeLike")
def diagonal_mask(op: Builder, node: Node) -> Value:
    """Trilu and EyeLike compare each column's number with each row's.

    example: (float[n,4] x) => (y) <int64 k = {1}> { y = Trilu<upper = 0>(x, k) }
    """
    x, dtype = node.inputs[0], op.dtype(node.outputs[0])
    offset = op.Sub(op.arange(op.size(x, -1)), along(op, op.arange(op.size(x, -2)), 0, 2))
    if node.op == "EyeLike":
        return op.cast(op.Equal(offset, node.attr("k")), dtype)
    is_outside = (op.Less if node.attr("upper") else op.Greater)(offset, node.input(1) or 0)
    require(dtype != dtypes.STRING)
    return op.Where(is_outside, op.constant(0, dtype), x)


@lowering("Range")
def range_of_integers(op: Builder, node: Node) -> Value:
    """A Range counts in int64, and is then scaled and shifted.

    example: () => (y) <float a = {1}, float b = {3}, float d = {0.5}> { y = Range(a, b, d) }
    """
    start, limit, delta = node.inputs
    dtype = op.dtype(start)
    if dtype == dtypes.INT64:
        # Some runtimes take a negative step for a huge one.
        require(delta.constant is not None and delta.constant < 0)
        return op.Sub(start, op.Range(0, op.Sub(start, limit), -op.array(delta)))
    if dtype in dtypes.INTEGERS:
        return op.cast(op.Range(*(op.cast(value, dtypes.INT64) for value in node.inputs)), dtype)
    wide = dtypes.DOUBLE if dtype == dtypes.DOUBLE else dtypes.FLOAT
    start, limit, delta = (op.cast(value, wide) for value in node.inputs)
    count = op.cast(op.Ceil(op.Div(op.Sub(limit, start), delta)), dtypes.INT64)
    return op.cast(op.Add(op.Mul(op.cast(op.Range(0, count, 1), wide), delta), start), dtype)


@lowering("Flatten", order=Phase.SPECIFIC, cures=["Can not compute a shape with square of symbols"])
def symbolic_flatten(op: Builder, node: Node) -> Value:
    """A Flatten of several dynamic axes becomes a Reshape to their products.

    example: (float[n,t,4] x) => (y) { y = Flatten(x) }
    """
    x, axis, sizes = node.inputs[0], node.attr("axis"), SizeWriter.around(node)
    shape = op.shape(x)
    require(sum(not isinstance(dim, int) for dim in shape) > 1)
    return op.reshape_to(x, op.concat([sizes.product(op, part) for part in (shape[:axis], shape[axis:])], 0))

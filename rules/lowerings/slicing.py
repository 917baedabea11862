"""Slices of dynamic axes."""

from fixer.plugin import END, Builder, Node, Phase, Value, algebra, dtypes, known, lowering, require

from ..size_writer import FAR, SizeWriter, can_reverse, reversed_along, spaced
from ..slicing import cuts


@lowering("Slice", order=Phase.SPECIFIC, cures=["Invalid range"])
def overlong_slice(op: Builder, node: Node) -> list[Value]:
    """An end past the axis becomes the largest integer, which runtimes know as open.

    That holds for axes of fewer than a billion elements.

    example: (float[n,4] x) => (y) <int64[1] a = {1}, int64[1] b = {1000000000}> { y = Slice(x, a, b) }
    """
    found = cuts(node)
    require(any(cut.is_overlong for cut in found))
    dtype = op.dtype(node.inputs[2])
    ends = [(END if dtype == dtypes.INT64 else (1 << 31) - 1) if cut.is_overlong else cut.end for cut in found]
    require(all(isinstance(end, int) for end in ends))
    return op.copy(node, [*node.inputs[:2], op.constant(ends, dtype), node.input(3), node.input(4)])


@lowering("Slice", order=Phase.SPECIFIC, cures=["Streaming dimensions with strides are not supported"])
def stepped_slice(op: Builder, node: Node) -> Value:
    """A Slice that reverses a dynamic axis, or steps over it, becomes a Gather.

    That holds for axes of fewer than a billion elements.

    example: (float[n,4] x) => (y) <int64[1] a = {1}, int64[1] b = {9223372036854775807}, int64[1] axis = {0},
        int64[1] two = {2}> { y = Slice(x, a, b, axis, two) }
    """
    x, found, sizes = node.inputs[0], cuts(node), SizeWriter.around(node)
    require(any(cut.step != 1 and not isinstance(cut.size, int) for cut in found))
    for cut in found:
        start, end = (known(bound if isinstance(bound, int) else None, "a bound") for bound in (cut.start, cut.end))
        if cut.step == 1 or isinstance(cut.size, int):
            x = op.slice(x, cut.axis, start, end, cut.step)
        elif cut.is_flip:
            require(can_reverse(node, cut.size))
            x = reversed_along(op, x, cut.axis)
        else:
            count = op.shape(node.outputs[0])[cut.axis]
            if 0 <= start < cut.step and end >= FAR:
                # The same count without a minimum, which a runtime could not tell from that of another start.
                count = algebra.floordiv(algebra.add(cut.size, cut.step - 1 - start), cut.step)
            require(cut.step > 1 and start >= 0 and sizes.has(count))
            x = spaced(op, x, cut.axis, sizes.scalar(op, count), start, cut.step)
    return x

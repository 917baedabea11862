"""Reshapes and Slices whose sizes a runtime cannot follow symbolically."""

from __future__ import annotations

from fixer.plugin import END, Builder, FailureKind, Node, Phase, Size, Value, algebra, known, lowering, require

from ..size_writer import FAR, SizeWriter, restated
from ..slicing import cuts


@lowering("Reshape", order=Phase.LAST_RESORT, kinds=[FailureKind.DYNAMIC_SIZE])
def stated_volume(op: Builder, node: Node) -> Value:
    """A Reshape of dynamic axes goes by way of one axis, whose size a Slice states as the product of the new sizes.

    A runtime that follows sizes symbolically then has nothing to prove.

    example: (float[n,m,2] x) => (y) <int64[2] s = {-1, 2}> { y = Reshape(x, s) }
    """
    x, shape, sizes = node.inputs[0], op.shape(node.outputs[0]), SizeWriter.around(node)
    require(len(shape) > 1 and x.fact.static_shape is None)
    given = known(node.inputs[1].fact.value, "its shape").tolist()
    found: dict[int, Size] = {}
    for axis, dim in enumerate(given):
        if dim == 0 and not node.attr("allowzero"):
            found[axis] = op.size(x, axis)
        elif isinstance(dim, int) or sizes.has(dim):
            found[axis] = sizes.size(op, dim)
        else:
            found[axis] = op.slice(node.inputs[1], 0, axis, axis + 1)
    require(all(isinstance(dim, int) or algebra.at_least(dim, 0) for dim in given), "a size may turn out to be -1")
    flat = op.Reshape(x, [-1])
    if -1 in given:
        others = op.product(size for size in found.values() if not isinstance(size, int) or size != -1)
        found[given.index(-1)] = op.Div(op.vector([op.size(flat, 0)]), op.vector([others]))
    parts = [op.vector([size]) for size in found.values()]
    return op.reshape_to(restated(op, flat, [0], op.vector([op.product(parts)])), op.concat(parts, 0))


@lowering("Slice", order=Phase.LAST_RESORT)
def clamped_slice(op: Builder, node: Node) -> Value:
    """A Slice by constant bounds on a dynamic axis gathers at indices that stop at the ends of the axis.

    example: (float[n,4] x) => (y) <int64[1] a = {5}, int64[1] b = {-9}, int64[1] axis = {0}, int64[1] back = {-2}> {
        y = Slice(x, a, b, axis, back) }
    """
    x, found = node.inputs[0], cuts(node)
    require(any(not isinstance(cut.size, int) for cut in found) and node.outputs[0].fact.value is None)
    for cut in found:
        first, last = (known(bound if isinstance(bound, int) else None, "a bound") for bound in (cut.start, cut.end))
        require(not cut.is_disputed, "runtimes differ on a backward Slice that ends at the largest integer")
        if isinstance(cut.size, int):
            x = op.slice(x, cut.axis, first, last, cut.step)
            continue
        size = op.vector([op.size(x, cut.axis)])
        start, end = _clamped(op, first, last, cut.step, size)
        span = op.Sub(end, start) if cut.step > 0 else op.Sub(start, end)
        stride = min(abs(cut.step), FAR)
        count = op.Max(span, 0) if stride == 1 else op.Div(op.Add(op.Max(span, 0), stride - 1), stride)
        steps = op.Mul(op.arange(count), stride if cut.step > 0 else -stride)
        x = op.Gather(x, op.Add(steps, start), axis=cut.axis)
    return x


def _clamped(op: Builder, start: int, end: int, step: int, size: Value) -> tuple[Value, Value]:
    """The bounds as the spec has them: counted from the front, and within the axis."""
    last = size if step > 0 else op.Sub(size, 1)

    def within(bound: int, lowest: int) -> Value:
        if bound >= END // 2:
            return last
        if bound <= -END // 2:
            return op.vector([lowest])
        return op.Max(op.Add(size, bound), lowest) if bound < 0 else op.Min(last, bound)

    # Backwards, an empty axis has no element 0 to start from.
    first = within(start, 0) if step > 0 or start >= 0 else op.Min(within(start, 0), last)
    return first, within(end, 0 if step > 0 else -1)

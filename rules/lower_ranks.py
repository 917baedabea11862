"""For each operator, the same on views of a lower rank. The results hold the right elements in any shape."""

from __future__ import annotations

from collections.abc import Callable

from fixer.plugin import Builder, Node, Trait, Value, algebra, has_trait, known, require

from .padding import amounts
from .slicing import cuts
from .views import RESHAPES, Views, around

Writer = Callable[[Builder, Node, Views], Value | list[Value]]
_WRITERS: dict[str, Writer] = {}


def writer_for(node: Node) -> Writer | None:
    if node.domain or node.schema is None or node.bodies:
        return None
    is_elementwise = has_trait(node.op, Trait.ELEMENTWISE) or node.op in ("Sum", "Mean")
    return _WRITERS.get(node.op, _elementwise if is_elementwise else None)


def at_lower_rank(writer: Writer, node: Node, limit: int, op: Builder, *, reshapes_all: bool = False) -> list[Value]:
    views = Views(op, node, limit, reshapes_all=reshapes_all)
    if node.is_op("Reshape") and not all(map(views.sizes.has, op.shape(node.outputs[0]))):
        # Its own sizes will do, unless a 0 among them stands for a size of its input.
        source = views.source(node.inputs[0])
        require(0 not in known(node.inputs[1].fact.value, "its shape").tolist() and op.rank(source) <= limit)
        return [op.reshape_to(source, node.inputs[1])]
    found = writer(op, node, views)
    results = [found] if isinstance(found, Value) else found
    return [result and views.of(result, op.shape(output)) for result, output in zip(results, node.outputs)]


def _writes(operators: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        _WRITERS.update(dict.fromkeys(operators.split(), writer))
        return writer

    return register


def _axis(op: Builder, node: Node) -> int:
    return int(known(node.integers("axis"), "the axis")[0] % op.rank(node.inputs[0]))


def _rest(node: Node) -> list[Value | None]:
    return [node.input(index) for index in range(1, len(node.inputs))]


def _elementwise(op: Builder, node: Node, views: Views) -> list[Value]:
    given = [value for value in node.inputs if value]
    found = iter(views.broadcast(given, list(map(op.shape, given)), op.shape(node.outputs[0])))
    return op.copy(node, [next(found) if value else None for value in node.inputs])


@_writes("QuantizeLinear DequantizeLinear CastLike")
def _of_the_first(op: Builder, node: Node, views: Views) -> list[Value]:
    x, is_flat = node.inputs[0], node.op == "CastLike" or node.inputs[1].fact.size == 1
    require(not node.attr("block_size"))
    if is_flat:
        like = [op.like(node.inputs[1], 0)] if node.op == "CastLike" else _rest(node)
        return op.copy(node, [views.of(x, [algebra.product(op.shape(x))]), *like])
    return op.copy(node, [views.of(x, around(op.shape(x), _axis(op, node))), *_rest(node)], axis=1)


@_writes(" ".join(RESHAPES))
def _reshape(op: Builder, node: Node, views: Views) -> Value:
    return node.inputs[0]


@_writes("Shape Size")
def _sizes(op: Builder, node: Node, views: Views) -> Value:
    sizes = known(node.outputs[0].fact.value, "its result")
    return views.vector(sizes.ravel().tolist())


@_writes("ConstantOfShape")
def _fill(op: Builder, node: Node, views: Views) -> list[Value]:
    return op.copy(node, [views.vector([algebra.product(op.shape(node.outputs[0]))])])


@_writes("Expand")
def _expand(op: Builder, node: Node, views: Views) -> Value:
    return views.repeated(node.inputs[0], op.shape(node.inputs[0]), op.shape(node.outputs[0]))


@_writes("Tile")
def _tile(op: Builder, node: Node, views: Views) -> Value:
    pairs = list(zip(known(node.inputs[1].fact.value, "its counts").tolist(), op.shape(node.inputs[0])))
    return views.repeated(
        node.inputs[0], [n for _, size in pairs for n in (1, size)], [n for pair in pairs for n in pair]
    )


@_writes("Transpose")
def _transpose(op: Builder, node: Node, views: Views) -> Value:
    shape = op.shape(node.inputs[0])
    return views.transposed(node.inputs[0], shape, node.attr("perm") or range(len(shape))[::-1])


@_writes("MatMul")
def _product(op: Builder, node: Node, views: Views) -> Value:
    shapes = [op.shape(value) for value in node.inputs]
    require(min(map(len, shapes)) > 1)
    batches, matrices = [shape[:-2] for shape in shapes], [shape[-2:] for shape in shapes]
    left, right = views.broadcast(node.inputs, batches, op.shape(node.outputs[0])[:-2], matrices)
    return op.MatMul(left, node.inputs[1] if len(shapes[1]) == 2 else right)


@_writes("Softmax LogSoftmax Hardmax LpNormalization Split TopK ArgMax ArgMin")
def _along_an_axis(op: Builder, node: Node, views: Views) -> list[Value]:
    shape, axis = op.shape(node.inputs[0]), _axis(op, node)
    takes_all_behind = node.op.endswith("max") and node.opset < 13
    view = around(shape, axis, len(shape) - 1 if takes_all_behind else axis)
    return op.copy(node, [views.of(node.inputs[0], view[:2] if view[2] == 1 else view), *_rest(node)], axis=1)


@_writes("CumSum")
def _running(op: Builder, node: Node, views: Views) -> list[Value]:
    return op.copy(node, [views.of(node.inputs[0], around(op.shape(node.inputs[0]), _axis(op, node))), op.constant(1)])


@_writes("LayerNormalization RMSNormalization")
def _normalization(op: Builder, node: Node, views: Views) -> list[Value]:
    shape, axis = op.shape(node.inputs[0]), _axis(op, node)
    require(len(shape) - axis < views.max_rank and all(op.rank(v) <= len(shape) - axis for v in node.inputs[1:] if v))
    return op.copy(
        node, [views.of(node.inputs[0], [algebra.product(shape[:axis]), *shape[axis:]]), *_rest(node)], axis=1
    )


@_writes("Concat")
def _concat(op: Builder, node: Node, views: Views) -> Value:
    parts = [value for value in node.inputs if 0 not in op.shape(value)]
    return op.concat([views.of(value, around(op.shape(value), _axis(op, node))) for value in parts], 1)


@_writes("Gather")
def _gather(op: Builder, node: Node, views: Views) -> Value:
    data, indices = node.inputs
    flat = views.of(indices, [algebra.product(op.shape(indices))])
    return op.Gather(views.of(data, around(op.shape(data), _axis(op, node))), flat, axis=1)


@_writes("Slice")
def _slice(op: Builder, node: Node, views: Views) -> Value:
    x, shape, found = node.inputs[0], list(op.shape(node.inputs[0])), cuts(node)
    require(found, "its axes are computed")
    for index, cut in enumerate(found):
        start, end = (
            bound if isinstance(bound, int) else op.slice(value, 0, index, index + 1)
            for bound, value in zip((cut.start, cut.end), node.inputs[1:3])
        )
        x = op.slice(views.of(x, around(shape, cut.axis)), 1, start, end, cut.step)
        shape[cut.axis] = op.shape(node.outputs[0])[cut.axis]
    return x


@_writes("Pad")
def _pad(op: Builder, node: Node, views: Views) -> Value:
    x, shape = node.inputs[0], list(op.shape(node.inputs[0]))
    known(node.integers("pads"), "its amounts")
    for axis, before, after in amounts(node):
        fill = node.input(2) or node.attr("value")
        x = op.Pad(views.of(x, around(shape, axis)), [0, before, 0, 0, after, 0], fill, mode=node.attr("mode"))
        shape[axis] = op.shape(node.outputs[0])[axis]
    return x


@_writes("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare")
def _reduction(op: Builder, node: Node, views: Views) -> Value:
    x, shape = node.inputs[0], op.shape(node.inputs[0])
    listed = known(node.integers("axes"), "the axes") if node.input("axes") else node.integers("axes")
    require(listed or not node.attr("noop_with_empty_axes"))
    axes = sorted({axis % len(shape) for axis in listed or range(len(shape))})
    if axes == list(range(axes[0], axes[-1] + 1)):
        view = around(shape, axes[0], axes[-1])
    else:
        others = [axis for axis in range(len(shape)) if axis not in axes]
        x, view = (
            views.transposed(x, shape, others + axes),
            [algebra.product(shape[a] for a in part) for part in (others, axes)],
        )
    return op.reduce(node.op.removeprefix("Reduce"), views.of(x, view), [1])

"""The normalizations, written with reductions."""

from __future__ import annotations

import functools

from fixer.plugin import Builder, Form, Node, Value, convert, dtypes, lowering, require, step_down, step_up

from ..formulas import along, layer_norm, standardized

step_up("GroupNormalization", 21)(convert.spread_over_channels)


@step_down("GroupNormalization", 21)
def _scales_for_groups(form: Form) -> None:
    require(False, "before opset 21 GroupNormalization has one scale for each group")


@lowering("LayerNormalization RMSNormalization SimplifiedLayerNormalization", is_foreign=True)
def layer_norm_formula(op: Builder, node: Node) -> list[Value]:
    """LayerNormalization, RMSNormalization and onnxruntime's SimplifiedLayerNormalization become their formulas.

    example: (float[n,4] x, float[4] w, float[4] wb) => (y) { y = LayerNormalization(x, w, wb) }
    """
    require(len(node.inputs) > 1)
    x, is_centred = node.inputs[0], node.op == "LayerNormalization"
    axes = range(node.attr("axis", -1) % op.rank(x), op.rank(x))
    result, mean, inverse = layer_norm(
        op, x, axes, node.attr("epsilon", 1e-5), node.inputs[1], node.input(2), is_centred=is_centred
    )
    stash = node.attr("stash_type", dtypes.FLOAT)
    return [result, *(op.cast(value, stash) for value in ([mean, inverse] if is_centred else [inverse]))]


@lowering("InstanceNormalization GroupNormalization")
def group_norm_formula(op: Builder, node: Node) -> Value:
    """InstanceNormalization and GroupNormalization become their formulas.

    example at opset 21: (float[n,4,3] x, float[4] w, float[4] wb) => (y) { y = GroupNormalization<num_groups =
        2>(x, w, wb) }
    """
    x, rank, epsilon = node.inputs[0], op.rank(node.inputs[0]), node.attr("epsilon")
    scale, bias = node.inputs[1:]
    if node.op == "InstanceNormalization":
        return layer_norm(op, x, range(2, rank), epsilon, along(op, scale, 1, rank), along(op, bias, 1, rank))[0]
    sizes, groups = op.sizes(x), node.attr("num_groups")
    members = sizes[1] // groups if isinstance(sizes[1], int) else op.Div(sizes[1], groups)
    grouped = op.reshape(x, [0, groups, op.product([members, *sizes[2:]])])
    if node.opset < 21:
        return op.reshape(
            layer_norm(op, grouped, [2], epsilon, along(op, scale, 1, 3), along(op, bias, 1, 3))[0], sizes
        )
    plain = op.reshape(layer_norm(op, grouped, [2], epsilon)[0], [0, *sizes[1:]])
    return op.Add(op.Mul(plain, along(op, scale, 1, rank)), along(op, bias, 1, rank))


@lowering("BatchNormalization")
def batch_norm_formula(op: Builder, node: Node) -> list[Value]:
    """BatchNormalization becomes its formula, in training mode too.

    example: (float[n,2,3] x, float[2] w, float[2] wb, float[2] wm) => (y) <float[2] v = {0.5, 2}> { y =
        BatchNormalization(x, w, wb, wm, v) }
    """
    x, rank = node.inputs[0], op.rank(node.inputs[0])
    dtype = dtypes.DOUBLE if op.dtype(x) == dtypes.DOUBLE else dtypes.FLOAT
    wide, scale, bias, mean, variance = (op.cast(value, dtype) for value in node.inputs)
    running = []
    if node.attr("training_mode"):
        axes, momentum = [axis for axis in range(rank) if axis != 1], node.attr("momentum")
        centred = op.Sub(wide, op.reduce("Mean", wide, axes))
        own = [op.reduce("Mean", value, axes, keep=False) for value in (wide, op.Mul(centred, centred))]
        mixed = (op.Add(op.Mul(old, momentum), op.Mul(new, 1 - momentum)) for old, new in zip((mean, variance), own))
        running, (mean, variance) = [op.cast(value, op.dtype(node.inputs[3])) for value in mixed], own
    factor = op.Div(scale, op.Sqrt(op.Add(variance, node.attr("epsilon"))))
    if op.rank(scale) == 1 and rank > 2:
        mean, factor, bias = (along(op, value, 1, rank) for value in (mean, factor, bias))
    return [op.cast(op.Add(op.Mul(op.Sub(wide, mean), factor), bias), op.dtype(x)), *running]


@lowering("MeanVarianceNormalization")
def mean_variance_formula(op: Builder, node: Node) -> Value:
    """MeanVarianceNormalization becomes its formula.

    example: (float[n,2,6,5] x) => (y) { y = MeanVarianceNormalization<axes = [2, 3]>(x) }
    """
    return standardized(op, node.inputs[0], node.attr("axes"), node.attr("epsilon", 1e-9))


@lowering("LpNormalization")
def lp_norm_formula(op: Builder, node: Node) -> Value:
    """LpNormalization divides by the norm. Zeros stay zeros.

    example: (float[n,4] x) => (y) { y = LpNormalization<p = 1>(x) }
    """
    x = node.inputs[0]
    norm = op.reduce(f"L{node.attr('p')}", x, [node.attr("axis")])
    return op.Div(x, op.Where(op.Equal(norm, 0), 1, norm))


@lowering("LRN")
def response_norm_formula(op: Builder, node: Node) -> Value:
    """LRN sums shifted copies of the squares.

    example: (float[n,4,2,2] x) => (y) { y = LRN<size = 3, alpha = 0.5>(x) }
    """
    x, size, rank = node.inputs[0], node.attr("size"), op.rank(node.inputs[0])
    pads = [0] * 2 * rank
    pads[1], pads[rank + 1] = (size - 1) // 2, size // 2
    squares, channels = op.Pad(op.Mul(x, x), pads), op.static(x, 1)
    total = functools.reduce(op.Add, (op.slice(squares, 1, start, start + channels) for start in range(size)))
    base = op.Add(op.Mul(total, node.attr("alpha") / size), node.attr("bias"))
    return op.Div(x, op.Pow(base, op.like(x, node.attr("beta"))))

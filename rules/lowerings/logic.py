"""Comparisons and operators on bools."""

from __future__ import annotations

import math

import numpy as np

from fixer.plugin import Builder, Node, Value, dtypes, known, lowering, require

_GATHERED_ELEMENTS = 1 << 20


@lowering("And Or Xor Not", variants=(dtypes.FLOAT, dtypes.INT32))
def logic_by_arithmetic(op: Builder, node: Node, dtype: int) -> Value:
    """And, Or, Xor and Not compute on zeros and ones.

    example: (bool[n,4] a, bool[4] b) => (y) { y = Xor(a, b) }
    """
    left, *others = (op.cast(value, dtype) for value in node.inputs)
    if node.op == "Not":
        return op.Less(left, 1)
    total = op.Add(left, others[0])
    return op.Equal(total, 1) if node.op == "Xor" else op.Greater(total, 1 if node.op == "And" else 0)


@lowering("IsNaN IsInf")
def special_by_comparison(op: Builder, node: Node) -> Value:
    """IsNaN and IsInf become comparisons.

    example: (float[n,4] x) => (y) { y = IsInf<detect_negative = 0>(x) }
    """
    x = node.inputs[0]
    if node.op == "IsNaN":
        return op.Not(op.Equal(x, x))
    above, below = node.attr("detect_positive"), node.attr("detect_negative")
    if above and below:
        return op.Equal(op.Abs(x), math.inf)
    return op.Equal(x, math.inf if above else -math.inf) if above or below else op.Less(x, x)


@lowering("GreaterOrEqual LessOrEqual Greater Less Equal")
def other_comparison(op: Builder, node: Node) -> Value:
    """A comparison is written with its opposite or its mirror image.

    example: (int32[n,4] a, int32[4] b) => (y) { y = GreaterOrEqual(a, b) }
    """
    left, right = node.inputs
    dtype = op.dtype(left)
    if node.is_op("Greater", "Less"):
        return (op.Less if node.op == "Greater" else op.Greater)(right, left)
    if dtype == dtypes.BOOL:
        return op.Not(op.Xor(left, right))
    # With a NaN, a comparison and its opposite are both false.
    require(dtype in dtypes.INTEGERS or (node.op == "Equal" and dtype in dtypes.FLOATS))
    if node.op != "Equal":
        return op.Not((op.Less if node.op == "GreaterOrEqual" else op.Greater)(left, right))
    if dtype in dtypes.FLOATS:
        return op.And(op.GreaterOrEqual(left, right), op.LessOrEqual(left, right))
    return op.Not(op.Or(op.Less(left, right), op.Greater(left, right)))


@lowering("Where")
def where_by_arithmetic(op: Builder, node: Node) -> Value:
    """A Where on bools or integers becomes logic or products. With floats, 0 times infinity would spoil that.

    example: (bool[n,4] c, int32[4] a, int32[n,4] b) => (y) { y = Where(c, a, b) }
    """
    condition, chosen, other = node.inputs
    dtype = op.dtype(chosen)
    if dtype == dtypes.BOOL:
        return op.Or(op.And(condition, chosen), op.And(op.Not(condition), other))
    is_finite = all(v.constant is not None and abs(v.constant.astype(float)).max() < math.inf for v in (chosen, other))
    require(dtype in dtypes.INTEGERS or (dtype in dtypes.FLOATS and is_finite))
    share = op.cast(condition, dtype)
    return op.Add(op.Mul(share, chosen), op.Mul(op.Sub(1, share), other))


@lowering("Where")
def where_by_gather(op: Builder, node: Node) -> Value:
    """A Where of static shapes with a constant condition gathers from both its operands.

    example: (float[2,3] a, float[3] b) => (y) <bool[3] c = {1, 0, 1}> { y = Where(c, a, b) }
    """
    condition, *operands = node.inputs
    shape = known(node.outputs[0].fact.static_shape, "its shape")
    counts = [known(value.fact.size, "its shape") for value in operands]
    require(0 < math.prod(shape) <= _GATHERED_ELEMENTS)
    chosen, other = (np.arange(count).reshape(op.shape(value)) for count, value in zip(counts, operands))
    indices = np.where(op.array(condition), chosen, other + counts[0])
    both = op.concat([op.reshape(value, [count]) for count, value in zip(counts, operands)], 0)
    return op.reshape(op.Gather(both, op.constant(indices.ravel(), dtypes.INT32)), shape)

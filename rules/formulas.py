"""Small formulas that several lowerings share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from fixer.plugin import END, Builder, Node, Value, dtypes, known, require

PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu", "Celu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "Affine", "ScaledTanh"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""Of each activation."""


def along(op: Builder, vector: Value, axis: int, rank: int) -> Value:
    """The vector, shaped to broadcast along one axis of a tensor."""
    trailing = rank - 1 - axis % rank
    if trailing and (numbers := vector.constant) is not None:
        return op.constant(numbers.reshape(-1, *[1] * trailing))
    return op.unsqueeze(vector, range(1, 1 + trailing))


def flipped(op: Builder, x: Value, axis: int) -> Value:
    return op.slice(x, axis, -1, -END, -1)


def gelu(op: Builder, x: Value, *, by_tanh: bool = False) -> Value:
    if by_tanh:
        cubic = op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), 0.044715))
        gate = op.Tanh(op.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = op.Erf(op.Mul(x, math.sqrt(0.5)))
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1))


def has_exact_factors(node: Node) -> bool:
    is_whole = all(float(node.attr(name, 1.0)).is_integer() for name in ("alpha", "beta"))
    return is_whole or node.inputs[0].fact.dtype in dtypes.FLOATS or node.op != "Gemm"


def gemm(op: Builder, node: Node, left: Value, right: Value, bias: Value | None) -> Value:
    alpha, beta = node.attr("alpha", 1.0), node.attr("beta", 1.0)
    require(has_exact_factors(node), "a fraction of an integer product has no plain meaning")
    left, right = (
        op.transpose(v, (1, 0)) if node.attr(flag) and v.fact.rank != 1 else v
        for v, flag in ((left, "transA"), (right, "transB"))
    )
    result = op.MatMul(left, right)
    result = result if alpha == 1 else op.Mul(result, alpha)
    return op.Add(result, bias if beta == 1 else op.Mul(bias, beta)) if bias and beta else result


def layer_norm(
    op: Builder,
    x: Value,
    axes: Iterable[int],
    epsilon: float,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    is_centred: bool = True,
) -> tuple[Value, Value, Value]:
    """The result, the mean and the inverse deviation. The squares of a half type are taken in float32."""
    axes, dtype = list(axes), op.dtype(scale or x)
    wide = x if op.dtype(x) == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT)
    mean = op.reduce("Mean", wide, axes)
    centred = op.Sub(wide, mean) if is_centred else wide
    deviation = op.Sqrt(op.Add(op.reduce("Mean", op.Mul(centred, centred), axes), epsilon))
    result = op.Div(centred, deviation)
    result = op.Mul(result, op.cast(scale, op.dtype(wide))) if scale else result
    result = op.Add(result, op.cast(bias, op.dtype(wide))) if bias else result
    return op.cast(result, dtype), mean, op.Div(1, deviation)


def standardized(op: Builder, x: Value, axes: Sequence[int], epsilon: float = 1e-9) -> Value:
    centred = op.Sub(x, op.reduce("Mean", x, axes))
    return op.Div(centred, op.Add(op.Sqrt(op.reduce("Mean", op.Mul(centred, centred), axes)), epsilon))


def activation(op: Builder, name: str, x: Value, *parameters: float | None) -> Value:
    """One that a recurrent or fused operator names in an attribute, with its parameters in the spec's order."""
    found = activation_named(name)
    first, second = (*parameters, None, None)[:2]
    if found == "Clip":
        return op.Clip(x, first, second)
    if found == "Affine":
        return op.Add(op.Mul(x, known(first, "alpha")), known(second, "beta"))
    if found == "ScaledTanh":
        return op.Mul(op.Tanh(op.Mul(x, known(second, "beta"))), known(first, "alpha"))
    return op.node(found, x, outputs=None, **dict[str, Any](zip(PARAMETERS[found], parameters)))


def activation_named(name: str) -> str:
    found = next((each for each in PARAMETERS if each.lower() == name.lower()), "")
    require(found, f"the activation {name!r} is not known")
    return found


def clipped(op: Builder, node: Node) -> Value:
    """A bound that is left out is the end of the type, at which an infinity stops."""
    result = node.inputs[0]
    end = float(np.finfo(result.dtype).max) if result.dtype is not None and result.dtype.kind == "f" else None
    for name, extreme, passes, default in (("min", op.Max, op.Less, end and -end), ("max", op.Min, op.Greater, end)):
        bound = node.input(name) or (node.attr(name) if name in node.attrs else default)
        if end is not None and isinstance(bound, Value) and bound.constant is None:
            # A bound of NaN holds nothing back, where Max and Min would pass it on.
            result = op.Where(passes(result, bound), bound, result)
        elif bound is not None:
            result = extreme(result, bound)
    return result


def cubic_weights(op: Builder, share: Value, a: float) -> list[Value]:
    """Of the four neighbours of a point that lies `share` behind the second."""

    def near(gap: Value) -> Value:
        return op.Add(op.Mul(op.Sub(op.Mul(gap, a + 2), a + 3), op.Mul(gap, gap)), 1)

    def far(gap: Value) -> Value:
        return op.Mul(op.Sub(op.Mul(op.Add(op.Mul(op.Sub(gap, 5), gap), 8), gap), 4), a)

    return [far(op.Add(share, 1)), near(share), near(op.Sub(1, share)), far(op.Sub(2, share))]


def log1p(op: Builder, x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    sum_ = op.Add(x, 1)
    corrected = op.Mul(op.Log(sum_), op.Where(op.Greater(x, 1), 1, op.Div(x, op.Sub(sum_, 1))))
    return op.Where(op.Equal(sum_, 1), x, corrected)


def expm1(op: Builder, x: Value) -> Value:
    power = op.Exp(x)
    near = op.Where(op.Equal(power, 1), x, op.Div(op.Mul(op.Sub(power, 1), x), op.Log(power)))
    return op.Where(op.Less(op.Abs(x), 1), near, op.Sub(power, 1))


def erfc(op: Builder, x: Value) -> Value:
    """In its tail, 1 - Erf has no digits left. There Laplace's continued fraction converges."""
    is_double = op.dtype(x) == dtypes.DOUBLE
    start = 2.5 if is_double else 1.5
    far = op.Max(x, start)
    fraction = far
    for step in range(48 if is_double else 20, 0, -1):
        fraction = op.Add(far, op.Div(step / 2, fraction))
    tail = op.Div(op.Exp(op.Neg(op.Mul(far, far))), op.Mul(fraction, math.sqrt(math.pi)))
    return op.Where(op.Greater(x, start), tail, op.Sub(1, op.Erf(x)))


def has_zero_states(lstm: Node) -> bool:
    return all(state is not None and _is_zero(state) for state in map(lstm.input, (5, 6)))


def _is_zero(value: Value) -> bool:
    """Whether it is made of zeros alone, in whatever size."""
    node = value.producer
    if node is not None and node.is_op("ConstantOfShape"):
        return "value" not in node.attrs or not onnx.numpy_helper.to_array(node.attr("value")).any()
    if node is not None and node.is_op("Slice", "Expand"):
        return _is_zero(node.inputs[0])
    return value.constant is not None and not value.constant.any()

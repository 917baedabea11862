"""Operators of TensorFlow and ATen that an exporter left in the graph, and that have one plain meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fixer.plugin import Array, Builder, Node, Value, dtypes, lowering, require

from ..formulas import erfc, flipped, layer_norm

Formula = tuple[Callable[..., Value], Callable[..., Any]]


def _atan2(op: Builder, y: Value, x: Value) -> Value:
    is_origin = op.And(op.Equal(x, 0), op.Equal(y, 0))
    turn = op.Where(op.Less(y, 0), op.like(x, -math.pi), op.like(x, math.pi))
    angle = op.Atan(op.Div(y, op.Abs(x)))
    return op.Where(is_origin, 0, op.Where(op.Less(x, 0), op.Sub(turn, angle), angle))


# For each name: the nodes, and the same in numpy for the check.
_ELEMENTWISE: dict[str, Formula] = {
    "erfc": (erfc, np.vectorize(math.erfc, otypes=[float])),
    "rsqrt": (lambda op, x: op.Div(1, op.Sqrt(x)), lambda x: x**-0.5),
    "square": (lambda op, x: op.Mul(x, x), np.square),
    "relu6": (lambda op, x: op.Clip(x, 0, 6), lambda x: np.clip(x, 0, 6)),
    "silu": (lambda op, x: op.Mul(x, op.Sigmoid(x)), lambda x: x / (1 + np.exp(-x))),
    "log1p": (lambda op, x: op.Log1p(x), np.log1p),
    "expm1": (lambda op, x: op.Expm1(x), np.expm1),
    "log2": (lambda op, x: op.Div(op.Log(x), math.log(2)), np.log2),
    "log10": (lambda op, x: op.Div(op.Log(x), math.log(10)), np.log10),
    "rint": (lambda op, x: op.Round(x), np.rint),
    "inv": (lambda op, x: op.Div(1, x), np.reciprocal),
    "isfinite": (lambda op, x: op.Less(op.Abs(x), math.inf), np.isfinite),
    "stopgradient": (lambda op, x: x, np.asarray),
    "logicalnot": (lambda op, x: op.Not(x), np.logical_not),
    "addv2": (lambda op, a, b: op.Add(a, b), np.add),
    "realdiv": (lambda op, a, b: op.Div(a, b), np.divide),
    "maximum": (lambda op, a, b: op.Max(a, b), np.maximum),
    "minimum": (lambda op, a, b: op.Min(a, b), np.minimum),
    "squareddifference": (lambda op, a, b: op.Mul(op.Sub(a, b), op.Sub(a, b)), lambda a, b: (a - b) ** 2),
    "divnonan": (lambda op, a, b: op.Where(op.Equal(b, 0), 0, op.Div(a, b)), lambda a, b: np.where(b == 0, 0, a / b)),
    "notequal": (lambda op, a, b: op.Not(op.Equal(a, b)), np.not_equal),
    "greaterequal": (lambda op, a, b: op.GreaterOrEqual(a, b), np.greater_equal),
    "lessequal": (lambda op, a, b: op.LessOrEqual(a, b), np.less_equal),
    "logicaland": (lambda op, a, b: op.And(a, b), np.logical_and),
    "logicalor": (lambda op, a, b: op.Or(a, b), np.logical_or),
    "atan2": (_atan2, lambda y, x: np.arctan2(y + 0.0, x + 0.0)),
    "selectv2": (lambda op, c, a, b: op.Where(c, a, b), np.where),
}
# These take one integer besides, under this name.
_WITH_A_NUMBER: dict[str, tuple[str, Formula]] = {
    "cumsum": ("dim", (lambda op, x, dim: op.CumSum(x, op.constant(dim)), np.cumsum)),
    "cumprod": ("dim", (lambda op, x, dim: op.CumProd(x, op.constant(dim)), np.cumprod)),
    "triu": ("diagonal", (lambda op, x, k: op.Trilu(x, op.constant(k), upper=1), np.triu)),
    "tril": ("diagonal", (lambda op, x, k: op.Trilu(x, op.constant(k), upper=0), np.tril)),
    "flip": ("dims", (flipped, np.flip)),
}
_SCATTERS = {"update": None, "add": np.add, "sub": np.subtract, "max": np.maximum, "min": np.minimum}


def _scattered(op: Builder, node: Node) -> Value:
    require(len(node.inputs) == 3)
    (data, indices, updates), kind = node.inputs, _name(node).removeprefix("tensorscatter")
    updates, reduction = (op.Neg(updates), "add") if kind == "sub" else (updates, None if kind == "update" else kind)
    return op.ScatterND(data, op.cast(indices, dtypes.INT64), updates, reduction=reduction)


def _scattered_in_numpy(node: Any, data: Array, indices: Array, updates: Array) -> Array:
    result, join, at = (
        data.copy(),
        _SCATTERS[_name(node).removeprefix("tensorscatter")],
        tuple(np.moveaxis(indices, -1, 0)),
    )
    if join is None:
        result[at] = updates
    else:
        join.at(result, at, updates)
    return result


def _normalized(op: Builder, node: Node) -> Value:
    require("normalized_shape" in node.attrs and len(node.inputs) <= 3)
    axes = range(-len(node.attr("normalized_shape")), 0)
    return layer_norm(op, node.inputs[0], axes, node.attr("eps", 1e-5), node.input(1), node.input(2))[0]


def _normalized_in_numpy(node: Any, x: Array, scale: Array | None = None, bias: Array | None = None) -> Array:
    axes, wide = tuple(range(-len(node.attr("normalized_shape")), 0)), x.astype(np.float64)
    plain = (wide - wide.mean(axes, keepdims=True)) / np.sqrt(wide.var(axes, keepdims=True) + node.attr("eps", 1e-5))
    return np.asarray(plain * (1 if scale is None else scale) + (0 if bias is None else bias))


# These read the whole node.
_OF_SEVERAL: dict[str, Formula] = {
    "layernorm": (_normalized, _normalized_in_numpy),
    **{f"tensorscatter{kind}": (_scattered, _scattered_in_numpy) for kind in _SCATTERS},
}
_TENSORFLOW = (
    "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin "
    "Erfc Rsqrt Square Relu6 Rint Inv IsFinite StopGradient LogicalNot AddV2 RealDiv Maximum Minimum "
    "SquaredDifference DivNoNan NotEqual GreaterEqual LessEqual LogicalAnd LogicalOr Atan2 SelectV2"
)


def _name(node: Any) -> str:
    return (
        str(node.attr("operator", "") if node.op == "ATen" else node.op).removeprefix("aten::").replace("_", "").lower()
    )


def _meaning(node: Any, *arrays: Array) -> Any:
    if _name(node) in _OF_SEVERAL:
        return _OF_SEVERAL[_name(node)][1](node, *arrays)
    if _name(node) in _ELEMENTWISE:
        return _ELEMENTWISE[_name(node)][1](*arrays)
    attribute, (_, compute) = _WITH_A_NUMBER[_name(node)]
    return compute(arrays[0], int(np.ravel(arrays[1] if arrays[1:] else node.attr(attribute, 0))[0]))


def _written(op: Builder, node: Node) -> Value:
    name, inputs = _name(node), [value for value in node.inputs if value]
    others = node.attrs.keys() - {"operator", "overload_name", "T"}
    require(inputs and len(node.outputs) == 1)
    if name in _OF_SEVERAL:
        return _OF_SEVERAL[name][0](op, node)
    if name in _ELEMENTWISE:
        write = _ELEMENTWISE[name][0]
        require(not others and len(inputs) == write.__code__.co_argcount - 1)
        require(op.dtype(inputs[-1]) in dtypes.FLOATS or name not in ("realdiv", "divnonan"))
        return write(op, *inputs)
    require(name in _WITH_A_NUMBER)
    attribute, (write, _) = _WITH_A_NUMBER[name]
    require(others <= {attribute} and len(inputs) <= 2 and (inputs[1:] or others or attribute == "diagonal"))
    numbers = np.ravel(op.array(inputs[1]) if inputs[1:] else node.attr(attribute, 0))
    require(numbers.size == 1)
    # ATen runs sums and products of narrower integers in int64.
    widens = name in ("cumsum", "cumprod") and op.dtype(inputs[0]) not in dtypes.FLOATS
    return write(op, op.cast(inputs[0], dtypes.INT64) if widens else inputs[0], int(numbers[0]))


@lowering(f"ATen {_TENSORFLOW}", is_foreign=True, meaning=_meaning)
def leftover_operator(op: Builder, node: Node) -> Value:
    """An operator of TensorFlow, such as Erfc or Rsqrt, or an ATen call such as cumsum, becomes standard ones.

    example: (float[n,4] x) => (y) { y = Square(x) }
    """
    return _written(op, node)


@lowering("ATen", "org.pytorch.aten", meaning=_meaning)
def aten_call(op: Builder, node: Node) -> Value:
    """The same for an ATen call in PyTorch's own domain.

    example: (float[n,4] x) => (y) { y = org.pytorch.aten.ATen<operator = "cumsum", dim = 1>(x) }
    """
    return _written(op, node)

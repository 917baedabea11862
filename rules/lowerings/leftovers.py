"""Operators of TensorFlow and ATen that an exporter left in the graph, and that have one plain meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fixer.plugin import Array, Builder, Node, Value, dtypes, lowering, require

from ..formulas import flipped

Formula = tuple[Callable[..., Value], Callable[..., Any]]


def _atan2(op: Builder, y: Value, x: Value) -> Value:
    is_origin = op.And(op.Equal(x, 0), op.Equal(y, 0))
    turn = op.Where(op.Less(y, 0), op.like(x, -math.pi), op.like(x, math.pi))
    angle = op.Atan(op.Div(y, op.Abs(x)))
    return op.Where(is_origin, 0, op.Where(op.Less(x, 0), op.Sub(turn, angle), angle))


# For each name: the nodes, and the same in numpy for the check.
_ELEMENTWISE: dict[str, Formula] = {
    "erfc": (lambda op, x: op.Sub(1, op.Erf(x)), np.vectorize(math.erfc, otypes=[float])),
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
_TENSORFLOW = (
    "Erfc Rsqrt Square Relu6 Rint Inv IsFinite StopGradient LogicalNot AddV2 RealDiv Maximum Minimum "
    "SquaredDifference DivNoNan NotEqual GreaterEqual LessEqual LogicalAnd LogicalOr Atan2 SelectV2"
)


def _name(node: Any) -> str:
    return (
        str(node.attr("operator", "") if node.op == "ATen" else node.op).removeprefix("aten::").replace("_", "").lower()
    )


def _meaning(node: Any, *arrays: Array) -> Any:
    if _name(node) in _ELEMENTWISE:
        return _ELEMENTWISE[_name(node)][1](*arrays)
    attribute, (_, compute) = _WITH_A_NUMBER[_name(node)]
    return compute(arrays[0], int(np.ravel(arrays[1] if arrays[1:] else node.attr(attribute, 0))[0]))


def _written(op: Builder, node: Node) -> Value:
    name, inputs = _name(node), [value for value in node.inputs if value]
    others = node.attrs.keys() - {"operator", "overload_name", "T"}
    require(inputs and len(node.outputs) == 1)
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
    return write(op, inputs[0], int(numbers[0]))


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

"""What the models of `ai.onnx.ml` share: their input, their labels, and the transforms of their scores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from fixer.plugin import Array, Builder, Node, Value, dtypes, require

_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def numbers(node: Node, name: str, dtype: Any = np.float64) -> Array:
    """An attribute that is a list or a tensor, under either of its names. Empty if it is absent."""
    content = node.attr(f"{name}_as_tensor", node.attr(name, ()))
    return np.asarray(onnx.numpy_helper.to_array(content) if isinstance(content, onnx.TensorProto) else content, dtype)


def rows_of(op: Builder, node: Node, dtype: int = dtypes.FLOAT) -> Value:
    """The input as a matrix."""
    x = op.cast(node.inputs[0], dtype)
    require(op.rank(x) in (1, 2))
    return op.unsqueeze(x, [0] * (op.rank(x) == 1))


def class_labels(node: Node) -> Array:
    if strings := node.attr("classlabels_strings"):
        return np.array(strings, object)
    return np.array(node.attr("classlabels_ints") or node.attr("classlabels_int64s", ()), np.int64)


def chosen_label(op: Builder, labels: Array, scores: Value) -> Value:
    places = op.ArgMax(scores, axis=1, keepdims=0)
    return places if labels.tolist() == list(range(len(labels))) else op.Gather(op.constant(labels), places)


def binary_label(op: Builder, labels: Array, score: Value, threshold: float = 0) -> Value:
    """The second label where a column of scores is above the threshold."""
    return chosen_label(op, labels, op.concat([op.Add(op.Mul(op.Sign(score), 0), threshold), score], 1))


def transform_of(node: Node) -> str:
    name = node.attr("post_transform")
    return str(_TRANSFORMS[name] if isinstance(name, int) else name)


def transformed(op: Builder, node: Node, scores: Value) -> Value:
    match transform_of(node):
        case "LOGISTIC":
            return op.Sigmoid(scores)
        case "SOFTMAX":
            return op.Softmax(scores, axis=1)
        case "SOFTMAX_ZERO":
            powers = op.Exp(op.Sub(scores, op.reduce("Max", scores, [1])))
            powers = op.Where(op.Greater(op.Abs(scores), 1e-7), powers, 0)
            return op.Div(powers, op.reduce("Sum", powers, [1]))
        case "PROBIT":
            return _probit(op, scores)
    return scores


def _probit(op: Builder, share: Value) -> Value:
    """By Winitzki's approximation of the inverse error function, which is how runtimes define it."""
    x, a = op.Sub(op.Mul(share, 2), 1), 0.147
    log = op.Log(op.Mul(op.Sub(1, x), op.Add(x, 1)))
    middle = op.Add(op.Mul(log, 0.5), 2 / (math.pi * a))
    root = op.Sqrt(op.Sub(op.Sqrt(op.Sub(op.Mul(middle, middle), op.Div(log, a))), middle))
    return op.Mul(op.Mul(op.Sign(x), root), math.sqrt(2))

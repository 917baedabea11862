from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fixer.plugin import (
    END,
    Array,
    Builder,
    Context,
    Node,
    Phase,
    Problem,
    Repair,
    Rule,
    Value,
    dtypes,
    replacing,
)


def _floats(op: Builder, node: Node) -> Value:
    x = node.inputs[0]
    return op.cast(x, dtypes.FLOAT) if x.fact.dtype in dtypes.INTEGERS else x


def _image_scaler(op: Builder, node: Node) -> Value:
    scaled, bias = op.Mul(_floats(op, node), node.attr("scale", 1.0)), node.attr("bias")
    return op.Add(scaled, np.reshape(bias, (-1, 1, 1)).tolist()) if bias else scaled


def _affine(op: Builder, node: Node) -> Value:
    return op.Add(op.Mul(_floats(op, node), node.attr("alpha", 1.0)), node.attr("beta", 0.0))


def _scaled(activation: str, op: Builder, node: Node) -> Value:
    inner = op.node(activation, op.Mul(_floats(op, node), node.attr("beta", 1.0)))
    return op.Mul(inner, node.attr("alpha", 1.0))


def _crop(op: Builder, node: Node) -> Value:
    left, top, right, bottom = node.attr("border")
    size = node.attr("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or END, -right or END]
    return op.Slice(node.inputs[0], [top, left], ends, [2, 3])


def _constant_fill(op: Builder, node: Node) -> Value:
    shape = node.input(0) or op.constant(node.attr("shape", ()))
    if node.input(0) and not node.attr("input_as_shape"):
        shape = op.Shape(shape)
    extra = [op.constant(node.attr("extra_shape"))] if node.attr("extra_shape") else []
    fill = dtypes.converted(np.array([node.attr("value", 0.0)]), node.attr("dtype", dtypes.FLOAT))
    return op.ConstantOfShape(op.concat([shape, *extra], 0), value=fill)


# Each operator's attributes, and what it computed.
_DEFINITIONS: dict[str, tuple[set[str], Callable[[Builder, Node], Value]]] = {
    "ImageScaler": ({"scale", "bias"}, _image_scaler),
    "Affine": ({"alpha", "beta"}, _affine),
    "Scale": ({"scale"}, _image_scaler),
    "ScaledTanh": ({"alpha", "beta"}, partial(_scaled, "Tanh")),
    "ParametricSoftplus": ({"alpha", "beta"}, partial(_scaled, "Softplus")),
    "Crop": ({"border", "scale"}, _crop),
    "DynamicSlice": (set(), lambda op, node: op.Slice(*node.inputs)),
    "ConstantFill": ({"value", "dtype", "shape", "extra_shape", "input_as_shape"}, _constant_fill),
}


class RemovedOperator(Rule):
    """An experimental operator that ONNX has removed.

    ImageScaler, Affine, Scale, ScaledTanh, ParametricSoftplus, Crop, DynamicSlice and ConstantFill are written as
    the standard operators that they stood for.

        before: y = ImageScaler<scale = 2.0, bias = [1, 2, 3]>(x)
        after:  y = Add(Mul(x, 2.0), float[3, 1, 1] {1, 2, 3})

    Safety: safe.
    """

    name = "removed-operator"
    order = Phase.FORM
    operators = tuple(_DEFINITIONS)
    faults = ("operator",)
    cures = ("ImageScaler(10) is not a registered function/op", "Model contains experimental ops")

    def match(self, node: Node, context: Context) -> Problem | None:
        known, build = _DEFINITIONS[node.op]
        if not node.attrs.keys() <= known or len(node.outputs) != 1 or not (node.input(0) or node.op == "ConstantFill"):
            return None
        if not all(_is_well_formed(node, name) for name in node.attrs) or (
            node.op == "Crop" and not node.attr("border")
        ):
            return None

        attrs = {name: node.attr(name) for name in node.attrs}

        replace = replacing(node, lambda op: build(op, node))
        repair = Repair("write it in standard operators", replace, meaning=partial(_meaning, node.op, attrs))
        return Problem(f"{node.op} was experimental, and ONNX has removed it", repair)


def _meaning(op: str, attrs: dict[str, Any], *arrays: Array) -> Array:
    if op == "ConstantFill":
        shape = attrs.get("shape", ()) if not arrays else arrays[0] if attrs.get("input_as_shape") else arrays[0].shape
        filled = np.full((*shape, *attrs.get("extra_shape", ())), attrs.get("value", 0.0))
        return dtypes.converted(filled, attrs.get("dtype", dtypes.FLOAT))
    data = arrays[0]
    if op == "DynamicSlice":
        cuts = [slice(None)] * data.ndim
        for start, end, axis in zip(*(*arrays[1:], range(data.ndim))[:3]):
            cuts[axis] = slice(start, end)
        return data[tuple(cuts)]
    if op == "Crop":
        left, top, right, bottom = attrs["border"]
        height, width = attrs.get("scale", (data.shape[2] - top - bottom, data.shape[3] - left - right))
        return data[:, :, top : top + height, left : left + width]
    data = data if data.dtype.kind == "f" else data.astype(np.float32)
    alpha, beta = attrs.get("alpha", 1.0), attrs.get("beta", float(op != "Affine"))
    if op in ("Scale", "ImageScaler"):
        bias = np.array(attrs["bias"], data.dtype)[:, None, None] if attrs.get("bias") else 0
        return np.asarray(data * attrs.get("scale", 1.0) + bias)
    if op == "Affine":
        return np.asarray(alpha * data + beta)
    return np.asarray(alpha * (np.tanh(beta * data) if op == "ScaledTanh" else np.logaddexp(beta * data, 0)))


def _is_well_formed(node: Node, name: str) -> bool:
    content = np.asarray(node.attr(name))
    if node.op == "Crop":
        return content.dtype.kind == "i" and content.shape == (4 if name == "border" else 2,)
    is_list = name in ("bias", "shape", "extra_shape")
    return (
        content.dtype.kind in "if"
        and content.ndim == is_list
        and (name != "dtype" or node.attr(name) in dtypes.NUMBERS)
    )

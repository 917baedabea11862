"""Activations as their formulas. Most others have a function body in their schema."""

from __future__ import annotations

import math

import numpy as np

from fixer.plugin import Builder, Form, Node, Phase, Value, dtypes, known, lowering, require, step_down

from ..formulas import expm1, gelu, gemm, log1p


@lowering("Sigmoid LeakyRelu HardSwish Gemm")
def float32_only(op: Builder, node: Node) -> Value:
    """Gemm becomes MatMul, Mul and Add. Sigmoid, LeakyRelu and HardSwish become their formulas.

    Some runtimes have these for float32 only.

    example: (float[n,4] x, float[3,4] w, float[3] c) => (y) { y = Gemm<alpha = 0.5, transB = 1>(x, w, c) }
    example: (float[n,4] x) => (y) { y = Sigmoid(x) }
    """
    x = node.inputs[0]
    if node.op == "Gemm":
        return gemm(op, node, x, node.inputs[1], node.input(2))
    if node.op == "Sigmoid":
        return op.Div(1, op.Add(op.Exp(op.Neg(x)), 1))
    if node.op == "LeakyRelu":
        return op.Where(op.Less(x, 0), op.Mul(x, node.attr("alpha")), x)
    # The spec holds the slope in a float32 attribute.
    return op.Mul(x, op.Clip(op.Add(op.Mul(x, float(np.float32(1 / 6))), 0.5), 0, 1))


@lowering("Relu", variants=("Max", "Where"))
def relu_formula(op: Builder, node: Node, by: str) -> Value:
    """Relu becomes a Max with 0, or a Where.

    example: (float[n,4] x) => (y) { y = Relu(x) }
    """
    x = node.inputs[0]
    return op.Max(x, 0) if by == "Max" else op.Where(op.Less(x, 0), 0, x)


@lowering("Gelu")
def gelu_formula(op: Builder, node: Node) -> Value:
    """Gelu becomes its formula with Erf or Tanh.

    example at opset 20: (float[n,4] x) => (y) { y = Gelu<approximate = "tanh">(x) }
    """
    return gelu(op, node.inputs[0], by_tanh=node.attr("approximate") == "tanh")


@lowering("Softplus")
def stable_softplus(op: Builder, node: Node) -> Value:
    """Softplus becomes a formula that does not overflow, as its schema's does.

    example: (float[n,4] x) => (y) { y = Softplus(x) }
    """
    x = node.inputs[0]
    return op.Add(op.Relu(x), log1p(op, op.Exp(op.Neg(op.Abs(x)))))


@lowering("Elu Selu Celu")
def exponential_unit(op: Builder, node: Node) -> Value:
    """Elu, Selu and Celu become formulas that keep the digits of a tiny result.

    example: (float[n,4] x) => (y) { y = Selu(x) }
    """
    x, alpha = node.inputs[0], node.attr("alpha")
    below = op.Mul(expm1(op, op.Div(x, alpha) if node.op == "Celu" else x), alpha)
    result = op.Where(op.Less(x, 0), below, x)
    return op.Mul(result, node.attr("gamma")) if node.op == "Selu" else result


@lowering("Tanh")
def tanh_formula(op: Builder, node: Node) -> Value:
    """Tanh is written with Exp, and near 0 with the start of its series.

    example: (float[n,4] x) => (y) { y = Tanh(x) }
    """
    x = node.inputs[0]
    far = op.Sub(1, op.Div(2, op.Add(op.Exp(op.Mul(x, 2)), 1)))
    near = op.Mul(x, op.Sub(1, op.Div(op.Mul(x, x), 3)))
    return op.Where(op.Less(op.Abs(x), 1e-4 if op.dtype(x) == dtypes.DOUBLE else 0.03), near, far)


@lowering("Erf")
def erf_series(op: Builder, node: Node) -> Value:
    """Erf on doubles, which few runtimes have, becomes a series that is exact to their precision.

    example: (double[n,4] x) => (y) { y = Erf(x) }
    """
    require(op.dtype(node.inputs[0]) == dtypes.DOUBLE)
    # Beyond 6 it is 1 in double. The series has only positive terms, so nothing cancels.
    x = op.Max(op.Min(node.inputs[0], 6), -6)
    square = op.Mul(x, x)
    total = op.like(x, 1)
    for odd in range(201, 1, -2):
        total = op.Add(op.Mul(op.Mul(total, square), 2 / odd), 1)
    return op.Mul(op.Mul(total, op.Exp(op.Neg(square))), op.Mul(x, 2 / math.sqrt(math.pi)))


def _is_training(node: Node) -> bool:
    switch = node.input("training_mode")
    return switch is not None and bool(known(switch.constant, "whether it is training"))


@lowering("Dropout")
def inert_dropout(op: Builder, node: Node) -> list[Value]:
    """A Dropout that is not training passes its input on.

    example: (float[n,4] x) => (y) { y = Dropout(x) }
    """
    require(not _is_training(node), "it is training")
    return [node.inputs[0], op.Expand(op.constant(True), op.Shape(node.inputs[0]))]


@step_down("Dropout", 12)
def _never_training(form: Form) -> None:
    require(not _is_training(form.node), "before opset 12 a Dropout does not train")
    require(not any(form.node.outputs[1:]), "before opset 12 runtimes differ on its mask")
    form.attrs.pop("seed", None)
    del form.inputs[1:]


# Fitted so that tanh(4u * P(u * u)) is erf(4u), from the highest power of P down.
_ERF_POLYNOMIAL = (-2.21017467, 3.94169543, -2.19574076, -0.07453682, 1.64487037, 2 / math.sqrt(math.pi))
_ERF_IS_1_FROM = 4.25


@lowering("Erf", order=Phase.SEARCH)
def erf_by_polynomial(op: Builder, node: Node) -> Value:
    """Erf becomes the Tanh of a polynomial, which is within 2e-6 of it, and keeps the digits of a tiny result.

    example: (float[n,4] x) => (y) { y = Erf(x) }
    """
    require(op.dtype(node.inputs[0]) == dtypes.FLOAT)
    x = op.Clip(node.inputs[0], -_ERF_IS_1_FROM, _ERF_IS_1_FROM)
    square = op.Mul(op.Mul(x, x), 1 / 16)
    factor = op.Add(op.Mul(square, _ERF_POLYNOMIAL[0]), _ERF_POLYNOMIAL[1])
    for coefficient in _ERF_POLYNOMIAL[2:]:
        factor = op.Add(op.Mul(factor, square), coefficient)
    return op.Tanh(op.Mul(x, factor))


@lowering("Erf", unsafe="Erf is approximated, to within 0.002", error=0.002, order=Phase.LAST_RESORT)
def erf_by_tanh(op: Builder, node: Node) -> Value:
    """Erf is approximated with Add, Mul and Tanh alone, and so is a Gelu that is written with it.

    example: (float[n,4] x) => (y) { y = Erf(x) }
    """
    x = node.inputs[0]
    require(op.dtype(x) in dtypes.FLOATS)
    return op.Tanh(op.Mul(x, op.Add(op.Mul(op.Mul(x, x), 0.10278), 2 / math.sqrt(math.pi))))

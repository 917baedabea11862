from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value, dtypes

from ..gemm import as_matmul, has_exact_factors


def _number(edit: Edit, node: Node, number: float) -> Value:
    return edit.constant(number, node.inputs[0].fact.dtype)


def _sigmoid(edit: Edit, node: Node) -> Value:
    one = _number(edit, node, 1)
    return edit.add("Div", one, edit.add("Add", one, edit.add("Exp", edit.add("Neg", node.inputs[0]))))


def _leaky_relu(edit: Edit, node: Node) -> Value:
    x = node.inputs[0]
    leaked = edit.add("Mul", x, _number(edit, node, node.attr("alpha")))
    return edit.add("Where", edit.add("Less", x, _number(edit, node, 0)), leaked, x)


def _hard_swish(edit: Edit, node: Node) -> Value:
    x = node.inputs[0]
    # The spec holds the slope in a float32 attribute.
    line = edit.add("Add", edit.add("Mul", x, _number(edit, node, float(np.float32(1 / 6)))), _number(edit, node, 0.5))
    return edit.add("Mul", x, edit.add("Clip", line, _number(edit, node, 0), _number(edit, node, 1)))


_IN_DOUBLE: dict[str, Callable[[Edit, Node], Value]] = {
    "Sigmoid": _sigmoid,
    "LeakyRelu": _leaky_relu,
    "HardSwish": _hard_swish,
}


class Float32Only(Rule):
    """tract has the operator for float32, and not for the type that it is given.

    Gemm with a bias or a factor becomes MatMul, Mul and Add. Sigmoid, LeakyRelu and HardSwish on doubles become their
    formulas. All versions of tract need this.

        before: y = Sigmoid(x: double)
        after:  y = Div(1, Add(1, Exp(Neg(x))))

    Safety: safe. It computes in the same type.
    """

    name = "float32-only"
    target = "tract"
    operators = ("Gemm", *_IN_DOUBLE)
    faults = (None,)
    cures = ("does not support F64", "tensor is F32, accessed as F64", "No super type for F32 and I32")

    def match(self, node: Node, context: Context) -> Problem | None:
        dtype = node.inputs[0].fact.dtype
        message = f"tract has no {node.op} of this form on {dtypes.name(dtype)}"
        if node.op != "Gemm":
            repair = Repair("write its formula", lambda edit: edit.replace(node, _IN_DOUBLE[node.op](edit, node)))
            return Problem(message, repair) if dtype == dtypes.DOUBLE else None
        is_plain = node.input(2) is None and node.attr("alpha") == 1
        if dtype in (0, dtypes.FLOAT) or is_plain or not has_exact_factors(node):
            return None
        return Problem(message, Repair("use MatMul and Add", partial(as_matmul, node=node)))

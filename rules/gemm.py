"""Writes a Gemm as the operators that it stands for."""

from __future__ import annotations

from fixer.plugin import Edit, Node, Value, dtypes


def has_exact_factors(node: Node) -> bool:
    """An integer Gemm with a fractional alpha or beta has no plain meaning."""
    whole = all(float(node.attr(name)).is_integer() for name in ("alpha", "beta"))
    return whole or node.inputs[0].fact.dtype in dtypes.FLOATS


def as_matmul(edit: Edit, node: Node) -> None:
    def operand(index: int, flag: str) -> Value:
        return edit.add("Transpose", node.inputs[index], perm=[1, 0]) if node.attr(flag) else node.inputs[index]

    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else edit.add("Mul", value, edit.constant(factor, node.inputs[0].fact.dtype))

    result = scaled(edit.add("MatMul", operand(0, "transA"), operand(1, "transB")), node.attr("alpha"))
    if (bias := node.input(2)) is not None and node.attr("beta"):
        result = edit.add("Add", result, scaled(bias, node.attr("beta")))
    edit.replace(node, result)

"""Reads a text such as `past + seq` as a dimension. Nothing in it is executed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from . import algebra
from .algebra import Dim

_OPERATIONS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: algebra.add,
    ast.Sub: algebra.sub,
    ast.Mult: algebra.mul,
    ast.FloorDiv: algebra.floordiv,
}
_LONGEST = 200


def parse(text: str, names: Mapping[str, Dim]) -> Dim | None:
    """None where the text is no sum, product or quotient of whole numbers and of `names`."""

    def value(node: ast.expr) -> Dim:
        if isinstance(node, ast.BinOp):
            return _OPERATIONS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        return names[ast.unparse(node)]

    try:
        return value(ast.parse(text.strip(), mode="eval").body) if len(text) <= _LONGEST else None
    except (SyntaxError, ValueError, KeyError, ArithmeticError):
        return None

"""sympy is imported on first use. That is slow, and a model with fixed sizes never needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from ..deferred import module

__all__ = ["Dim", "Expr", "operations", "sympy"]


class _LikeSympy(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, sympy.Expr)


if TYPE_CHECKING:
    import sympy

    from . import operations

    Expr: TypeAlias = sympy.Expr
else:
    sympy, operations = module("sympy"), module("fixer.sizes.operations")

    class Expr(metaclass=_LikeSympy):
        """Stands for `sympy.Expr` in annotations and in `isinstance`."""


Dim: TypeAlias = int | Expr

"""The functions that a size may hold.

sympy's own floor, Min and Max reason through its assumption system, which is far too slow for every node.
"""

from __future__ import annotations

from typing import Any

import sympy
from sympy import Expr

__all__ = ["Broadcast", "Expr", "FloorDiv", "IsZero", "Max", "Min", "Operation", "Select"]


class Operation(sympy.Function):  # type: ignore[misc]
    is_integer = True
    template = ""

    @staticmethod
    def compute(*values: int) -> int:
        raise NotImplementedError

    @classmethod
    def eval(cls, *args: Expr) -> Expr | None:
        return sympy.Integer(cls.compute(*map(int, args))) if all(arg.is_Integer for arg in args) else None

    def _sympystr(self, printer: Any) -> str:
        return self.template.format(", ".join(map(printer.doprint, self.args)))


class FloorDiv(Operation):
    @staticmethod
    def compute(*values: int) -> int:
        return values[0] // values[1]

    def _sympystr(self, printer: Any) -> str:
        top, bottom = (printer.doprint(a) if a.is_Atom else f"({printer.doprint(a)})" for a in self.args)
        return f"floor({top}/{bottom})"


class Min(Operation):
    template = "min({})"

    @staticmethod
    def compute(*values: int) -> int:
        return min(values)


class Max(Operation):
    template = "max({})"

    @staticmethod
    def compute(*values: int) -> int:
        return max(values)


class Broadcast(Operation):
    """Differs from Max where a size is 0."""

    template = "broadcast({})"

    @staticmethod
    def compute(*values: int) -> int:
        return 0 if 0 in values else max(values)


class Select(Operation):
    """The second argument where the first is positive, else the third."""

    template = "select({})"

    @staticmethod
    def compute(*values: int) -> int:
        return values[1] if values[0] > 0 else values[2]


class IsZero(Operation):
    template = "is_zero({})"

    @staticmethod
    def compute(*values: int) -> int:
        return int(values[0] == 0)

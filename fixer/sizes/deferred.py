"""sympy is imported on first use. That is slow, and a model with fixed sizes never needs it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

__all__ = ["Dim", "Expr", "module", "operations", "sympy"]


_imported = functools.cache(importlib.import_module)


def module(name: str, at_hand: Mapping[str, Any] | None = None) -> ModuleType:
    """A module that is imported when more than `at_hand` is read. importlib's LazyLoader is not safe in threads."""
    # isinstance asks for the class, which is no use of the module.
    known = {**(at_hand or {}), "__class__": ModuleType}

    class Deferred(ModuleType):
        def __getattribute__(self, attribute: str) -> Any:
            return known[attribute] if attribute in known else getattr(_imported(name), attribute)

    return Deferred(name)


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

"""What a subgraph sees of the graphs around it."""

from __future__ import annotations

from fixer.plugin import Scope, Value


def outer_values(scope: Scope) -> dict[str, Value]:
    if scope.parent is None:
        return {}
    return outer_values(scope.parent) | {value.name: value for value in scope.parent.definitions()}

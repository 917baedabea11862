"""Recognizes an If that only keeps an empty tensor from its other branch."""

from __future__ import annotations

from fixer.plugin import Node, Scope, algebra


def branch_for_some(node: Node) -> Scope | None:
    """The branch that runs unless a size is 0, where the other gives nothing but empty constants."""
    for empty, other in (node.bodies, node.bodies[::-1]) if len(node.bodies) == 2 else ():
        guard = empty.guard
        if guard is None or isinstance(guard, int) or not all(port.value.fact.size == 0 for port in empty.outputs):
            continue
        symbols = algebra.symbols_in(guard)
        runs_on_some = [algebra.evaluate(guard, dict.fromkeys(symbols, size)) for size in (0, 1, 2, 9)]
        if runs_on_some == [1, 0, 0, 0]:
            return other
    return None

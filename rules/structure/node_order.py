from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Node, Phase, Problem, Repair, Scope, Value


class NodeOrder(ModelRule):
    """A value is read before the node that makes it.

    Each late node moves up to its first reader, and all others keep their order. A cycle is refused.

        before: y = Relu(h); h = Cast(x)
        after:  h = Cast(x); y = Relu(h)

    Safety: safe.
    """

    name = "node-order"
    order = Phase.OPERANDS
    cures = ("Nodes in a graph must be topologically sorted", "the graph is not acyclic")

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in list(model.scopes()):
            late = _first_read_early(scope)
            if late is None:
                continue
            order = _sorted(scope)
            if isinstance(order, Value):
                advice = "a graph has no cycles: pass the state in and out, or use a Loop"
                yield Problem(f"{order.name!r} depends on itself", advice=advice, node=order.producer)
            else:
                repair = Repair("sort the nodes", partial(_reorder, scope, order))
                yield Problem(f"{late.name!r} is read before it is made", repair, node=late.producer)


def _first_read_early(scope: Scope) -> Value | None:
    seen: set[Node | None] = set()
    for node in scope:
        seen.add(node)
        for value in node.outputs:
            for reader in value.outputs:
                if (reader if reader.scope is scope else scope.holder(reader)) in seen:
                    return value
    return None


def _sorted(scope: Scope) -> list[Node] | Value:
    """The order, or a value on a cycle. It uses no recursion, as a reversed graph is as deep as it is long."""
    needs: dict[Node | None, list[Value]] = defaultdict(list)
    for node in scope:
        for value in node.outputs:
            for reader in value.outputs:
                needs[scope.holder(reader)].append(value)
    placed: dict[Node, None] = {}
    for start in scope:
        path = {start: iter(needs[start])}
        while path:
            node = next(reversed(path))
            missing = next((value for value in path[node] if value.producer not in placed), None)
            if missing is None or missing.producer is None:
                placed[path.popitem()[0]] = None
            elif missing.producer in path:
                return missing
            else:
                path[missing.producer] = iter(needs[missing.producer])
    return list(placed)


def _reorder(scope: Scope, order: list[Node], edit: Edit) -> None:
    for node in order:
        scope.unlink(node)
        scope.link(node, scope.last)

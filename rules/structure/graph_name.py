from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Problem, Repair, Scope


class GraphName(ModelRule):
    """A graph or a subgraph has no name, which the checker requires.

        before: graph { name: "" }
        after:  graph { name: "main" }

    Safety: safe. Nothing refers to a graph by its name.
    """

    name = "graph-name"
    cures = ("Field 'name' of 'graph' is required to be non-empty",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.scopes():
            if not scope.source.name and not scope.is_function:
                name = scope.title or "main"
                yield Problem(
                    "the graph has no name", Repair(f"name it {name!r}", partial(_name, scope, name)), scope=scope
                )


def _name(scope: Scope, name: str, edit: Edit) -> None:
    scope.source.name = name

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Node, Problem, Repair


class DuplicateNodeName(ModelRule):
    """Two nodes of one graph have the same name, which onnxruntime rejects.

    Nodes without a name, and nodes in different graphs, may share one.

        before: [linear] MatMul; [linear] Add
        after:  [linear] MatMul; [linear_1] Add

    Safety: safe. Nothing refers to a node by its name.
    """

    name = "duplicate-node-name"
    cures = ("two nodes with same node name",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.scopes():
            seen: set[str] = set()
            for node in scope:
                if node.name and node.name in seen:
                    yield Problem(
                        "an earlier node has the same name", Repair("rename it", partial(_rename, node)), node=node
                    )
                seen.add(node.name)


def _rename(node: Node, edit: Edit) -> None:
    edit.touch(node)
    node.name = node.scope.fresh_name(node.name)

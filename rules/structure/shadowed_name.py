from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair, Scope


class ShadowedName(ModelRule):
    """A node in a subgraph defines a name that an outer graph has already defined.

    The inner value is renamed. Readers before it, and those in other subgraphs, keep the outer one.

        before: h = Relu(x); If { h = Neg(h) }
        after:  h = Relu(x); If { h_1 = Neg(h) }

    Safety: safe.
    """

    name = "shadowed-name"
    order = Phase.WIDENING
    cures = ("has been used as output names multiple times",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for root in model.roots:
            yield from _shadows(root, ChainMap())


def _shadows(scope: Scope, outer: ChainMap[str, None]) -> Iterator[Problem]:
    own = dict.fromkeys(value.name for value in (*(port.value for port in scope.inputs), *scope.weights))
    for node in scope:
        for body in node.bodies if node.attrs else ():
            yield from _shadows(body, outer.new_child(own))
        for value in node.outputs:
            if scope.parent and value and value.name in outer:
                repair = Repair("rename the inner one", partial(Edit.rename, value=value))
                yield Problem(f"{value.name!r} is already defined in an outer graph", repair, node=node)
            own[value.name] = None

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair, Scope


class OuterValueOutput(ModelRule):
    """A subgraph returns a value of an outer graph directly, or a function one of its inputs.

        before: then_branch = graph () => (h) { }
        after:  then_branch = graph () => (h_copy) { h_copy = Identity(h) }

    Safety: safe.
    """

    name = "outer-value-output"
    order = Phase.PARAMETERS
    cures = ("is an outer scope value being returned directly", "is not an output of any node in graph")

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in list(model.scopes()):
            for index, port in enumerate(scope.outputs):
                value = port.value
                if value.is_defined and (value.scope is not scope or (scope.is_function and value.is_input)):
                    repair = Repair("pass it through an Identity", partial(_copy, scope, index))
                    yield Problem(
                        f"{value.name!r} is returned, but not made here", repair, scope=scope, subject=value.name
                    )


def _copy(scope: Scope, index: int, edit: Edit) -> None:
    edit.change_result(scope, index, lambda value: edit.add("Identity", value))

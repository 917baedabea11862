from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Meaning, Model, ModelRule, Phase, Problem, Repair, Scope, Value

from ..scopes import outer_values


class BranchInputs(ModelRule):
    """A branch of an If lists outer values as its inputs, and an If passes none.

        before: then_branch = (float[2, 3] h) => (a) { a = Relu(h) }
        after:  then_branch = () => (a) { a = Relu(h) }

    Safety: safe. Each input has the name of an outer value, or is not read.
    """

    name = "branch-inputs"
    order = Phase.FORM
    cures = ("inputs but 0 were provided",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in list(model.scopes()):
            listed = [port.value for port in scope.inputs if port.value.weight is None]
            if scope.owner is None or not scope.owner.is_op("If") or not listed:
                continue
            outer = outer_values(scope)
            if all(value.name in outer or not (value.outputs or value.exports) for value in listed):
                repair = Repair("read them from outside", partial(_capture, scope, outer), meaning=Meaning.WHOLE_MODEL)
                names = ", ".join(repr(value.name) for value in listed)
                yield Problem(f"its {scope.title} lists {names} as inputs", repair, node=scope.owner)


def _capture(scope: Scope, outer: dict[str, Value], edit: Edit) -> None:
    for port in [port for port in scope.inputs if port.value.weight is None]:
        scope.inputs.remove(port)
        scope.root.names[port.value.name] -= 1
        port.value.claims = ()
        if port.value.name in outer:
            edit.merge(port.value, outer[port.value.name])

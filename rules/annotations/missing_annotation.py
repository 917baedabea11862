from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import FAULTY, Context, Edit, Model, ModelRule, Phase, Problem, Repair, Value


class MissingAnnotation(ModelRule):
    """With `--annotate`, a value has no declared type and shape.

    Values in a function are left out, as they differ from call to call.

        before: h = Relu(x)
        after:  float[batch, 4] h = Relu(x)

    Safety: safe. No node changes.
    """

    name = "missing-annotation"
    stage = "facts"
    order = Phase.LAST_RESORT

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.main.nested() if context.annotate else ():
            made = (value for node in scope for value in node.outputs if value and not value.claims)
            bare = [value for value in made if value.fact.type_name and not value.fact.marks & FAULTY]
            if bare and not scope.is_dead:
                repair = Repair("write their inferred types and shapes", partial(_annotate, bare, context))
                yield Problem(f"values without a declaration: {len(bare)}", repair, scope=scope)


def _annotate(values: list[Value], context: Context, edit: Edit) -> None:
    for value in values:
        edit.annotate(value, context.claims.declaration(value.fact))

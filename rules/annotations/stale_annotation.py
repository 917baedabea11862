from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Problem, Repair, RunContext, RunRule, declared_text

from .refuted_by_runs import refuted_declarations


class StaleAnnotation(ModelRule, RunRule):
    """A declared type or shape is false.

    It covers outputs, `value_info` and the inputs of subgraphs: a size from the traced example, a wrong rank, width
    or type, a name that two unequal sizes share, and -1. It is changed only if some input sizes show it false. Its
    right parts stay. A size that no input names is written as `unk__N`, which tract reads as unknown.

        before: (float[batch, 4] x) => (float[1, 4] y)
        after:  (float[batch, 4] x) => (float[batch, 4] y)

    Safety: safe. No node changes.
    """

    name = "stale-annotation"
    stage = "facts"
    cures = (
        "Inferred shape and existing shape differ in dimension",
        "Expected shape from model of",
        "Error merging shape info for output",
        "Shape mismatch attempting to re-use buffer",
    )

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope, port, corrected in context.claims.corrections():
            assert port.info is not None
            declare = partial(Edit.declare, port=port, declared=corrected)
            message = f"it is declared {declared_text(port.info.type)}, and is {port.value.fact}"
            yield Problem(
                message, Repair(f"declare it {declared_text(corrected)}", declare), scope=scope, subject=port.value.name
            )

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        return refuted_declarations(runs)

from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair

_ALIAS = "ai.onnx"


class DomainAlias(ModelRule):
    """A node spells the default domain `ai.onnx`.

    The spec allows both spellings, but the checker finds operators under the empty one only.

        before: y = ai.onnx.Relu(x)
        after:  y = Relu(x)

    Safety: safe. Both names mean one domain.
    """

    name = "domain-alias"
    order = Phase.FORM
    cures = ("No opset import for domain 'ai.onnx'",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        count = sum(calls for (domain, _, _), calls in model.calls.items() if domain == _ALIAS)
        imports = [entry for root in model.roots for entry in model.imports_of(root) if entry.domain == _ALIAS]

        def respell(edit: Edit) -> None:
            for node in model.nodes():
                if node.domain == _ALIAS:
                    edit.set_op(node, node.op, "")
            for entry in imports:
                entry.domain = ""

        # The checker reads the alias in the model's import, and not in a function's.
        if count or (imports and model.functions):
            yield Problem(f"the default domain is spelled {_ALIAS!r}", Repair("write it as the empty name", respell))

from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Problem, convert


class AmbiguousOpset(ModelRule):
    """The model declares no opset, and a node computes different things in the opsets that fit.

    Softmax works on all axes from `axis` on up to opset 12, and on that axis alone since.

        before: y = Softmax<axis = 1>(x[2, 3, 4]), with no opset import
        after:  nothing is written

    Safety: it changes nothing.
    """

    name = "ambiguous-opset"
    stage = "facts"
    cures = ("must specify opset_import for ONNX",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for domain, (low, high) in model.possible_opsets.items():
            for node in model.nodes():
                if node.domain == domain and convert.changes_meaning(node, low, high):
                    message = f"no opset is declared, and this {node.op} means one thing at {low} and another at {high}"
                    yield Problem(message, advice="add the opset import that the exporter meant", node=node)

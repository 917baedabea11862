from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Node, Phase, Problem, Repair, convert, schemas


class OpsetStamp(ModelRule):
    """The model declares a newer opset than onnxruntime accepts, as `onnx.helper.make_model` does by default.

    The stamp is lowered to the newest that it takes, if every operator is the same there. If one is not, the
    legalizer converts the model.

        before: opset_import: ["": 29]
        after:  opset_import: ["": 28]

    Safety: safe. No node changes its meaning.
    """

    name = "opset-stamp"
    target = "onnxruntime"
    order = Phase.VERSIONS
    cures = ("only *guarantees* support for models stamped with official released onnx opset versions",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for domain in schemas.STANDARD_DOMAINS:
            declared = max(root.opsets.get(domain, 0) for root in model.roots)
            if not declared or declared <= (newest := context.newest_opset(domain, declared)):
                continue
            nodes = (node for node in model.nodes() if node.domain == domain and node.schema)
            if all(_is_the_same(node, newest) for node in nodes):
                message = (
                    f"the opset of {domain or 'the default domain'} is {declared}, and onnxruntime stops at {newest}"
                )
                yield Problem(message, Repair(f"lower it to {newest}", partial(_restamp, domain, newest)))


def _is_the_same(node: Node, opset: int) -> bool:
    older = schemas.find(node.op, node.domain, opset)
    return older is not None and node.schema is not None and not schemas.differ(older, node.schema)


def _restamp(domain: str, opset: int, edit: Edit) -> None:
    convert.restamp(edit.model, domain, opset)

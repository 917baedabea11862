from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Problem, Repair, convert, schemas


class OpsetStamp(ModelRule):
    """The model declares a newer opset than onnxruntime accepts, as `onnx.helper.make_model` does by default.

    The stamp is lowered to the newest that it takes, if every operator exists there and means the same.

        before: opset_import: ["": 29]
        after:  opset_import: ["": 28]

    Safety: safe. No node changes its meaning.
    """

    name = "opset-stamp"
    target = "onnxruntime"
    order = 13
    cures = ("only *guarantees* support for models stamped with official released onnx opset versions",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for domain in schemas.STANDARD_DOMAINS if context.onnxruntime else ():
            declared = max(root.opsets.get(domain, 0) for root in model.roots)
            if (
                context.onnxruntime is None
                or not declared
                or declared <= (newest := context.onnxruntime.newest_opset(domain, declared))
            ):
                continue
            message = f"the opset of {domain or 'the default domain'} is {declared}, and onnxruntime stops at {newest}"
            nodes = (node for node in model.nodes() if node.domain == domain and node.schema)
            needy = next(
                (
                    n
                    for n in nodes
                    if not schemas.find(n.op, domain, newest) or convert.changes_meaning(n, newest, n.opset)
                ),
                None,
            )
            if needy is None:
                repair = Repair(f"lower it to {newest}", lambda _, d=domain, n=newest: convert.restamp(model, d, n))  # type: ignore[misc]
                yield Problem(message, repair)
            else:
                advice = "use a newer onnxruntime, or export at a lower opset"
                yield Problem(f"{message}, where {needy.op} is not the same", advice=advice, node=needy)

from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Node, Phase, Problem


class UnknownOperator(ModelRule):
    """A note: an operator of a custom domain cannot be inferred, so its outputs are taken as declared.

    What the target alone defines in the default domain gets a note too.

        before: y = my.domain.Custom(x)
        after:  unchanged

    Safety: it changes nothing, and is no fault.
    """

    name = "unknown-operator"
    stage = "facts"
    order = Phase.LAST_RESORT

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        first: dict[tuple[str, str], Node] = {}
        for node in model.nodes():
            if node.is_opaque or (not node.domain and node.schema is None and not node.function and not node.fault):
                first.setdefault((node.domain, node.op), node)
        for (domain, op), node in first.items():
            if not domain:
                advice = f"for another runtime, name it with --target, or pass --without {op}"
                yield Problem(
                    f"{op} is no standard operator, and the target defines it", advice=advice, note=True, node=node
                )
                continue
            message = f"{domain}.{op} is unknown here, so inference goes on from what its outputs declare"
            yield Problem(
                message, advice="declare its outputs to have the nodes behind it checked", note=True, node=node
            )

from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Phase, Problem

from ..views import RESHAPES, too_high


class HighRank(ModelRule):
    """A tensor of more axes than `--max-rank` allows remains.

    It is an input or an output, or an operator needs it, as a Conv of a volume does.

        before: y = Conv(x[1, 2, 8, 8, 8], w), with --max-rank 4
        after:  nothing is written

    Safety: it changes nothing.
    """

    name = "high-rank"
    stage = "facts"
    order = Phase.REFUSAL

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        limit = model.max_rank
        if limit is None:
            return
        advice = "export it with fewer axes"
        for side, ports in (("input", model.main.inputs), ("output", model.main.outputs)):
            for value in (port.value for port in ports if too_high([port.value], limit)):
                message = f"the {side} is {value.fact}, of more than {limit} axes"
                yield Problem(message, advice=advice, subject=value.name, node=value.producer)
        high = [
            node for node in model.nodes() if node.op != "Constant" and too_high([*node.inputs, *node.outputs], limit)
        ]
        # A reshape mostly just serves another of them.
        for node in [node for node in high if not node.is_op(*RESHAPES)] or high:
            op = node.origin[1] if node.origin else node.op
            yield Problem(f"{op} needs a tensor of more than {limit} axes here", advice=advice, node=node)

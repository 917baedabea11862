from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Phase, Problem


class PinnedDimension(ModelRule):
    """A note: an input declares a dimension dynamic, and a node works at one size of it only.

    `baked-batch` frees it under `--unsafe`, where it is a traced size.

        before: (float[N, width] x) { y = MatMul(x, w[4, 2]) }
        after:  unchanged

    Safety: it changes nothing. The model is valid at that size.
    """

    name = "pinned-dimension"
    stage = "facts"
    order = Phase.LAST_RESORT

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for condition, node in context.conditions.items():
            if condition.certain and (pin := condition.pin):
                message = f"the dimension {pin[0]} is declared dynamic, and this node needs it to be {pin[1]}"
                yield Problem(
                    message,
                    advice="declare that size, or export with the axis dynamic throughout",
                    note=True,
                    node=node,
                )

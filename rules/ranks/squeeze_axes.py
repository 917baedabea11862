from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Rule, algebra

from ..squeezing import named_axes


class SqueezeAxes(Rule):
    """A Squeeze without axes also drops a dynamic axis when its size is 1, and what follows needs that axis.

        before: y = Squeeze(x[batch, 1, 3])
        after:  y = Squeeze(x, {1})

    Safety: safe. The results change only at the size where the model broke its readers or its declared rank.
    """

    name = "squeeze-axes"
    operators = ("Squeeze",)
    faults = (None,)
    cures = ("does not match input rank",)

    def match(self, node: Node, context: Context) -> Problem | None:
        return named_axes(node, context, algebra.on_inputs)

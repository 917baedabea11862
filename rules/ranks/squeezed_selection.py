from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Rule

from ..squeezing import named_axes


class SqueezedSelection(Rule):
    """A Squeeze without axes reads a count that only a run tells, so a target cannot know the rank of its result.

    It gets its axes where only one choice fits what follows, and only for a target that fails on the model.

        before: y = Squeeze(selected[1, ?, 1])
        after:  y = Squeeze(selected, {0, 2})

    Safety: safe. The results change only at the count where the model broke its readers or its declared rank.
    """

    name = "squeezed-selection"
    is_workaround = True
    operators = ("Squeeze",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        return named_axes(node, context, lambda dim: not isinstance(dim, int))

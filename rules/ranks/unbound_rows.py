from __future__ import annotations

import dataclasses

from fixer.plugin import Context, Node, Problem, Repair, Rule

from ..axes import with_axes


class UnboundRows(Rule):
    """An unbind is a SplitToSequence with a split of 1 and `keepdims = 0`, and what follows needs the axis gone.

    onnxruntime drops the axis, as the exporter meant. The spec and other runtimes keep it wherever a split is given.

        before: rows = SplitToSequence<keepdims = 0>(x, 1)
        after:  rows = SplitToSequence<keepdims = 0>(x)

    Safety: safe.
    """

    name = "unbound-rows"
    operators = ("SplitToSequence",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        split, rows, rank = node.input(1), node.outputs[0], node.inputs[0].fact.rank
        if split is None or split.fact.rank != 0 or node.integers("split") != [1] or node.attr("keepdims"):
            return None
        if not rank or rows.fact.element is None:
            return None
        by_the_spec = dataclasses.replace(
            rows.fact, element=with_axes(rows.fact.element, [node.attr("axis") % rank]), items=None
        )
        if not context.trial({rows: rows.fact}) < context.trial({rows: by_the_spec}):
            return None
        repair = Repair("leave the split out", lambda edit: edit.set_input(node, 1, None))
        return Problem("beside a split, the spec keeps the axis that its readers need gone", repair)

from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Dim, Edit, Node, Phase, Problem, Repair, Rule

from ...control.layout import body_of, items, steps
from .sizes import can_reverse, reversed_along


class ScanDirection(Rule):
    """A Scan reads or writes backwards, which tract ignores without a word, so it computes other values.

    The tensor is reversed outside the Scan. tract 0.22 and older need this.

        before: y = Scan<scan_input_directions = [1]>(x)
        after:  y = Scan(Gather(x, {2, 1, 0}))

    Safety: safe.
    """

    name = "scan-direction"
    target = "tract"
    is_workaround = True
    order = Phase.OPSET
    operators = ("Scan",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        reads, writes = node.attr("scan_input_directions", ()), node.attr("scan_output_directions", ())
        body, count = body_of(node), node.attr("num_scan_inputs")
        if body is None or not (any(reads) or any(writes)):
            return None
        first = len(node.inputs) - count
        axes = [axis for _, axis in items(node, body)]
        shape = node.inputs[first].fact.shape
        if len(axes) != count or shape is None or not can_reverse(node, shape[axes[0]]):
            return Problem("it runs backwards, which tract 0.22 and older ignore", note=True, advice="use tract 0.23")
        length: Dim = shape[axes[0]]

        def reverse(edit: Edit) -> None:
            for place, (axis, backwards) in enumerate(zip(axes, reads), first):
                if backwards:
                    edit.change_input(node, place, partial(reversed_along, edit, axis=axis, size=length))
            for (place, axis), backwards in zip(steps(node), writes):
                if backwards and (output := node.outputs[place]):
                    positive = axis % output.fact.rank if output.fact.rank else axis
                    edit.change_output(node, place, partial(reversed_along, edit, axis=positive, size=length))
            edit.set_attr(node, "scan_input_directions", None)
            edit.set_attr(node, "scan_output_directions", None)

        return Problem(
            "it runs backwards, which tract 0.22 and older ignore", Repair("reverse outside the Scan", reverse)
        )

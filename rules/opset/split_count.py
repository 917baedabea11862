from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule


class SplitCount(Rule):
    """From opset 18 a Split needs either its sizes or `num_outputs`, and this one has neither or both.

        before: a, b = Split(x)
        after:  a, b = Split<num_outputs = 2>(x)

    Safety: safe. The number of outputs is the count.
    """

    name = "split-count"
    order = Phase.SPECIFIC
    operators = ("Split",)
    faults = ("form",)
    cures = (
        "Neither 'split' input nor 'num_outputs' attribute has been given",
        "Both 'split' input and 'num_outputs' attribute were given",
    )

    def match(self, node: Node, context: Context) -> Problem | None:
        count, stated = len(node.outputs), node.attr("num_outputs")
        if node.opset < 18 or node.fault is None:
            return None
        if node.input(1) is None and stated is None:
            repair = Repair(f"set num_outputs to {count}", lambda edit: edit.set_attr(node, "num_outputs", count))
        elif node.input(1) is not None and stated == count:
            repair = Repair("drop num_outputs", lambda edit: edit.set_attr(node, "num_outputs", None))
        else:
            return None
        return Problem(node.fault.message, repair)

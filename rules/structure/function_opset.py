from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, convert, schemas


class FunctionOpset(Rule):
    """A function and its model import versions of a domain in which one of its operators differs.

    The checker wants one version of each operator in a file. All is converted to the higher opset.

        before: the model imports opset 13, and a function with Squeeze<axes = [0]> imports 11
        after:  both import 13, and the Squeeze takes its axes as an input

    Safety: safe. Each node keeps the meaning that its own import gave it.
    """

    name = "function-opset"
    order = Phase.FORM
    faults = (None,)
    cures = ("is not compatible with the version imported by model",)

    def match(self, node: Node, context: Context) -> Problem | None:
        root = node.scope.root
        if root is context.model.main or node.read_as:
            return None
        if node.made_by and node.is_op("Constant") and any(reader.read_as for reader in node.outputs[0].readers):
            return None
        outer = context.model.main.opsets.get(node.domain, node.opset)
        if schemas.find(node.op, node.domain, outer) is node.schema or node.schema is None:
            return None
        higher = max(outer, node.opset)
        if schemas.find(node.op, node.domain, higher) is None:
            return None
        message = f"{node.op} differs between the function's opset {node.opset} and the model's {outer}"
        if obstacle := context.opset_obstacle(higher, node.domain):
            return Problem(f"{message}, and {obstacle}", advice="export all of the model at one opset")
        return Problem(message, Repair(f"use opset {higher} for both", lambda edit: convert.lift(edit, node, higher)))

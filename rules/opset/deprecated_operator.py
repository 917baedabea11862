from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, convert, schemas


class DeprecatedOperator(Rule):
    """An operator is deprecated at the declared opset.

    Upsample becomes Resize with its old rounding, and Scatter becomes ScatterElements. For the tree ensembles the
    import of `ai.onnx.ml` is lowered, where no other node needs it. `newer-opset` takes GroupNormalization.

        before: y = Upsample(x, scales), at opset 11
        after:  y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, {}, scales)

    Safety: safe.
    """

    name = "deprecated-operator"
    order = Phase.FORM
    operators = ("Upsample", "Scatter", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
    faults = ("operator",)
    cures = ("Op registered for Upsample is deprecated in domain_version of",)

    def match(self, node: Node, context: Context) -> Problem | None:
        if node.schema is None or node.fault is None or not node.inputs:
            return None
        if node.op == "Scatter":
            repair = Repair("use ScatterElements", lambda edit: edit.set_op(node, "ScatterElements"))
        elif node.op == "Upsample":
            if not (node.input(1) or node.attr("scales") or (node.attr("height_scale") and node.attr("width_scale"))):
                return None
            repair = Repair("use Resize", lambda edit: convert.upsample_to_resize(edit, node))
        else:
            last = node.schema.since - 1
            if not all(
                schemas.find(other.op, node.domain, last)
                for other in context.model.nodes()
                if other.domain == node.domain
            ):
                return None

            def lower(edit: Edit) -> None:
                edit.touch(node)
                convert.restamp(edit.model, node.domain, last)

            repair = Repair(f"import {node.domain} at version {last}", lower)
        return Problem(node.fault.message, repair)

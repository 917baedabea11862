from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Repair, Rule


class FeatureIndex(Rule):
    """The index of an ArrayFeatureExtractor is a scalar, and tract then drops an axis that the spec keeps.

    skl2onnx writes this for calibrated classifiers. All versions of tract need this.

        before: y = ArrayFeatureExtractor(x, int64 {1})
        after:  y = ArrayFeatureExtractor(x, int64[1] {1})

    Safety: safe. The operator flattens its indices.
    """

    name = "feature-index"
    target = "tract"
    is_workaround = True
    operators = ("ArrayFeatureExtractor",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        if node.inputs[1].fact.rank != 0:
            return None
        return Problem("its index is a scalar", Repair("make it a vector", lambda e: e.unsqueeze_input(node, 1, [0])))

from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Rule

from ...operand_ranks import conformed, mendable_operands


class ScalarOperand(Rule):
    """A vector of one element stands for a scalar. The checker and onnxruntime take that, and tract does not.

    All versions of tract need this.

        before: y = CumSum(x, int64[1] {1})
        after:  y = CumSum(x, int64 {1})

    Safety: safe.
    """

    name = "scalar-operand"
    target = "tract"
    is_workaround = True
    order = Phase.OPERANDS
    operators = ("Clip", "CumSum", "OneHot", "Pad", "Range", "STFT", "Trilu")
    faults = (None,)
    cures = ("Impossible to unify 1 with 0",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operands = mendable_operands(node)
        return conformed(node, operands) if operands else None

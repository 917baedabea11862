from __future__ import annotations

from fixer.plugin import Context, Meaning, Node, Problem, Repair, Retyper, Rule, dtypes, replacing

from ..casting import describe
from ..formulas import standardized

_CASTS_ITS_CONSTANTS = 29


class MeanVarianceType(Rule):
    """A MeanVarianceNormalization is not of float32, and the ONNX check fails on the epsilon in its definition.

    A half type computes in float32. For double the formula is written out.

        before: y = MeanVarianceNormalization(x: float16)
        after:  y = Cast<to = float16>(MeanVarianceNormalization(Cast<to = float>(x)))

    Safety: safe.
    """

    name = "mean-variance-type"
    operators = ("MeanVarianceNormalization",)
    faults = (None,)
    cures = ("B has inconsistent type tensor(float)",)

    def match(self, node: Node, context: Context) -> Problem | None:
        dtype = node.inputs[0].fact.dtype
        if dtype not in dtypes.FLOATS or dtype == dtypes.FLOAT or node.opset >= _CASTS_ITS_CONSTANTS:
            return None
        if dtype == dtypes.DOUBLE:
            write = replacing(node, lambda op: standardized(op, node.inputs[0], node.attr("axes")))
            repair = Repair("write its formula out", write, meaning=Meaning.WHOLE_MODEL)
        else:
            repair = Repair(
                describe(dtypes.FLOAT, dtype),
                lambda edit: Retyper(edit, dtypes.FLOAT).node(node, [0], dtype),
                meaning=Meaning.WHOLE_MODEL,
            )
        return Problem(f"its definition adds a float32 to its {dtypes.name(dtype)}", repair)

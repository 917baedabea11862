"""What every version of tract is known to reject or miscompute, and a lowering can replace."""

from __future__ import annotations

from fixer.plugin import Node, dtypes

from ...padding import amounts


def objection(node: Node) -> str | None:
    dtype = node.inputs[0].fact.dtype if node.inputs else 0
    is_plain = node.input(2) is None and node.attr("alpha") == 1
    if (node.is_op("Sigmoid", "LeakyRelu", "HardSwish") and dtype == dtypes.DOUBLE) or (
        node.is_op("Gemm") and dtype not in (0, dtypes.FLOAT) and not is_plain
    ):
        return f"tract has no {node.op} of this form on {dtypes.name(dtype)}"
    if node.is_op("ReduceLogSumExp") and dtype in dtypes.FLOATS:
        return "tract overflows in it"
    if node.is_op("Pad") and node.attr("mode") == "wrap":
        return "tract has no mode 'wrap'"
    if node.is_op("Pad") and any(min(before, after) < 0 for _, before, after in amounts(node)):
        return "tract reads a negative amount as a huge one"
    if node.is_op("SequenceAt", "ConcatFromSequence", "SequenceLength"):
        return "it reads a sequence, and tract has none"
    if node.is_op("If") and any(body.guard == 1 for body in node.bodies):
        return "its condition is the same in every run, and tract wants both branches to give the same shapes"
    return None

"""NonMaxSuppression and RoiAlign, which detectors end with."""

from __future__ import annotations

from fixer.plugin import Builder, Node, Phase, Value, lowering, require


@lowering("NonMaxSuppression", order=Phase.SPECIFIC, cures=["Applying rule inputs[2].rank == 1"])
def suppression_by_vectors(op: Builder, node: Node) -> list[Value]:
    """The count and the thresholds of a NonMaxSuppression are given as vectors of one element.

    example: (float[1,n,4] boxes, float[1,1,n] scores) => (y) <int64 k = {2}, float t = {0.5}> { y =
        NonMaxSuppression(boxes, scores, k, t) }
    """
    require(any(value and value.fact.rank == 0 for value in node.inputs[2:]))

    def vector(value: Value) -> Value:
        return op.reshape(value, [1]) if value.constant is None else op.constant(value.constant.reshape(1))

    return op.copy(node, [*node.inputs[:2], *(vector(value) if value else None for value in node.inputs[2:])])

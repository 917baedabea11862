"""The same operator at a lower rank."""

from __future__ import annotations

from fixer.plugin import Builder, FailureKind, Node, Phase, Value, lowering, require

from ..lower_ranks import at_lower_rank, writer_for
from ..views import RESHAPES, too_high

_COMMON_RANK = 4


@lowering(order=Phase.LAST_RESORT, kinds=(FailureKind.RANK, FailureKind.FALLBACK, FailureKind.WRONG_VALUES))
def fewer_axes(op: Builder, node: Node) -> list[Value]:
    """A node with more than four axes merges some, between two reshapes.

    example: (float[n,2,3,2,4] x, float[2,4] w) => (y) { y = Mul(x, w) }
    """
    require(too_high([*node.inputs, *node.outputs], _COMMON_RANK) and node.op not in RESHAPES and not node.fault)
    writer = writer_for(node)
    require(writer)
    assert writer is not None
    return at_lower_rank(writer, node, _COMMON_RANK, op, reshapes_all=True)

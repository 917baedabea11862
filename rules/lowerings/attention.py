"""The standard Attention. Its formula is the function body in its schema."""

from __future__ import annotations

import math

from fixer.plugin import Builder, Node, Phase, Value, dtypes, known, lowering, require

_FIRST_WITH_SHORT_MASKS = 24


@lowering("Attention", order=Phase.SEARCH)
def whole_attention_mask(op: Builder, node: Node) -> list[Value]:
    """A mask that may be shorter than the keys is filled up beforehand, without a Pad of a computed amount.

    example at opset 24: (float[n,2,3,4] q, float[n,2,5,4] k, bool[3,5] m) => (y) { y = Attention(q, k, k, m) }
    """
    require(node.opset >= _FIRST_WITH_SHORT_MASKS and node.input("attn_mask"))
    mask, past = known(node.input("attn_mask"), "its mask"), node.input("past_key")
    require(op.rank(mask) and op.dtype(mask) in dtypes.FLOATS | {dtypes.BOOL})
    total = op.vector([op.size(node.inputs[1], -2)])
    if past is not None:
        total = op.Add(op.vector([op.size(past, -2)]), total)
    hidden = 0 if op.dtype(mask) == dtypes.BOOL else -math.inf
    filling = op.filled([*op.sizes(mask)[:-1], total], hidden, op.dtype(mask))
    whole = op.slice(op.concat([mask, filling], op.rank(mask) - 1), -1, 0, total)
    return op.copy(node, [whole if index == 3 else node.input(index) for index in range(len(node.inputs))])

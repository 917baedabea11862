"""The matrix products and convolutions, of which only a few may stay in float32."""

from __future__ import annotations

from collections.abc import Iterable

from ...graph import dtypes
from ...graph.view import Node
from ...inference.operators import Trait, has_trait
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product, is_weight

_SHARE_IN_FLOAT32 = 0.1


def of_floats(flow: Flow) -> list[Node]:
    """But for quantized ones."""
    found = (
        node for node in flow.nodes if is_product(node) and any(v.fact.dtype in dtypes.FLOATS for v in node.outputs)
    )
    return [node for node in found if not is_quantized(node)]


def is_quantized(node: Node) -> bool:
    return has_trait(node.op, Trait.QUANTIZES | Trait.READS_QUANTIZED)


def in_float32(flow: Flow, kept: Kept) -> list[Node]:
    return [node for node in of_floats(flow) if node in kept]


def allowance(flow: Flow) -> int:
    return int(_SHARE_IN_FLOAT32 * len(of_floats(flow)))


def for_rankings(flow: Flow, kept: Kept) -> Kept:
    """Rounded scores tie, and a detector then picks other boxes. The products that give them stay, if few."""
    rankings = [node for node in flow.nodes if has_trait(node.op, Trait.ORDERS)]
    scores = [(node, node.inputs[1 if node.op == "NonMaxSuppression" else 0]) for node in rankings]
    boxes = [(node, node.inputs[0]) for node in rankings if node.op == "NonMaxSuppression"]
    most_weights, found = _SHARE_IN_FLOAT32 * _weights(flow.nodes), dict[Node, Reason]()
    for ranking, value in (pair for pair in (*scores, *boxes) if floats(pair[1])):
        before = [node for node, _ in flow.upstream(value, lambda node, _: not is_product(node), set())]
        due = {*filter(is_product, before), *found, *in_float32(flow, kept)}
        if len(due) <= allowance(flow) and _weights(due) <= most_weights:
            reason = kept.get(ranking) or Reason(Cause.CHOICE, ranking, f"{value.name!r} decides a choice")
            found |= dict.fromkeys(filter(is_product, before), reason)
    return found


def _weights(nodes: Iterable[Node]) -> int:
    return sum(value.fact.size or 0 for value in {v for node in nodes for v in floats(*node.inputs) if is_weight(v)})

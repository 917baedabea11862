"""The matrix products and convolutions, of which only a few may stay in float32."""

from __future__ import annotations

from collections.abc import Iterable

from ...graph import dtypes
from ...graph.view import Node
from ...inference.operators import Trait, has_trait
from ...judge.claims import IS_VALID, survives
from ...judge.evidence import Evidence, Seen
from ...options import Options
from ...text import counted
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product, is_quantized, is_weight

_SHARE_IN_FLOAT32 = 0.1


def of_floats(flow: Flow) -> list[Node]:
    """But for quantized ones."""
    found = (
        node for node in flow.nodes if is_product(node) and any(v.fact.dtype in dtypes.FLOATS for v in node.outputs)
    )
    return [node for node in found if not is_quantized(node)]


def in_float32(flow: Flow, kept: Kept) -> list[Node]:
    return [node for node in of_floats(flow) if node in kept]


def allowance(flow: Flow) -> int:
    return int(_SHARE_IN_FLOAT32 * len(of_floats(flow)))


def are_too_many(flow: Flow, kept: Kept, options: Options) -> bool:
    """Then the result would not be what was asked for."""
    return options.precision != "mixed" and len(in_float32(flow, kept)) > max(allowance(flow), 1)


def why_none_is_converted(flow: Flow, kept: Kept, options: Options) -> Evidence:
    left, count, half_type = in_float32(flow, kept), len(of_floats(flow)), options.half_type
    if not left or (len(left) < count and not are_too_many(flow, kept, options)):
        text = f"it has no float32 arithmetic that {half_type} could take over"
        return Evidence(IS_VALID, Seen.REMARK, text, "precision", "nothing is converted")
    reason, advice = kept[left[0]], "keep the model in float32"
    if reason.cause is Cause.UNSUPPORTED:
        advice = f"name a --target that has {half_type}, or --target spec; a newer --opset has it for more operators"
    elif len(left) < count and flow.half == dtypes.FLOAT16:
        advice = "pass --precision mixed to convert the others"
    if reason.cause is Cause.INNER_SUM:
        advice += "; or make its sizes static with --shape, and give the --range of its inputs"
    elif reason.cause in (Cause.ACCURACY, Cause.RANGE):
        advice += "; or say what the model is used for, with --inputs or --range, and --metric"
    text = f"{len(left)} of {counted(count, 'product')} would have to stay in float32: {reason.text}"
    return Evidence(survives(half_type), Seen.FAULT, text, "precision", advice, reason.node.place)


def for_rankings(flow: Flow, kept: Kept) -> Kept:
    """Rounded scores tie, and a detector then picks other boxes. The products that give them stay, if few."""
    rankings = [node for node in flow.nodes if has_trait(node.op, Trait.ORDERS)]
    scores = [(node, node.inputs[1 if node.op == "NonMaxSuppression" else 0]) for node in rankings]
    boxes = [(node, node.inputs[0]) for node in rankings if node.op == "NonMaxSuppression"]
    most_weights, found = _SHARE_IN_FLOAT32 * _weights(flow.nodes), dict[Node, Reason]()
    for ranking, value in (pair for pair in (*scores, *boxes) if floats(pair[1])):
        before = list(flow.upstream(value, lambda node: not is_product(node)))
        due = {*filter(is_product, before), *found, *in_float32(flow, kept)}
        if len(due) <= allowance(flow) and _weights(due) <= most_weights:
            reason = kept.get(ranking) or Reason(Cause.CHOICE, ranking, f"{value.name!r} decides a choice")
            found |= dict.fromkeys(filter(is_product, before), reason)
    return found


def _weights(nodes: Iterable[Node]) -> int:
    return sum(value.fact.size or 0 for value in {v for node in nodes for v in floats(*node.inputs) if is_weight(v)})

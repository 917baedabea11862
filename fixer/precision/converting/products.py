"""The matrix products and convolutions, of which only a few may stay in float32."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...graph import dtypes
from ...graph.view import Node
from ...inference.operators import Trait, has_trait
from ...judge.claims import IS_VALID, survives
from ...judge.evidence import Evidence, Seen
from ...options import Options
from ...text import counted
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product, is_quantized, is_weight
from .operators import BOUNDING, fused_mask

_SHARE_IN_FLOAT32 = 0.1
_SHOWN_OPERATORS = 8


def of_floats(flow: Flow) -> list[Node]:
    """But for quantized ones."""
    found = (
        node for node in flow.nodes if is_product(node) and any(v.fact.dtype in dtypes.FLOATS for v in node.outputs)
    )
    return [node for node in found if not is_quantized(node)]


def in_float32(flow: Flow, kept: Kept) -> list[Node]:
    """An attention node that stays for its mask does not count, as its Softmax would stay too."""
    return [
        node for node in of_floats(flow) if node in kept and not (fused_mask(node) and kept[node].cause is Cause.MASK)
    ]


def allowance(flow: Flow) -> int:
    return int(_SHARE_IN_FLOAT32 * len(of_floats(flow)))


def are_too_many(flow: Flow, kept: Kept, options: Options) -> bool:
    """Then the result would not be what was asked for."""
    return options.precision != "mixed" and len(in_float32(flow, kept)) > max(allowance(flow), 1)


def why_none_is_converted(flow: Flow, kept: Kept, options: Options) -> Evidence:
    left, count, half_type = in_float32(flow, kept), len(of_floats(flow)), options.half_type
    if not left or (len(left) < count and not are_too_many(flow, kept, options)):
        others = dict.fromkeys(node.op for node in flow.nodes if floats(*node.outputs) and not node.is_op("Cast"))
        text = f"it has no product in float32 that could take {half_type}"
        text += (
            f", and these operators stay as they are: {', '.join(list(others)[:_SHOWN_OPERATORS])}" if others else ""
        )
        return Evidence(IS_VALID, Seen.REMARK, text, "precision", "nothing is converted")
    reason, advice = kept[left[0]], "keep the model in float32"
    if reason.cause is Cause.UNSUPPORTED:
        advice = f"name a --target that has {half_type}, or --target spec; a newer --opset has it for more operators"
    elif len(left) < count and flow.half == dtypes.FLOAT16:
        advice = "pass --precision mixed to convert the others"
    if reason.cause is Cause.INNER_SUM:
        advice += "; or make its sizes static with --shape, and give the --range of its inputs"
    elif reason.cause is Cause.UNMEASURED:
        advice += "; or pass --inputs that enter it"
    elif reason.cause is Cause.ACCURACY:
        advice += "; or say with --inputs and --metric what your task needs"
    elif reason.cause is Cause.RANGE and not options.ranges:
        advice += "; or give the --range of its inputs, if that is narrow"
    text = f"{len(left)} of {counted(count, 'product')} would have to stay in float32: {reason.text}"
    return Evidence(survives(half_type), Seen.FAULT, text, "precision", advice, reason.node.place)


def worth_keeping(flow: Flow, kept: Kept) -> Kept:
    """The products whose last digits matter on inputs that no run may have had, as long as they are few and small."""
    most_weights, found = _SHARE_IN_FLOAT32 * _weights(flow.nodes), dict[Node, Reason]()
    for reason, before in _sensitive(flow, kept):
        due = set(filter(is_product, (*before, *found, *in_float32(flow, kept))))
        if len(due) <= allowance(flow) and _weights(due) <= most_weights:
            found = dict.fromkeys(before, reason) | found
    return found


def _sensitive(flow: Flow, kept: Kept) -> Iterator[tuple[Reason, list[Node]]]:
    """Rounded scores tie, so a detector picks other boxes. A logarithm magnifies the quiet bins of a spectrum."""
    rankings = [node for node in flow.nodes if has_trait(node.op, Trait.ORDERS)]
    scores = [(node, node.inputs[1 if node.op == "NonMaxSuppression" else 0]) for node in rankings]
    boxes = [(node, node.inputs[0]) for node in rankings if node.op == "NonMaxSuppression"]
    for node, value in (pair for pair in (*scores, *boxes) if floats(pair[1]) and pair[0] in kept):
        yield kept[node], list(filter(is_product, flow.upstream(value, lambda each: not is_product(each))))
    for node in (node for node in flow.nodes if node.is_op("Log") and node in kept):
        before = list(flow.upstream(node.inputs[0], lambda each: not each.is_op(*BOUNDING)))
        if not any(each.is_op(*BOUNDING) for each in before):
            yield kept[node], before


def _weights(nodes: Iterable[Node]) -> int:
    return sum(value.fact.size or 0 for value in {v for node in nodes for v in floats(*node.inputs) if is_weight(v)})

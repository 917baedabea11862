"""Which nodes may have the half type at all: by their operator, and by what the targets declare."""

from __future__ import annotations

from collections.abc import Sequence

from ...graph import dtypes
from ...graph.view import Node
from ...inference.operators import Trait, has_trait
from ...running.candidate import Candidate
from ...runtimes.runtime import Runtime
from ...runtimes.worker import RunError
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product, is_quantized


class VendorTypes:
    """For operators that the spec lacks, as the baseline's runtime defines them."""

    def __init__(self, runtime: Runtime, half: int) -> None:
        self._runtime, self._half = runtime, half

    def operands(self, node: Node) -> list[int]:
        """None of them, unless every float32 result would follow."""
        if not self._runtime.is_installed or node.function or not floats(*node.outputs):
            return []
        try:
            inputs, outputs = self._runtime.target.places_of_type(node, dtypes.name(self._half), self._runtime)
        except RunError:
            return []
        results = {place for place, value in enumerate(node.outputs) if floats(value)}
        return [index for index in inputs if floats(node.inputs[index])] if results <= set(outputs) else []


def unsupported(candidate: Candidate, flow: Flow) -> Kept:
    options, type_name = candidate.options, dtypes.name(flow.half)
    runtimes = [candidate.runtimes.of(name) for name in (*options.runtime_targets, *options.implied_targets)]
    reasons: dict[str, Reason] = {}
    kept: Kept = {}
    for node in flow.nodes:
        if not flow.can_convert(node):
            is_worth_saying = is_product(node) and floats(*node.outputs) and not is_quantized(node)
            text = f"{node.op} takes no {type_name} at opset {node.opset}" if is_worth_saying else None
        elif has_trait(node.op, Trait.RANDOM) and node.op != "Dropout":
            text = f"{node.op} would draw other numbers in {type_name}"
        elif node.bodies and not node.is_op("If", "Loop", "Scan"):
            text = f"the sequences of {node.op} stay in float32"
        elif node.is_op("BitCast"):
            text = f"BitCast would read other bits in {type_name}"
        else:
            text = _objection(flow, node, runtimes)
        if text:
            kept[node] = reasons.setdefault(text, Reason(Cause.UNSUPPORTED, node, text))
    return kept


def _objection(flow: Flow, node: Node, runtimes: Sequence[Runtime]) -> str | None:
    """A target is asked about the node as it would be."""
    takers = [runtime for runtime in runtimes if not runtime.target.objection(node, runtime)]
    facts = {value: value.fact for value in flow.converted_values(node)}
    try:
        for value, fact in facts.items():
            value.fact = fact.with_dtype(flow.half)
        return next(filter(None, (runtime.target.objection(node, runtime) for runtime in takers)), None)
    finally:
        for value, fact in facts.items():
            value.fact = fact

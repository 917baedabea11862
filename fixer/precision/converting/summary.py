"""What the report says of a conversion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ...files import weights
from ...graph import dtypes
from ...graph.view import Node
from ...inference import arithmetic
from ...judge.claims import runs_in
from ...judge.evidence import Evidence, Seen
from ...results import Precision
from ...running.candidate import Candidate
from ...text import counted
from .causes import Kept
from .flow import Flow, is_product

_SHOWN_OPERATORS = 6


def kept_parts(flow: Flow, kept: Kept) -> Iterator[Evidence]:
    """Those that hold a product come first."""
    parts: dict[object, list[Node]] = {}
    for node in (node for node in flow.nodes if node in kept and (flow.can_convert(node) or is_product(node))):
        parts.setdefault(kept[node], []).append(node)
    for nodes in sorted(parts.values(), key=lambda nodes: not any(map(is_product, nodes))):
        reason, operators = kept[nodes[0]], list(dict.fromkeys(node.op for node in nodes))
        listed = ", ".join(operators[:_SHOWN_OPERATORS]) + (", ..." if len(operators) > _SHOWN_OPERATORS else "")
        action = f"{counted(len(nodes), 'node')} {'stays' if len(nodes) == 1 else 'stay'} in float32: {listed}"
        rule = f"float32-{reason.cause.value}"
        yield Evidence(runs_in("float32"), Seen.REMARK, reason.text, rule, action, reason.node.place)


def shares(candidate: Candidate) -> Precision:
    """Of what is in float32 or the half type."""
    half, main = candidate.outcome.precision, candidate.model.main
    sizes = next((sample.sizes for sample in candidate.samples if sample.is_usual), {})
    stored = weights.by_type(candidate.result.skeleton)
    elements = Counter({dtype: each.elements for dtype, each in stored.items()})
    operations = Counter(
        {
            dtype: arithmetic.count(main, sizes, lambda node, dtype=dtype: _computes_in(node) == dtype).operations  # type: ignore[misc]
            for dtype in (half, dtypes.FLOAT)
        }
    )
    nodes = list(main.nested_nodes())
    products = Counter(_computes_in(node) for node in nodes if is_product(node))
    casts = sum(
        node.is_op("Cast") and {node.inputs[0].fact.dtype, node.outputs[0].fact.dtype} == {half, dtypes.FLOAT}
        for node in nodes
    )
    return Precision(
        dtypes.name(half),
        _share(elements, half),
        _share(operations, half),
        products[half],
        products[dtypes.FLOAT],
        casts,
    )


def _computes_in(node: Node) -> int:
    types = (value.fact.dtype for value in (*node.outputs, *node.inputs))
    return next((dtype for dtype in types if dtype in dtypes.FLOATS), 0)


def _share(counts: Counter[int], half: int) -> float | None:
    total = counts[half] + counts[dtypes.FLOAT]
    return counts[half] / total if total else None

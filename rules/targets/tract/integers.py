"""Tells where tract holds an int64 in its type for symbolic sizes, and makes real integers of it."""

from __future__ import annotations

from fixer.plugin import Builder, Context, Node, Value, dtypes, tied_outputs

_CAST_LIKE = 15


def is_symbolic(start: Value, known: dict[Value, bool] | None = None) -> bool:
    """Shape and Cast give that type, and it spreads to each result that has its operands' type.

    `known` keeps the answers for a walk over many values.
    """
    known = {} if known is None else known
    pending, seen = [start], {start}
    for value in pending:
        node = value.producer
        if node is None or node.schema is None or value.fact.dtype != dtypes.INT64 or node.is_op("Range"):
            continue
        if known.get(value, node.is_op("Shape", "Size", "Cast")):
            known[start] = True
            return True
        place = node.outputs.index(value)
        sources = (v for i, v in enumerate(node.inputs) if v and v not in seen and place in tied_outputs(node, i))
        pending += (found := [] if value in known else list(sources))
        seen.update(found)
    known[start] = False
    return False


def has_cast_like(node: Node, context: Context) -> bool:
    return node.opset >= _CAST_LIKE or context.opset_obstacle(_CAST_LIKE) is None


def as_integers(op: Builder, value: Value) -> Value:
    """CastLike takes its type from a real int64."""
    return op.CastLike(value, op.constant(0))

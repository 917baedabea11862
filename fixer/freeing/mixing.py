"""Tells from the graph whether a node lets one row of a batch depend on another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from ..graph.view import Node, Scope, Value
from ..inference.operators import Trait, has_trait
from ..inference.walker import Inference
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .factors import quotient

_BATCH_FIRST = ("Conv", "Pool", "Normalization", "LRN")
_ONE_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK")
_SOFTMAX_OF_ONE_AXIS = 13
RowsOf = Callable[[Value], list[tuple[int, Dim]] | None]
"""Each axis that holds the batch, with the size of that factor. None for a value that is not followed."""


class Mixing:
    """Its answers rest on the facts that the nodes have at that moment."""

    def __init__(self, inference: Inference, batch: Expr, rows_of: RowsOf) -> None:
        self._inference, self._batch, self._followed = inference, batch, rows_of
        self._selections: set[Expr] = set()
        """Counts of elements that were chosen from all rows, as by a NonZero."""

    def mixer(self, node: Node) -> Node | None:
        """The node, or the first in its bodies or its function, that mixes rows."""
        inner = next(filter(None, map(self.mixer, self._inner_nodes(node))), None)
        return inner or (node if self._mixes(node) else None)

    def _inner_nodes(self, node: Node) -> Iterator[Node]:
        scopes: list[Scope] = [*node.bodies, *filter(None, [node.function])]
        for inner in (inner for scope in scopes if not scope.is_dead for inner in scope):
            if inner.function:
                # A function holds the facts of its latest call.
                self._inference.infer(inner)
            yield inner

    def _rows(self, value: Value) -> list[tuple[int, Dim]]:
        if (followed := self._followed(value)) is not None:
            return followed
        dims = [
            (axis, dim) for axis, dim in enumerate(value.fact.shape or ()) if self._batch in algebra.symbols_in(dim)
        ]
        return [(axis, self._batch if self._is_once_in(dim) else dim) for axis, dim in dims]

    def _is_once_in(self, dim: Dim) -> bool:
        copies = quotient(dim, self._batch)
        return copies is not None and self._batch not in algebra.symbols_in(copies)

    def _selected_axes(self, value: Value) -> list[int]:
        shape = value.fact.shape or ()
        return [axis for axis, dim in enumerate(shape) if not self._selections.isdisjoint(algebra.symbols_in(dim))]

    def _mixes(self, node: Node) -> bool:
        if node.is_op("Shape", "Size", "CastLike") or not any(
            self._rows(v) or self._selected_axes(v) for v in node.inputs
        ):
            return False
        if any(self._loses_rows(node, value) for value in node.outputs if value.outputs or value.exports):
            return True
        data = node.inputs[0]
        axes = {axis for axis, _ in self._rows(data)} | set(self._selected_axes(data))
        return not axes.isdisjoint(_joined_axes(node))

    def _loses_rows(self, node: Node, value: Value) -> bool:
        shape = value.fact.shape
        if shape is None:
            return False
        if counts := {s for dim in shape for s in algebra.symbols_in(dim) if not algebra.is_input_symbol(s)}:
            if not self._rows(value):
                self._selections |= counts
            return False
        # One scale for all rows only moves each by a step of the quantizer.
        is_scale = node.op == "DynamicQuantizeLinear" and value is not node.outputs[0]
        return [size for _, size in self._rows(value)] != [self._batch] and not is_scale


def _joined_axes(node: Node) -> Collection[int]:
    """Those of its first input along which an element of the result depends on others, though the shape may stay."""
    rank = node.inputs[0].fact.rank or 1
    if node.schema is None:
        return ()
    if node.is_op("LayerNormalization", "RMSNormalization") or (
        node.is_op("Softmax", "LogSoftmax", "Hardmax") and node.opset < _SOFTMAX_OF_ONE_AXIS
    ):
        return range(node.attr("axis") % rank, rank)
    if node.is_op(*_ONE_AXIS, "GatherElements", "ScatterElements"):
        return [node.attr("axis") % rank]
    if node.is_op("CumSum", "CumProd", "DFT"):
        return [axis % rank for axis in node.integers("axis") or [-2]]
    if node.is_op("RNN", "GRU", "LSTM"):
        return [node.attr("layout", 0)]
    if node.is_op("Slice") and node.input("steps"):
        steps = node.integers("steps") or ()
        return [axis % rank for axis, step in zip(node.integers("axes") or range(rank), steps) if step < 0]
    special = {
        "Trilu": (-2, -1),
        "ReverseSequence": [node.attr("time_axis", 0)],
        "MeanVarianceNormalization": node.attr("axes"),
    }
    if node.op in special:
        return [axis % rank for axis in special[node.op]]
    if node.is_op("BatchNormalization") and node.attr("training_mode"):
        return range(rank)
    return range(1, rank) if any(part in node.op for part in _BATCH_FIRST) else ()


def slides(node: Node) -> bool:
    """Whether it treats the axis that it mixes as a length, which no model does with its batch."""
    return has_trait(node.op, Trait.SLIDES) or node.is_op("Attention", "Range", "Trilu")


def may_slide(node: Node) -> bool:
    """Whether it mixes positions as attention does, and as a model that saw one row may do by chance."""
    return node.is_op("MatMul", "Einsum", "CumSum")

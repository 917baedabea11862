"""Finds what a model needs of its inputs, where its integers are computed in fewer bits than their type has."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import dataclass

from ..graph import dtypes
from ..graph.facts import Range
from ..graph.view import Model, Node, Value
from . import ranges

# A count of elements is taken to fit, as the tensors must. This stands for it where it meets other numbers.
_SIZE = 1 << 10
_WIDE = (dtypes.INT32, dtypes.INT64)
BitsOf = Callable[[Node], int | None]
"""The bits, without the sign, in which a node computes its integers. None where it keeps their type."""


@dataclass(frozen=True)
class IntegerBound:
    """Empty where the ranges prove it exact."""

    sources: tuple[Value, ...] = ()
    """The values that nothing bounds."""
    bits: int = 0
    """It is exact while they are below 2 to this power. 0 where no bound is enough."""
    node: Node | None = None
    """Where no bound is enough, the first that breaks."""


def needs(model: Model, bits_of: BitsOf) -> IntegerBound:
    nodes = [node for node in model.nodes() if any(v.fact.dtype in _WIDE for v in (*node.inputs, *node.outputs))]
    unbounded = _Walk(nodes, bits_of, 63)
    if not unbounded.overflows:
        return IntegerBound()
    bits = bisect.bisect_left(range(1, 32), True, key=lambda bits: bool(_Walk(nodes, bits_of, bits).overflows))
    return IntegerBound(tuple(unbounded.sources), bits, None if bits else _Walk(nodes, bits_of, 1).overflows[0])


class _Walk:
    """The ranges of all integers, if those that nothing bounds are below 2 to the power `bits`."""

    def __init__(self, nodes: list[Node], bits_of: BitsOf, bits: int) -> None:
        self._assumed = Range(1 - (1 << bits), (1 << bits) - 1)
        self._ranges: dict[Value, Range] = {}
        self._rests_on: dict[Value, dict[Value, None]] = {}
        self.overflows: list[Node] = []
        self.sources: dict[Value, None] = {}
        """What the overflows rest on."""
        for node in nodes:
            self._infer(node)
            if (limit := bits_of(node)) is not None:
                self._check(node, limit)

    def _range(self, value: Value) -> Range:
        if value not in self._ranges:
            known = ranges.of_elements(value, _SIZE) or (value.fact.range if value.is_input else None)
            own = ranges.of_type(value.fact.dtype)
            if known is None and value.fact.dtype in _WIDE:
                known = Range(max(own.low, self._assumed.low), min(own.high, self._assumed.high))
                self._rests_on[value] = {value: None}
            self._ranges[value] = known or own
        return self._ranges[value]

    def _infer(self, node: Node) -> None:
        for index, value in enumerate(node.outputs):
            if value.fact.dtype not in _WIDE or value.fact.value is not None or value.stored_tensor is not None:
                continue
            if (found := ranges.of_result(node, index, self._range, _SIZE)) is not None:
                self._ranges[value] = found
                self._rests_on[value] = {
                    source: None for each in node.inputs for source in self._rests_on.get(each, ())
                }

    def _check(self, node: Node, limit: int) -> None:
        for value in (*_data_inputs(node), *node.outputs):
            own = ranges.of_type(value.fact.dtype).high
            is_narrower = value.fact.dtype in _WIDE and (own >= 1 << limit or node.is_narrowed)
            is_size = value.fact.value is not None and (value.fact.numbers is None or value in node.outputs)
            if is_narrower and not is_size and self._range(value).magnitude >= 1 << limit:
                self.overflows.append(node)
                self.sources |= self._rests_on.get(value, {})


def _data_inputs(node: Node) -> list[Value]:
    """Bounds and sizes may hold the largest integer for "to the end", which every runtime knows."""
    if node.is_op("Slice", "Shape", "Size", "Clip", "Min", "Max", "Loop", "NonMaxSuppression"):
        return (
            [] if node.is_op("Shape", "Size") else [value for value in node.inputs if value and value.constant is None]
        )
    return [value for value in node.inputs if value]

"""Follows the integers that count through the batch, as `arange(batch) * length + places` does."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..graph import dtypes
from ..graph.view import Node, Value
from ..inference import ranges
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .factors import quotient

Steps = tuple[Dim, ...]
"""What a value gains from one row to the next. Tuples of indices have one for each of their columns."""
_PASSING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Transpose", "Tile", "Slice", "Cast")


class RowNumbers:
    def __init__(self, batch: Expr) -> None:
        self._batch = batch
        self._steps: dict[Value, Steps] = {}

    def steps(self, value: Value) -> Steps:
        """Empty for a value that does not tell its row."""
        return self._steps.get(value, ())

    def follow(self, node: Node) -> bool:
        """Note the steps of its results. False where it makes something else of the row numbers that it reads."""
        for value in node.outputs:
            self._steps.pop(value, None)
        if node.is_op("MaxPool") and any(node.outputs[1:]):
            self.note(node.outputs[1], self._per_row(algebra.product(node.inputs[0].fact.shape or ())))
        if node.is_op("Range") and self._batch in algebra.symbols_in((node.outputs[0].fact.shape or (1,))[0]):
            count, delta = (node.outputs[0].fact.shape or (1,))[0], _number(node.inputs[2])
            return self.note(node.outputs[0], None if delta is None else self._per_row(algebra.mul(count, delta)))
        if not any(map(self.steps, node.inputs)):
            return True
        if (columns := self._columns(node)) is not None:
            steps = self.steps(node.inputs[0])
            return all(self.note(value, tuple(steps[c] for c in own)) for value, own in zip(node.outputs, columns))
        return node.is_op("Shape", "Size") or self.note(node.outputs[0], self._of_result(node))

    def picks_columns(self, node: Node) -> bool:
        return self._columns(node) is not None

    def _columns(self, node: Node) -> list[Sequence[int]] | None:
        """For a node that takes tuples of places apart: the coordinates that each of its results has."""
        if not node.is_op("Gather", "Slice", "Split") or not (count := len(self.steps(node.inputs[0]))):
            return None
        shape = node.inputs[0].fact.shape or ()
        if shape.count(count) != 1:
            return None
        axis, every = shape.index(count), range(count)
        if node.op == "Slice":
            starts, ends, axes, steps = (node.integers(name) for name in ("starts", "ends", "axes", "steps"))
            if starts is None or ends is None or (steps is None and node.input("steps")):
                return None
            cuts = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts))
            return [next((every[a:b:c] for own, a, b, c in cuts if own % len(shape) == axis), every)]
        if node.attr("axis") % len(shape) != axis:
            return None
        if node.op == "Gather":
            picked = node.inputs[1].constant
            return None if picked is None else [picked.ravel().tolist()]
        lengths = [(value.fact.shape or shape)[axis] for value in node.outputs]
        if not all(isinstance(length, int) for length in lengths):
            return None
        return [every[end - length : end] for length, end in zip(lengths, itertools.accumulate(lengths))]

    def _is_even(self, step: Dim) -> bool:
        """Otherwise the rows are interleaved or of unlike lengths, and the next place may be another row's."""
        return algebra.on_inputs(step) and self._batch not in algebra.symbols_in(step)

    def _per_row(self, total: Dim) -> Steps | None:
        step = quotient(total, self._batch)
        return None if step is None else (step,)

    def note(self, value: Value, steps: Steps | None) -> bool:
        if steps and any(step != 0 for step in steps):
            self._steps[value] = steps
            return value.fact.dtype in dtypes.INTEGERS and not value.exports
        return steps is not None

    def _of_result(self, node: Node) -> Steps | None:
        first, *others = (self.steps(value) or (0,) for value in node.inputs)
        if node.is_op(*_PASSING):
            return None if any(map(self.steps, node.inputs[1:])) else first
        if node.is_op("Concat"):
            return tuple(step for steps in (first, *others) for step in steps)
        if node.is_op("Where"):
            return others[0] if others[0] == others[1] and not self.steps(node.inputs[0]) else None
        if node.is_op("Less") and _number(node.inputs[1]) == 0 and ranges.of(node.inputs[0]).low >= 0:
            # Exporters test every index for its sign.
            return ()
        if len(others) != 1 or len(first) != 1 or len(others[0]) != 1:
            return None
        if node.is_op("Add", "Sub"):
            if not all(map(self._is_even, (first[0], others[0][0]))):
                return None
            return ((algebra.add if node.op == "Add" else algebra.sub)(first[0], others[0][0]),)
        counted, factor = node.inputs if self.steps(node.inputs[0]) else node.inputs[::-1]
        number = _number(factor) if node.is_op("Mul") else None
        return None if number is None else (algebra.mul(self.steps(counted)[0], number),)


def _number(value: Value) -> Dim | None:
    """The one whole number or size that it holds."""
    items = value.fact.value
    return items.item() if items is not None and items.size == 1 and value.fact.dtype in dtypes.INTEGERS else None

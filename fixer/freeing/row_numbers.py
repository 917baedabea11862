"""Follows the integers that count through the batch, as `arange(batch) * length + places` does."""

from __future__ import annotations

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
            self._note(node.outputs[1], self._per_row(algebra.product(node.inputs[0].fact.shape or ())))
        if node.is_op("Range") and self._batch in algebra.symbols_in((node.outputs[0].fact.shape or (1,))[0]):
            count, delta = (node.outputs[0].fact.shape or (1,))[0], _number(node.inputs[2])
            return self._note(node.outputs[0], None if delta is None else self._per_row(algebra.mul(count, delta)))
        if not any(map(self.steps, node.inputs)):
            return True
        return node.is_op("Shape", "Size") or self._note(node.outputs[0], self._of_result(node))

    def _per_row(self, total: Dim) -> Steps | None:
        step = quotient(total, self._batch)
        return None if step is None else (step,)

    def _note(self, value: Value, steps: Steps | None) -> bool:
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
            return ((algebra.add if node.op == "Add" else algebra.sub)(first[0], others[0][0]),)
        counted, factor = node.inputs if self.steps(node.inputs[0]) else node.inputs[::-1]
        number = _number(factor) if node.is_op("Mul") else None
        return None if number is None else (algebra.mul(self.steps(counted)[0], number),)


def _number(value: Value) -> Dim | None:
    """The one whole number or size that it holds."""
    items = value.fact.value
    return items.item() if items is not None and items.size == 1 and value.fact.dtype in dtypes.INTEGERS else None

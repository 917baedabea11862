"""Patterns over a node and its producers."""

from __future__ import annotations

from ..graph import schemas
from ..graph.view import Node, Value


class Pattern:
    """`Pattern("Sqrt", Pattern("Add", "x", "y"))`. A text names a value, and the same text means the same value.

    `operators` lists alternatives with spaces. Inputs beyond those given may be anything.
    """

    def __init__(self, operators: str, *inputs: Pattern | str) -> None:
        self.operators, self.inputs = tuple(operators.split()), inputs
        for op in self.operators:
            if not any(schemas.history(op, domain) for domain in schemas.STANDARD_DOMAINS):
                raise ValueError(f"there is no operator {op!r}")

    def match(self, subject: Node | Value | None) -> dict[str, Value] | None:
        """The named values, if the node, or the producer of the value, looks like this."""
        found: dict[str, Value] = {}
        return found if self._bind(subject.producer if isinstance(subject, Value) else subject, found) else None

    def _bind(self, node: Node | None, found: dict[str, Value]) -> bool:
        if node is None or not node.is_op(*self.operators) or len(node.inputs) < len(self.inputs):
            return False
        return all(
            found.setdefault(part, value) is value if isinstance(part, str) else part._bind(value.producer, found)
            for part, value in zip(self.inputs, node.inputs)
        )

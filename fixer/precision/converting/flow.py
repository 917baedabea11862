"""How float32 values flow through a model and its subgraphs, and which of them may have a half type."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...graph import dtypes
from ...graph.edit import SMALL_WEIGHT
from ...graph.facts import FED
from ...graph.view import Model, Node, Value
from ...inference import arithmetic
from ...inference.operators import Trait, has_trait
from ...retyping import places

Passes = Callable[[Node], bool]
"""Whether a walk goes on past the node."""


class Flow:
    def __init__(self, model: Model, half: int, vendor_operands: Callable[[Node], list[int]]) -> None:
        self.model, self.half = model, half
        self.nodes = [node for node in model.main.nested_nodes() if not node.is_op("Constant")]
        self.values = list(dict.fromkeys(v for scope in model.main.nested() for v in floats(*scope.definitions())))
        self.operands = {
            node: places.operands(node, dtypes.FLOAT, half) if node.schema else vendor_operands(node)
            for node in self.nodes
        }
        """The inputs that change their type with the node."""
        self.results = {node: places.results(node, dtypes.FLOAT, half, self.operands[node]) for node in self.nodes}
        self._passed_to: dict[Value, list[Value]] = {}
        self._passed_from: dict[Value, list[Value]] = {}
        for source, sink in (pair for node in self.nodes if node.bodies for pair in _handovers(node)):
            self._passed_to.setdefault(source, []).append(sink)
            self._passed_from.setdefault(sink, []).append(source)

    def can_convert(self, node: Node) -> bool:
        return bool(self.operands[node] or self.results[node])

    def converted_values(self, node: Node) -> list[Value]:
        """Those that it would read and give in the half type, also in its bodies."""
        own = [*(node.inputs[i] for i in self.operands[node]), *(node.outputs[i] for i in self.results[node])]
        ports = (port for body in node.bodies for side in places.passed_ports(node, body) for port in side)
        return list(dict.fromkeys([*own, *floats(*(port.value for port in ports))]))

    def holders(self, value: Value) -> list[Node]:
        """The nodes whose type decides whether this value is rounded: its producer and its readers."""
        nodes = [*value.inputs, *(node for node in value.readers if not reads_only_the_shape(node))]
        if value in self._passed_to or value in self._passed_from:
            partners = (value, *self._passed_to.get(value, ()), *self._passed_from.get(value, ()))
            nodes += [each.scope.owner for each in partners if each.scope.owner and (each.is_input or each.exports)]
        return [node for node in dict.fromkeys(nodes) if node in self.operands]

    def downstream(self, start: Value, passes: Passes, seen: set[Value] | None = None) -> Iterator[Node]:
        """The nodes that it reaches, with those at which it ends. `seen` spares later walks the same way."""
        seen, pending = set() if seen is None else seen, [start]
        for value in (value for value in pending if value not in seen):
            seen.add(value)
            pending += self._passed_to.get(value, ())
            for node in (node for node in self.holders(value) if node.bodies or value in node.inputs):
                yield node
                if not node.bodies and passes(node):
                    pending += floats(*node.outputs)

    def upstream(self, start: Value, passes: Passes, seen: set[Value] | None = None) -> Iterator[Node]:
        seen, pending = set() if seen is None else seen, [start]
        for value in (value for value in pending if value not in seen):
            seen.add(value)
            pending += self._passed_from.get(value, ())
            node = value.producer or (value.scope.owner if value.is_input else None)
            if node is not None and node in self.operands:
                yield node
                if not node.bodies and passes(node):
                    pending += floats(*node.inputs)


def floats(*values: Value) -> list[Value]:
    return [value for value in values if places.is_of(value, dtypes.FLOAT)]


def reads_only_the_shape(node: Node) -> bool:
    return node.is_op("Shape", "Size")


def is_weight(value: Value) -> bool:
    return not value.fact.marks & FED and (value.fact.size or 0) > SMALL_WEIGHT


def is_quantized(node: Node) -> bool:
    return has_trait(node.op, Trait.QUANTIZES | Trait.READS_QUANTIZED)


def is_product(node: Node) -> bool:
    """But for an outer product, which adds nothing up. That is how positions become angles."""
    return arithmetic.has_multiply_adds(node) and not (node.is_op("MatMul", "Einsum") and _is_outer_product(node))


def _is_outer_product(node: Node) -> bool:
    if node.op == "MatMul":
        return (node.inputs[0].fact.shape or (0,))[-1] == 1
    terms, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    return bool(arrow) and set(terms) - {","} <= set(result)


def _handovers(node: Node) -> Iterator[tuple[Value, Value]]:
    """Pairs of values that are the same to a walk: into a body, out of it, and into its next turn."""
    given = node.inputs[{"If": 1, "Loop": 2}.get(node.op, 0) :]
    for body in node.bodies:
        inputs, results = ([port.value for port in side] for side in places.passed_ports(node, body))
        states = len(inputs) - node.attr("num_scan_inputs", 0) if node.is_op("Loop", "Scan") else 0
        pairs = (*zip(given, inputs), *zip(results, node.outputs), *zip(results, inputs[:states]))
        yield from (pair for pair in pairs if len(floats(*pair)) == 2)

"""Finds what a model needs of its inputs and sizes, where integers are computed in fewer bits than their type has."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import Range
from ..graph.view import Model, Node, Scope, Value
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.deferred import operations
from . import extremes, ranges

Source = Value | Expr
"""What nothing bounds: a value, a dynamic size, or a product of sizes that counts a tensor's elements."""
BitsOf = Callable[[Node], int | None]
"""The bits, without the sign, in which a node computes its integers. None where it keeps their type."""
# No tensor is taken to have more elements, so a size that may be this large gets no condition.
_BITS_OF_ANY_SIZE, _BITS_OF_ANY_VALUE = 30, 64
_SOURCES_RAISED_APART = 12
BITS_OF_FLOAT = 24


def name_of(source: Source) -> str:
    return source.name if isinstance(source, Value) else algebra.text(source)


@dataclass(frozen=True)
class IntegerBounds:
    """Empty where the ranges prove it exact."""

    bits: Mapping[Source, int] = field(default_factory=dict)
    """It is exact while each is below 2 to its power."""
    node: Node | None = None
    """The first that breaks whatever the sources hold."""


def needs(model: Model, bits_of: BitsOf, stated: Mapping[str, Range]) -> IntegerBounds:
    """`stated` is what some inputs are known to hold."""
    walk = Walk(model, lambda _: Range(0, 0))

    def overflows(bits: Mapping[Source, int]) -> list[tuple[Node, Value]]:
        def assumed(source: Source) -> Range:
            top = (1 << bits.get(source, _all_bits(source))) - 1
            own = stated.get(source.name) if isinstance(source, Value) and source.is_input else None
            return Range(-top, top) if own is None else ranges.clipped(own, Range(-top, top))

        walk.assume(assumed)
        return list(_overflows(walk, bits_of))

    sources = list(dict.fromkeys(source for _, value in overflows({}) for source in walk.sources_of(value)))
    hopeless = overflows(dict.fromkeys(sources, 1))

    def most_bits(bits: Mapping[Source, int], raised: list[Source]) -> int:
        lowest = min(bits[source] for source in raised)
        tried = range(lowest + 1, max(map(_all_bits, raised)) + 1)

        def fails(count: int) -> bool:
            return len(overflows({**bits, **dict.fromkeys(raised, count)})) > len(hopeless)

        return lowest + bisect.bisect_left(tried, True, key=fails)

    bits = dict.fromkeys(sources, 1)
    if sources:
        bits = dict.fromkeys(sources, most_bits(bits, sources))
    for source in sources[:_SOURCES_RAISED_APART] if len(sources) > 1 else ():
        bits[source] = most_bits(bits, [source])
    bounded = {source: count for source, count in bits.items() if count < _all_bits(source)}
    return IntegerBounds(bounded, hopeless[0][0] if hopeless else None)


def _all_bits(source: Source) -> int:
    return _BITS_OF_ANY_VALUE if isinstance(source, Value) else _BITS_OF_ANY_SIZE


def _overflows(walk: Walk, bits_of: BitsOf) -> Iterator[tuple[Node, Value]]:
    for node in walk.nodes:
        if (bits := bits_of(node)) is not None:
            # A number at the type's end would tie with a constant that stands for a wider type's.
            limits = Range(-(1 << bits), (1 << bits) - 1 - (node.is_narrowed and _compares_with_an_end(node)))
            for value in walk.computed_with(node):
                is_narrower = node.is_narrowed or not ranges.holds(limits, ranges.of_type(value.fact.dtype))
                if is_narrower and not ranges.holds(limits, walk.peak(node, value)):
                    yield node, value


def _compares_with_an_end(node: Node) -> bool:
    operands = filter(_is_whole, node.inputs) if node.is_op("Equal", *extremes.ORDERINGS) else ()
    arrays = (array for value in operands for array in extremes.constants_behind(value, "Min", "Max"))
    return any(array.dtype.kind in "iu" and extremes.is_at_an_end(array).any() for array in arrays)


def narrowed_bits(node: Node) -> int | None:
    """Those that we left to its integers: in int32, or in the float32 that they are cast to."""
    if not node.is_narrowed:
        return None
    return BITS_OF_FLOAT if node.is_op("Cast", "CastLike") and node.outputs[0].fact.dtype == dtypes.FLOAT else 31


class Walk:
    """The ranges of all integers, if none wraps around and each source holds what is assumed of it."""

    def __init__(self, model: Model, assumed: Callable[[Source], Range]) -> None:
        self.nodes = [node for root in model.roots for node in _bodies_first(root)]
        self._on_integers = [node for node in self.nodes if any(map(_is_whole, node.outputs))]
        self._sizes = {value for root in model.roots for value in serving_as_sizes(root)}
        shapes = {value.fact.shape or () for scope in model.scopes() for value in scope.definitions()}
        self._counts = {_factors(shape) for shape in shapes}
        self.assume(assumed)

    def assume(self, assumed: Callable[[Source], Range]) -> None:
        self._assumed = assumed
        self._ranges: dict[Value, Range] = {}
        self._rests_on: dict[Value, dict[Source, None]] = {}
        self._read: dict[Source, None] = {}
        """The sources of the value that is being inferred."""
        for node in self._on_integers:
            for value in filter(_is_whole, node.outputs):
                self.range(value)

    def sources_of(self, value: Value) -> list[Source]:
        return list(self._rests_on.get(value, ()))

    def range(self, value: Value) -> Range:
        if value not in self._ranges:
            outer, self._read = self._read, {}
            self._ranges[value] = self._inferred(value) if _is_whole(value) else ranges.of_type(value.fact.dtype)
            self._rests_on[value], self._read = self._read, outer
        self._read |= self._rests_on[value]
        return self._ranges[value]

    def peak(self, node: Node, value: Value) -> Range:
        """With what the node holds on its way to this value."""
        own = self.range(value)
        self._read = self._rests_on[value]
        inner = ranges.on_the_way(node, self.range, self._largest) if value in node.outputs else None
        self._read = {}
        return own if inner is None else ranges.hull([own, inner])

    def computed_with(self, node: Node) -> list[Value]:
        """The integers that must fit. A tensor's sizes do, and a constant bound may be held at the end of a type."""
        if node.is_op("Shape", "Size", "Constant"):
            return []
        operands = (
            v for i, v in enumerate(node.inputs) if not (extremes.is_a_bound(node, i) and v.constant is not None)
        )
        results = (port.value for body in node.bodies for port in body.outputs)
        return [v for v in (*operands, *node.outputs, *results) if _is_whole(v) and not self._is_a_size(v, node)]

    def _is_a_size(self, value: Value, node: Node) -> bool:
        return value in self._sizes and (value.fact.value is not None or value in node.outputs)

    def _inferred(self, value: Value) -> Range:
        node, items = value.producer, value.fact.value
        if (array := extremes.numbers_of(value)) is not None:
            # Each type's end stands in for another's.
            kept = array[~extremes.is_at_an_end(array)] if _stands_for_an_end(value, array) else array
            return Range(int(kept.min()), int(kept.max())) if kept.size else Range(0, 0)
        if items is not None and items.dtype == object and items.size and all(each is not None for each in items.flat):
            return ranges.hull([self._of_a_size(item) for item in items.flat])
        if node is not None and not node.bodies:
            found = ranges.of_result(node, node.outputs.index(value), self.range, self._largest)
            if found is not None:
                return found
        self._read.clear()
        if (by_turns := self._by_its_turns(value)) is not None:
            return by_turns
        passed = [self.range(each) for each in _passed_on(value)]
        return ranges.hull(
            passed if (node is not None or _is_scanned(value)) and passed else [*passed, self._of_a_source(value)]
        )

    def _by_its_turns(self, value: Value) -> Range | None:
        """Of the counter of a Loop with a limit, and of a state to which each turn adds what no state decides."""
        body, loop = value.scope, value.scope.owner
        if not value.is_input or loop is None or not loop.is_op("Loop", "Scan"):
            return None
        given = [port.value for port in body.inputs]
        if loop.op == "Loop" and value is given[0]:
            limit = loop.input(0)
            is_endless = limit is None or (
                limit.constant is not None and limit.constant.max() >= 1 << _BITS_OF_ANY_SIZE
            )
            return None if limit is None or is_endless else Range(0, max(self.range(limit).high, 0))
        states = given[2:] if loop.op == "Loop" else given[: -loop.attr("num_scan_inputs")]
        if value not in states:
            return None
        place = states.index(value)
        steps = _steps_of(value, body.outputs[place + (loop.op == "Loop")].value, states)
        if steps is None:
            return None
        turns = self.range(given[0]).magnitude if loop.op == "Loop" else self._largest(_scanned_length(loop))
        low, high = self.range(_start_of(loop, place)[0])
        for sign, step in steps:
            ends = [0, *(sign * end for end in self.range(step))]
            low, high = low + (min(ends) and min(ends) * turns), high + (max(ends) and max(ends) * turns)
        return Range(low, high)

    def _of_a_source(self, value: Value) -> Range:
        if value.is_input and value.fact.range is not None:
            return value.fact.range
        is_narrowed = value.producer is not None and value.producer.is_narrowed
        self._read[value] = None
        return ranges.clipped(self._assumed(value), ranges.of_type(dtypes.INT64 if is_narrowed else value.fact.dtype))

    def _of_a_size(self, dim: Dim) -> Range:
        most = self._largest(dim)
        return Range(dim, dim) if isinstance(dim, int) else Range(max(algebra.lower_bound(dim, 0), -most), most)

    def _largest(self, dim: Dim | None) -> float:
        """Of the magnitude."""
        if dim is None:
            return 1 << _BITS_OF_ANY_SIZE
        if isinstance(dim, int):
            return abs(dim)
        return sum(abs(factor) * self._largest_product(term) for factor, term in algebra.terms(dim))

    def _largest_product(self, term: Expr) -> float:
        atoms = _factors([term])
        if len(atoms) > 1 and any(not Counter(atoms) - Counter(count) for count in self._counts):
            self._read[term] = None
            return self._assumed(term).high
        return math.prod(map(self._largest_atom, atoms))

    def _largest_atom(self, atom: Expr) -> float:
        if atom.is_Symbol:
            self._read[atom] = None
            return self._assumed(atom).high
        parts = [algebra.plain(part) for part in atom.args]
        if isinstance(atom, operations.Min) and all(algebra.at_least(part, 0, smallest=0) for part in parts):
            return min(map(self._largest, parts))
        if isinstance(atom, operations.FloorDiv):
            return -(-self._largest(parts[0]) // (parts[1] if isinstance(parts[1], int) else 1))
        return max(1, *map(self._largest, parts))


def _is_whole(value: Value) -> bool:
    return value.fact.kind == "tensor" and value.fact.dtype in dtypes.INTEGERS


def _bodies_first(scope: Scope) -> Iterator[Node]:
    for node in scope:
        for body in node.bodies if node.attrs else ():
            yield from _bodies_first(body)
        yield node


def _factors(dims: tuple[Dim, ...] | list[Dim]) -> tuple[Expr, ...]:
    """The atoms of the sizes, each as often as their product has it."""
    found: Counter[Expr] = Counter()
    for dim in (dim for dim in dims if not isinstance(dim, int)):
        own: Counter[Expr] = Counter()
        for _, term in algebra.terms(dim):
            own |= Counter(algebra.atoms_of(term))
        found += own
    return tuple(found.elements())


def _stands_for_an_end(value: Value, array: Array) -> bool:
    return array.itemsize >= 4 and bool(extremes.is_at_an_end(array).any()) and extremes.is_only_compared(value)


def _passed_on(value: Value) -> list[Value]:
    """What a result of a node with bodies, or an input of a body, may hold."""
    node, owner = value.producer, value.scope.owner
    if node is not None and node.is_op("If", "Loop", "Scan"):
        place = node.outputs.index(value) - len(node.outputs)
        return [body.outputs[place].value for body in node.bodies] + _start_of(node, node.outputs.index(value))
    if value.is_input and owner is not None and owner.is_op("Loop", "Scan"):
        place = next(index for index, port in enumerate(value.scope.inputs) if port.value is value)
        return [each for each in owner.inputs[place : place + 1] if _is_whole(each) and (place or owner.op == "Scan")]
    return []


def _steps_of(before: Value, after: Value, states: list[Value]) -> list[tuple[int, Value]] | None:
    """What a turn adds to the state, each with its sign. None if it does anything else to it."""
    steps = []
    while after is not before:
        node = after.producer
        if node is None or not node.is_op("Identity", "Add", "Sub"):
            return None
        carriers = [index for index, value in enumerate(node.inputs) if _follows_from(value, states)]
        if len(carriers) != 1 or (node.op == "Sub" and carriers != [0]):
            return None
        after = node.inputs[carriers[0]]
        steps += [(-1 if node.op == "Sub" else 1, value) for value in node.inputs if value is not after]
    return steps


def _follows_from(result: Value, states: list[Value]) -> bool:
    makers = [result]
    for value in makers:
        if value.producer is not None and value.scope is states[0].scope:
            makers += [each for each in (*value.producer.inputs, *value.producer.captured) if each not in makers]
    return not set(states).isdisjoint(makers)


def _is_scanned(value: Value) -> bool:
    """Whether it is the item that a Scan hands to a turn, and no state."""
    body, scan = value.scope, value.scope.owner
    items = body.inputs[-scan.attr("num_scan_inputs") :] if scan is not None and scan.is_op("Scan") else []
    return any(port.value is value for port in items)


def _scanned_length(scan: Node) -> Dim | None:
    shape = scan.inputs[-1].fact.shape
    return shape[(scan.attr("scan_input_axes") or [0])[-1]] if shape else None


def _start_of(node: Node, place: int) -> list[Value]:
    states = node.inputs[2:] if node.op == "Loop" else node.inputs[: -node.attr("num_scan_inputs", len(node.inputs))]
    return list(states[place : place + 1])


def serving_as_sizes(root: Scope) -> set[Value]:
    """The values that only serve as shapes, bounds and axes, for which the spec wants int64."""
    found: set[Value] = set()

    def takes_as_size(reader: Node, value: Value) -> bool:
        if reader.schema is None or reader.is_op("Shape", "Size", "GatherND", "ScatterND", "Loop", "Trilu"):
            return False
        indices = [index for index, each in enumerate(reader.inputs) if each is value]
        is_bound = all(reader.schema.input(i).dtypes == {dtypes.INT64} or (reader.op == "Slice" and i) for i in indices)
        return is_bound or found.issuperset(reader.outputs)

    for scope in reversed(list(root.nested())):
        for node in reversed(list(scope)):
            found.update(
                v
                for v in node.outputs
                if not v.exports and v.fact.dtype == dtypes.INT64 and all(takes_as_size(r, v) for r in v.readers)
            )
    return found

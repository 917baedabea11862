"""Writes sizes with the few operators that a runtime can follow symbolically."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from fixer.plugin import FED, Builder, Dim, Model, Node, Size, SizeNodes, Value, algebra, counting, dtypes

FAR = 10**9
"""Exporters write "to the end" as this or any larger number."""
_LISTED_INDICES = 1 << 16
_RUNNING_SUMS_FROM = 11
_EXTREMES_OF_INTEGERS_FROM = 12


def size_makers(values: Iterable[Value]) -> Iterator[Node]:
    """The nodes that compute these values in each run, back to the Shape nodes that they start from."""
    pending, seen = list(values), set[Node]()
    while pending:
        value = pending.pop()
        node = value.producer
        if node is not None and node not in seen and value.fact.marks & FED:
            seen.add(node)
            yield node
            if not node.is_op("Shape", "Size"):
                pending += [operand for operand in node.inputs if operand.fact.size is not None]


class SizeWriter:
    """Reads each size off the first of `sources` that has it, and computes the others from those."""

    def __init__(self, sources: Iterable[Value]) -> None:
        self._axes: dict[Dim, tuple[Value, int]] = {}
        self._solved: dict[Dim, tuple[Dim, int, int]] = {}
        """For a term, a size that is a multiple of it plus a number, with that factor and that number."""
        self._written: dict[Dim, Value] = {}
        self._shapes: dict[Value, Value] = {}
        for value in sources:
            for axis, dim in enumerate(value.fact.shape or ()):
                self.learn(dim, value, axis)

    @classmethod
    def around(cls, node: Node) -> SizeWriter:
        """The nearest tensors come first, so that the runtime's own expression for a size is used."""
        small = [value for value in node.inputs if value.fact.value is not None]
        measured = [maker.inputs[0] for maker in size_makers(small) if maker.is_op("Shape")]
        return cls([*node.inputs, *measured, *(port.value for port in node.scope.root.inputs)])

    def learn(self, dim: Dim, value: Value, axis: int) -> None:
        self._axes.setdefault(dim, (value, axis))
        symbolic = (
            [(factor, term) for factor, term in algebra.terms(dim) if term != 1] if not isinstance(dim, int) else []
        )
        if len(symbolic) == 1:
            factor, term = symbolic[0]
            self._solved.setdefault(term, (dim, factor, algebra.sub(dim, factor * term)))

    def inner(self) -> SizeWriter:
        """For a subgraph, which sees what was written so far, and whose own nodes nothing else sees."""
        writer = SizeWriter(())
        vars(writer).update({name: dict(table) for name, table in vars(self).items()})
        return writer

    def has(self, dim: Dim | None) -> bool:
        if dim is None or isinstance(dim, int) or dim in self._axes or dim in self._solved:
            return dim is not None
        parts = [algebra.plain(part) for part in dim.args]
        if isinstance(dim, algebra.FloorDiv):
            is_known = algebra.at_least(parts[1], 1) and algebra.at_least(parts[0], 0, smallest=0)
            is_known |= isinstance(parts[1], int) and algebra.at_least(parts[0], 0)
        else:
            is_known = dim.is_Add or dim.is_Mul or dim.is_Pow or isinstance(dim, algebra.Min | algebra.Max)
        # Div rounds towards zero, so a quotient must not be negative.
        return bool(is_known) and all(map(self.has, parts))

    def size(self, op: Builder, dim: Dim) -> Size:
        """For a size that `has` allows."""
        if isinstance(dim, int):
            return dim
        if dim not in self._written or self._written[dim].removed:
            self._written[dim] = self._computed(op, dim)
        return self._written[dim]

    def vector(self, op: Builder, dims: Sequence[Dim]) -> Value:
        return op.vector([self.size(op, dim) for dim in dims])

    def scalar(self, op: Builder, dim: Dim) -> Value:
        return op.constant(dim) if isinstance(dim, int) else op.squeeze(self.vector(op, [dim]), [0])

    def product(self, op: Builder, dims: Sequence[Dim]) -> Value:
        """Factor by factor, as a runtime may not see that a multiplied-out sum is the same."""
        return op.vector([op.product(self.vector(op, [dim]) for dim in dims)])

    def _computed(self, op: Builder, dim: algebra.Expr) -> Value:
        if dim in self._axes:
            return SizeNodes(op.node, op.constant, self._shapes).of_axis(*self._axes[dim])
        if dim in self._solved:
            whole, factor, offset = self._solved[dim]
            size = op.Sub(self.size(op, whole), offset) if offset else self.vector(op, [whole])
            return size if factor == 1 else op.Div(size, factor)
        if dim.is_Add and len(factors := algebra.factors(dim)) > 1 and all(map(self.has, factors)):
            return self.product(op, factors)
        if isinstance(dim, algebra.FloorDiv) and (quotient := self._by_its_period(op, dim)) is not None:
            return quotient
        operators = {algebra.FloorDiv: "Div", algebra.Min: "Min", algebra.Max: "Max"}
        parts = [dim.base] * int(dim.exp) if dim.is_Pow else dim.args
        pair = getattr(op, operators.get(type(dim), "Add" if dim.is_Add else "Mul"))
        values = [self.vector(op, [algebra.plain(part)]) for part in parts]
        if isinstance(dim, algebra.Min | algebra.Max) and values[0].scope.root.opsets[""] < _EXTREMES_OF_INTEGERS_FROM:
            comes_first = op.Less if isinstance(dim, algebra.Min) else op.Greater
            return functools.reduce(lambda a, b: op.Where(comes_first(a, b), a, b), values)
        return functools.reduce(pair, values)

    def _by_its_period(self, op: Builder, quotient: algebra.Expr) -> Value | None:
        """For an input that is declared as a multiple. The remainder is written apart, so that the runtime finds it
        to be 0, and the quotient holds at every size."""
        top, divisor = map(algebra.plain, quotient.args)
        for symbol, period in _assumed_periods(op.model).items():
            factor = next((factor for factor, term in algebra.terms(top) if term == symbol), 0)
            if (
                factor
                and isinstance(divisor, int)
                and factor * period % divisor == 0
                and (top, divisor) != (symbol, period)
            ):
                whole = algebra.mul(algebra.floordiv(symbol, period), factor * period)
                rest = op.Div(self.vector(op, [algebra.sub(top, whole)]), divisor)
                return op.Add(self.vector(op, [algebra.floordiv(whole, divisor)]), rest)
        return None


def _assumed_periods(model: Model) -> dict[Dim, int]:
    """The dimensions that are declared as multiples of a number for a target alone."""
    multiples = (each for each in model.assumed_conditions if each.relation == "%" and isinstance(each.right, int))
    return {each.left: each.right for each in multiples if each.left in model.assumed_sizes}


def restated(op: Builder, value: Value, axes: Sequence[int], sizes: Value) -> Value:
    """The whole value. A runtime that follows sizes takes the end of a Slice for the size of its result."""
    return op.Slice(value, [0] * len(axes), sizes, list(axes))


def spaced(op: Builder, value: Value, axis: int, count: Value, start: int, step: int) -> Value:
    """`count` elements at even distances. The length of a Range stays symbolic only for a step of 1."""
    indices = op.Mul(op.Range(op.constant(0), count, op.constant(1)), step)
    return op.Gather(value, op.Add(indices, start) if start else indices, axis=axis)


def can_reverse(node: Node, size: Dim) -> bool:
    return (isinstance(size, int) and size <= _LISTED_INDICES) or node.opset >= _RUNNING_SUMS_FROM


def reversed_along(op: Builder, value: Value, axis: int) -> Value:
    """Without a negative step, which some runtimes take in neither Slice nor Range."""
    size = op.size(value, axis)
    if isinstance(size, int) and size <= _LISTED_INDICES:
        return op.Gather(value, op.constant(counting(size)[::-1]), axis=axis)
    # Some have no Range of a symbolic length either, so -1, -2, ... are summed up.
    steps = op.Expand(op.constant([-1], dtypes.INT32), op.vector([size]))
    return op.Gather(value, op.CumSum(steps, op.constant(0)), axis=axis)

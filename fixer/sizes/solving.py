"""Solves a model's conditions: which sizes are free, and what the others are in their terms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from . import algebra
from .algebra import Dim, Expr
from .conditions import Condition, decide, strongest
from .deferred import operations

_CASES = 16
_NEIGHBOURS = _USUAL_SIZE = 64
_LARGEST_PERIOD = 1 << 13
# Multiples at which a condition is tested. They pass the lengths of common tables, and have all small remainders.
_MULTIPLES = (*range(1, 18), 31, 64, 101, 1000, 10_007)


@dataclass(frozen=True)
class Solution:
    """It covers the sizes at which the model is meant to run. A broadcast against 1 may let others through."""

    multiples: Mapping[Expr, Dim] = field(default_factory=dict)
    """Dimensions of the inputs in terms of the free sizes: `past + length`, or `32*(height/32)`."""
    conditions: Sequence[Condition] = ()
    """All that the model needs, in the simplest form."""
    unsolved: Sequence[Condition] = ()
    """The same, as its nodes state it."""

    def near(self, wishes: Mapping[Expr, int]) -> dict[Expr, int]:
        """Sizes of the inputs' dimensions, where each free size is what is wished of the dimension that it is from."""
        free = dict(wishes)
        for symbol, size in self.multiples.items():
            free |= {each: wishes.get(symbol, 1) for each in algebra.symbols_in(size) if each not in free}
        return {
            symbol: algebra.evaluate(self.multiples.get(symbol, symbol), free) or wish
            for symbol, wish in wishes.items()
        }

    def at_least(self, wishes: Mapping[Expr, int]) -> dict[Expr, int]:
        """The wished sizes, each raised to its bound and to its next multiple, with the others that follow."""
        sizes = {s: max(wish, lower_bounds(self.conditions).get(s, 0)) for s, wish in wishes.items()}
        for symbol in (symbol for symbol in self.multiples if symbol in sizes):
            period = next((c.right for c in self.conditions if c.relation == "%" and c.left == symbol), 1)
            step = algebra.evaluate(period, sizes) or 1
            sizes[symbol] = -(-sizes[symbol] // step) * step
            sizes[symbol] = algebra.evaluate(self.multiples[symbol], sizes) or sizes[symbol]
        return sizes

    def others_near(self, sizes: Mapping[Expr, int]) -> dict[Expr, list[dict[Expr, int]]]:
        """For each dimension that the model takes at other sizes too: one such below these, and one above."""
        found = {}
        for symbol, size in ((symbol, size) for symbol, size in self.multiples.items() if symbol in sizes):
            own, alike = sizes[symbol], [each for each in sizes if self.multiples.get(each) == size]
            below, above = range(own - 1, 0, -1)[:_NEIGHBOURS], range(own + 1, own + _NEIGHBOURS)
            groups = ([symbol], alike)
            ways = ([{**sizes, **dict.fromkeys(g, n)} for n in way for g in groups] for way in ([*below, 1], above))
            if others := [other for way in ways if (other := next(filter(self._is_left_out, way), None))]:
                found[symbol] = others
        return found

    def _is_left_out(self, sizes: Mapping[Expr, int]) -> bool:
        is_solved = all(condition.met_by(sizes) for condition in self.conditions if condition.certain)
        return not is_solved and all(condition.met_by(sizes) for condition in self.unsolved)

    @property
    def assumed(self) -> set[Expr]:
        """The dimensions whose solved form is only one of several that the model takes."""
        symbols = dict.fromkeys(symbol for condition in self.unsolved for symbol in sorted(condition.symbols, key=str))
        usual = (self.near(dict.fromkeys(symbols, size)) for size in (2, 5))
        found = {symbol for sizes in usual for symbol in self.others_near(self.at_least(sizes))}
        quotients = {each for symbol in found for each in algebra.symbols_in(self.multiples[symbol])} - symbols.keys()
        return found | {symbol for symbol, size in self.multiples.items() if quotients & algebra.symbols_in(size)}

    def simplified(self, dim: Dim) -> Dim:
        """With each minimum, maximum and quotient decided that the conditions decide."""
        numbers = (c for c in self.unsolved if c.relation == "==" and isinstance(c.right, int))
        if quotients := {c.left: c.right for c in numbers if isinstance(c.left, operations.FloorDiv)}:
            dim = algebra.substitute(dim, quotients)
        equal = ((c.left, c.right) for c in self.unsolved if c.relation == "==")
        sides = (pair for left, right in equal for pair in ((left, right), (right, left)))
        if decided := {joined: size for joined, size in sides if size in _broadcast_dimensions(joined)}:
            dim = algebra.substitute(dim, decided)
        extremes = () if isinstance(dim, int) else dim.atoms(operations.Min, operations.Max)
        for extreme in sorted(extremes, key=lambda each: (algebra.complexity(each), str(each))):
            operands, is_max = [algebra.plain(part) for part in extreme.args], isinstance(extreme, operations.Max)
            for one in operands:
                if all(self._is_at_least(*((one, other) if is_max else (other, one))) for other in operands):
                    return self.simplified(algebra.substitute(dim, {extreme: one}))
        return dim

    def _is_at_least(self, larger: Dim, smaller: Dim) -> bool:
        bounds = [condition for condition in self.conditions if condition.certain and condition.relation == ">="]
        from_bounds = {symbol: symbol + bound - 1 for symbol, bound in lower_bounds(bounds).items()}
        gap = algebra.sub(larger, smaller)
        # A roll or a stride cuts a few elements off an axis, which has more at every size that the solution gives.
        if isinstance(smaller, int) and algebra.at_least(algebra.substitute(gap, self.multiples), 0):
            return True
        return algebra.at_least(algebra.substitute(gap, from_bounds), 0) or any(
            algebra.at_least(gap, algebra.sub(bound.left, bound.right)) for bound in bounds
        )


def _broadcast_dimensions(dim: Dim) -> Sequence[Expr]:
    """Those of the inputs that this size is broadcast from."""
    return dim.args if isinstance(dim, operations.Max) and all(map(algebra.is_input_symbol, dim.args)) else ()


def solve(conditions: Sequence[Condition], symbols: Sequence[Expr]) -> Solution:
    """`symbols` are the inputs' dimensions. A later one is written in terms of earlier ones."""
    certain = [condition for condition in conditions if condition.certain]
    if not certain:
        return Solution(conditions=conditions)
    solver = _Solver(certain, symbols)
    while solver.solve_an_equality() or solver.solve_a_quotient():
        pass
    solver.solve_periods()
    multiples = dict(solver.replaced)
    solver.shift_to_lower_bounds()
    uncertain = [condition for condition in conditions if not condition.certain]
    return Solution(multiples, strongest([*solver.solved, *solver.unsolved(), *uncertain]), certain)


class _Solver:
    def __init__(self, conditions: Sequence[Condition], symbols: Sequence[Expr]) -> None:
        self._free = list(symbols)
        self._open = {condition: condition for condition in conditions}
        """Each condition that is not yet met: as it was, and in terms of the free sizes."""
        self.replaced: dict[Expr, Dim] = {}
        self.solved: list[Condition] = []

    def _replace(self, symbol: Expr, size: Dim, stated: Condition) -> None:
        step = {symbol: size}
        self.replaced = {known: algebra.substitute(other, step) for known, other in self.replaced.items()}
        if algebra.in_input_dimensions(symbol) == symbol:
            self.replaced[symbol] = size
        self._free = [
            *(s for s in self._free if s != symbol),
            *sorted(algebra.symbols_in(size) - set(self._free), key=str),
        ]
        self.solved.append(_in_input_dimensions(stated) or stated)
        outcomes = {was: _substituted(now, step) for was, now in self._open.items()}
        self._open = {was: now or self._open[was] for was, now in outcomes.items() if now is not True}

    def solve_an_equality(self) -> bool:
        for condition in self._open.values():
            for symbol, size in self._roots(condition) if self._is_equality(condition) else ():
                gives_up_a_row = self._may_be_one_row(symbol, size) or self._may_be_one_row(size, symbol)
                if _substituted(condition, {symbol: size}) is True and not gives_up_a_row:
                    self._replace(symbol, size, Condition("==", symbol, size))
                    return True
        return False

    def _is_equality(self, condition: Condition) -> bool:
        return condition.relation == "==" or (condition.relation == "~" and not isinstance(condition.right, int))

    def _may_be_one_row(self, symbol: Dim, size: Dim) -> bool:
        """Whether the dimension may be 1, and be broadcast over one that is not."""
        if not (algebra.is_input_symbol(symbol) and algebra.is_input_symbol(size)):
            return False
        own = [each for each in self._open.values() if each.relation != ">=" and {symbol, size} <= each.symbols]
        usual = {each: _USUAL_SIZE for condition in own for each in condition.symbols}
        return all(each.met_by(usual | {symbol: 1}) for each in own if each.met_by(usual))

    def _roots(self, condition: Condition) -> Iterator[tuple[Expr, Dim]]:
        """Each way to write one symbol as a positive size of the others."""
        for difference in itertools.islice(_cases(algebra.sub(condition.left, condition.right)), _CASES):
            terms = {monomial: coefficient for coefficient, monomial in algebra.terms(difference)}
            for symbol in (symbol for symbol in reversed(self._free) if terms.get(symbol) in (1, -1)):
                size = algebra.sub(symbol, algebra.mul(difference, terms[symbol]))
                if not isinstance(size, int) and symbol not in algebra.symbols_in(size) and algebra.at_least(size, 1):
                    yield symbol, size

    def solve_a_quotient(self) -> bool:
        """One dimension is a multiple of another, as with several texts for each image."""
        for condition in self._open.values():
            pairs = itertools.permutations([symbol for symbol in self._free if symbol in condition.symbols], 2)
            for whole, part in pairs if condition.relation in ("==", "%") and len(condition.symbols) == 2 else ():
                size = algebra.mul(part, algebra.derived_symbol(algebra.floordiv(whole, part)))
                if _substituted(condition, {whole: size}) is True and not self._may_be_one_row(whole, part):
                    self._replace(whole, size, Condition("%", whole, part))
                    return True
        return False

    def solve_periods(self) -> None:
        """Find the smallest number for each dimension whose multiples meet the conditions on remainders."""
        periodic = [c for c in self._open.values() if c.relation != ">=" and not c.pin]
        longest = {symbol: _period(symbol, periodic) for symbol in self._free}
        bounds = lower_bounds(list(self._open.values()))
        met = [condition for condition in periodic if _holds_at_multiples(condition, longest, bounds)]
        one_way, other_way = (
            _shortest(dict(order), met, bounds) for order in (longest.items(), reversed(longest.items()))
        )
        # `batch*length % 4 == 0` does not say which of the two is the multiple.
        periods = {symbol: period if other_way[symbol] == period else 1 for symbol, period in one_way.items()}
        settled = {condition for condition in met if _holds_at_multiples(condition, periods, bounds)}
        self._open = {was: now for was, now in self._open.items() if now not in settled}
        for symbol, period in periods.items():
            if period > 1:
                size = algebra.mul(period, algebra.derived_symbol(algebra.floordiv(symbol, period)))
                self._replace(symbol, size, Condition("%", symbol, period))

    def shift_to_lower_bounds(self) -> None:
        for symbol, bound in lower_bounds(list(self._open.values())).items():
            size = algebra.add(algebra.derived_symbol(algebra.sub(symbol, bound - 1)), bound - 1)
            self._replace(symbol, size, Condition(">=", symbol, bound))

    def unsolved(self) -> Iterator[Condition]:
        """Each in the plainer of its two forms."""
        for was, now in self._open.items():
            yield min(was, _in_input_dimensions(now) or was, key=lambda condition: len(str(condition)))


def _substituted(condition: Condition, replaced: Mapping[Expr, Dim]) -> Condition | bool:
    if condition.symbols.isdisjoint(replaced):
        return condition
    return decide(
        condition.relation, *(algebra.substitute(side, replaced) for side in (condition.left, condition.right))
    )


def _in_input_dimensions(condition: Condition) -> Condition | None:
    left, right = map(algebra.in_input_dimensions, (condition.left, condition.right))
    found = condition if (left, right) == (condition.left, condition.right) else decide(condition.relation, left, right)
    return found if isinstance(found, Condition) else None


def _cases(dim: Dim) -> Iterator[Dim]:
    """The size with each minimum, maximum and broadcast replaced by one of its operands."""
    choices = () if isinstance(dim, int) else dim.atoms(operations.Min, operations.Max, operations.Broadcast)
    if not choices:
        yield dim
        return
    outermost = max(choices, key=lambda choice: (algebra.complexity(choice), str(choice)))
    for operand in outermost.args:
        yield from _cases(algebra.substitute(dim, {outermost: algebra.plain(operand)}))


def lower_bounds(conditions: Sequence[Condition]) -> dict[Expr, int]:
    bounds = (c for c in strongest(list(conditions)) if c.relation == ">=" and isinstance(c.right, int))
    return {bound.left: bound.right for bound in bounds if algebra.is_input_symbol(bound.left)}


def _period(symbol: Expr, conditions: Sequence[Condition]) -> int:
    """A number whose multiples every division of the symbol leaves whole."""
    periods = [1]
    for condition in (condition for condition in conditions if symbol in condition.symbols):
        divisor = condition.right if condition.relation == "%" and isinstance(condition.right, int) else 1
        periods += [divisor * divided_by(side, symbol) for side in (condition.left, condition.right)]
    return period if (period := math.lcm(*periods)) <= _LARGEST_PERIOD else 1


def divided_by(dim: Dim, symbol: Expr) -> int:
    """The least common multiple of all that the size divides the symbol by."""
    if isinstance(dim, int) or dim.is_Atom or symbol not in algebra.symbols_in(dim):
        return 1
    inner = math.lcm(*(divided_by(algebra.plain(part), symbol) for part in dim.args))
    return inner * int(dim.args[1]) if isinstance(dim, operations.FloorDiv) and dim.args[1].is_Integer else inner


def _holds_at_multiples(condition: Condition, periods: Mapping[Expr, int], bounds: Mapping[Expr, int]) -> bool:
    symbols = sorted(condition.symbols, key=str)
    # A period that divides the condition's own is tried at each of its remainders.
    span = max(_period(symbol, [condition]) // periods.get(symbol, 1) for symbol in symbols)
    counts = [*_MULTIPLES, *range(1, min(span, 256) + 1)]
    for turn in range(len(counts)):
        sizes = {}
        for index, symbol in enumerate(symbols):
            period = periods.get(symbol, 1)
            sizes[symbol] = period * (
                (bounds.get(symbol, 1) - 1) // period + counts[turn * (2 * index + 1) % len(counts) - index]
            )
        if not (Condition("==", condition.left, condition.right) if condition.relation == "~" else condition).met_by(
            sizes
        ):
            return False
    return True


def _shortest(periods: dict[Expr, int], conditions: Sequence[Condition], bounds: Mapping[Expr, int]) -> dict[Expr, int]:
    for symbol, longest in periods.items():
        own = [condition for condition in conditions if symbol in condition.symbols]
        divisors = (period for period in range(1, longest + 1) if longest % period == 0)
        periods[symbol] = next(
            p
            for p in divisors
            if p == longest or all(_holds_at_multiples(c, periods | {symbol: p}, bounds) for c in own)
        )
    return periods

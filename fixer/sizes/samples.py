"""Chooses sizes for the dynamic dimensions that meet the conditions."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from . import algebra
from .algebra import Expr
from .conditions import Condition

Sizes = dict[Expr, int]

_LARGEST = 1 << 24
_SCAN = 1100
_BUDGET = 60_000


def choose(
    wishes: Mapping[Expr, int], conditions: Sequence[Condition], fixed: Sizes | None = None, budget: int = _BUDGET
) -> Sizes | None:
    """Sizes near the wished ones, or None where none were found."""
    sizes = dict(fixed or {})
    usable = [condition for condition in conditions if all(symbol in wishes for symbol in condition.symbols)]
    for symbols, group in _independent_groups([s for s in wishes if s not in sizes], usable):
        certain = [condition for condition in group if condition.certain]
        # Sizes that broadcast are nearly always meant to be equal.
        attempts = dict.fromkeys(map(tuple, (map(_as_equality, group), map(_as_equality, certain), certain)))
        found = (_Search(symbols, attempt, wishes, sizes, budget).solve() for attempt in attempts)
        if not any(found):
            return None
    return sizes if all(condition.met_by(sizes) for condition in usable if condition.certain) else None


def _as_equality(condition: Condition) -> Condition:
    return Condition("==", condition.left, condition.right) if condition.relation == "~" else condition


def _independent_groups(
    symbols: list[Expr], conditions: list[Condition]
) -> Iterator[tuple[list[Expr], list[Condition]]]:
    groups = {symbol: {symbol} for symbol in symbols}
    for condition in conditions:
        joined = set().union(*(groups[symbol] for symbol in condition.symbols if symbol in groups))
        groups.update(dict.fromkeys(joined, joined))
    for group in {id(group): group for group in groups.values()}.values():
        yield [s for s in symbols if s in group], [c for c in conditions if not c.symbols.isdisjoint(group)]


class _Search:
    """Backtracking, one symbol after another, within a budget of evaluations."""

    def __init__(
        self,
        symbols: list[Expr],
        conditions: Sequence[Condition],
        wishes: Mapping[Expr, int],
        sizes: Sizes,
        budget: int,
    ) -> None:
        self.symbols, self.wishes, self.sizes = symbols, wishes, sizes
        self.budget = budget
        place = {symbol: index for index, symbol in enumerate(symbols)}
        self.decided_at: list[list[Condition]] = [[] for _ in symbols]
        for condition in conditions:
            self.decided_at[max(place.get(symbol, 0) for symbol in condition.symbols)].append(condition)

    def solve(self) -> bool:
        choices = [self._fitting(0)]
        while choices and self.budget > 0:
            if next(choices[-1], None) is None:
                choices.pop()
            elif len(choices) == len(self.symbols):
                return True
            else:
                choices.append(self._fitting(len(choices)))
        return False

    def _fitting(self, index: int) -> Iterator[int]:
        symbol, conditions = self.symbols[index], self.decided_at[index]
        for size in self._candidates(symbol, conditions):
            self.budget -= 1
            self.sizes[symbol] = size
            if all(condition.met_by(self.sizes) for condition in conditions):
                yield size

    def _candidates(self, symbol: Expr, conditions: list[Condition]) -> Iterator[int]:
        wish = self.wishes[symbol]
        yield wish
        edges = {c: self._first_change(symbol, c) for c in conditions if c.relation in ("==", ">=")}
        # Just above a lower bound an output has one element, which proves little.
        floor = max([edge for c, edge in edges.items() if c.relation == ">=" and isinstance(c.right, int)], default=0)
        start = floor + (wish - 1) * (1 + floor // 4) if floor > wish else wish
        roots = [edge for c, edge in edges.items() if c.relation == "==" and edge]
        near = range(start, start + (16 if roots else _SCAN))
        below = range(start - 1, max(start - _SCAN, 0), -1)
        others = itertools.chain(
            roots, near, filter(None, edges.values()), (e - 1 for e in edges.values() if e > 1), below
        )
        yield from (size for size in others if size != wish)

    def _first_change(self, symbol: Expr, condition: Condition) -> int:
        """The smallest size at which the order of the two sides differs from that at size 1, or 0."""

        def gap(size: int) -> int:
            self.budget -= 1
            self.sizes[symbol] = size
            left, right = (algebra.evaluate(side, self.sizes) or 0 for side in (condition.left, condition.right))
            return left - right

        rising = gap(1) < 0
        crossed: Callable[[int], bool] = (lambda size: gap(size) >= 0) if rising else (lambda size: gap(size) <= 0)
        size = bisect.bisect_left(range(1, _LARGEST), True, key=crossed) + 1
        return size if size < _LARGEST else 0


def spread(symbols: Sequence[Expr], smallest: int) -> Sizes:
    """Wishes that differ from one symbol to the next, so that mixed-up axes show."""
    return {symbol: smallest + index % 7 for index, symbol in enumerate(symbols)}

"""Inputs for a region, chosen to find differences."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ...graph import dtypes
from ...graph.facts import Fact, Range
from ...graph.region import Region, symbols_of
from ...inference.operators import Trait, any_has_sums, any_has_trait, has_trait
from ...running.samples import Sample, Values
from ...sizes import algebra, samples
from ...sizes.conditions import Condition
from ...sizes.solving import Solution
from .generator import MILD, Domain, Generator
from .landmarks import Landmarks, landmarks_of, sizes_of
from .roles import roles_of

_MOST_ELEMENTS = 1 << 24
_FEW_ELEMENTS = 1 << 15
_DRAWS = 48
# A model has many regions, and each is tried at many sizes.
_SIZES_TRIED = 1500
_REPEATS = 8
_THOUSANDS, _PAST_16_BITS = 4099, 65599
_PARAMETER_DRAWS, _LONG_DRAWS = 96, 4
_LARGEST_SIZE = 1 << 15


class Cases:
    """`regions` read the same inputs. The first tells which values are worth trying."""

    def __init__(
        self, regions: Sequence[Region], conditions: Sequence[Condition], solution: Solution | None = None
    ) -> None:
        self._solution = solution or Solution()
        self._region, self._conditions = regions[0], conditions
        self._facts = {name: region.fact(name) for region in reversed(regions) for name in region.inputs}
        self._roles = roles_of(regions)
        self._symbols = list(dict.fromkeys(s for fact in self._facts.values() for s in symbols_of(fact)))
        self._generator = Generator(0)
        self._sums = any_has_sums(self._region.operators)
        self._multiplies = not all(has_trait(op, Trait.NO_SUM | Trait.ONLY_ADDS) for op in self._region.operators)
        self._regions, self._landmarks = regions, landmarks_of(self._region)

    def plain(self, kinds: Sequence[Values]) -> list[Sample]:
        """One case of each kind, at two sizes in turn."""
        sizes = [self._sizes(samples.spread(self._symbols, smallest)) for smallest in (2, 5)]
        return [case for place, kind in enumerate(kinds) for case in self._cases(sizes[place % 2], kind, 1)]

    def thorough(self, *, mild: bool = False, landmarks: bool = True) -> list[Sample]:
        """`mild` keeps to values of ordinary size. `landmarks` also tries the region's own constants."""
        own, written = (landmarks_of(region) for region in (self._regions[0], self._regions[-1]))
        self._landmarks = own + written if landmarks else Landmarks()
        usual, odd = (self._sizes(samples.spread(self._symbols, smallest)) for smallest in (2, 5))
        if odd is not None and self._elements(odd) > _FEW_ELEMENTS:
            odd = self._sizes(dict.fromkeys(self._symbols, 2)) or odd
        cases = [*self._cases(usual, Values.ORDINARY, 1)]
        for kind in self._kinds_of_values(mild=mild):
            cases += self._cases(odd, kind, _REPEATS)
        for wishes in self._other_sizes(mild=mild):
            is_long = _THOUSANDS in wishes.values()
            cases += self._cases(self._sizes(wishes), Values.ORDINARY, 1, _FEW_ELEMENTS * (8 if is_long else 1))
        if not mild and any(fact.dtype in dtypes.INTEGERS for fact in self._facts.values()):
            long = self._sizes(samples.spread(self._symbols, 2) | dict.fromkeys(self._symbols[-1:], 301))
            cases += self._cases(long, Values.HIGHEST, 1)
        return [*_distinct(cases), *self._parameter_cases(usual, odd), *self._empty_cases(usual)]

    def _parameter_cases(self, usual: samples.Sizes | None, odd: samples.Sizes | None) -> Iterator[Sample]:
        """For the operands that say what is done with the data, and that only a run tells."""
        varied = (name for name, fact in self._facts.items() if fact.value is None or None in fact.value.flat)
        roles = {name: r for name in varied if (r := self._roles.get(name)) and (r.operand or "index" in r.kind)}
        for turn in range(_PARAMETER_DRAWS if roles else 0):
            yield from self._cases(odd if turn % 2 else usual, Values.PARAMETERS, 1, _FEW_ELEMENTS)
        # A long axis of indices would repeat those that must not.
        few = (role for name, role in roles.items() if role.kind == "index" or self._facts[name].size is not None)
        tables = (role.bounds for role in few if "index" in role.kind)
        for symbol in list(dict.fromkeys(s for bounds in tables for s in bounds if s in self._symbols))[:2]:
            long = self._sizes(dict.fromkeys(self._symbols, 2) | {symbol: _PAST_16_BITS})
            for _ in range(_LONG_DRAWS):
                yield from self._cases(long, Values.PARAMETERS, 1, _PAST_16_BITS * 32)

    def _kinds_of_values(self, *, mild: bool) -> list[Values]:
        kinds, operators = list(MILD), self._region.operators
        has_floats = any(fact.dtype in dtypes.FLOATS for fact in self._facts.values())
        # The spec does not say what a maximum, a sort or a search makes of a NaN.
        passes_nan_on = all(has_trait(op, Trait.ELEMENTWISE | Trait.MOVES_ELEMENTS) for op in operators - {"Constant"})
        if not mild:
            kinds += [Values.LARGE, Values.SMALL, Values.EXTREME]
        if not mild and self._sums and any(fact.dtype == dtypes.INT32 for fact in self._facts.values()):
            kinds += [] if self._multiplies else [Values.OVERFLOWING]
        if not mild and has_floats:
            kinds += [Values.TINY, Values.TAILS]
        if not mild and self._landmarks:
            kinds.append(Values.LANDMARKS)
        if not mild and not self._sums:
            kinds.append(Values.INFINITE)
        if not mild and any_has_trait(operators, Trait.TAKES_MASKS):
            kinds.append(Values.MASKED)
        if any_has_trait(operators, Trait.READS_NAN) or (has_floats and not mild and passes_nan_on):
            kinds.append(Values.MISSING)
        return kinds

    def _other_sizes(self, *, mild: bool) -> Iterator[samples.Sizes]:
        symbols = self._symbols
        if symbols:
            yield from (dict.fromkeys(symbols, 1), samples.spread(symbols, 12))
        for symbol in symbols[-3:]:
            yield from (samples.spread(symbols, 2) | {symbol: size} for size in (1, 301))
            if not mild:
                yield dict.fromkeys(symbols, 1) | {symbol: _THOUSANDS}
        for size in sizes_of(self._regions) if symbols else ():
            yield dict.fromkeys(symbols, size)

    def _empty_cases(self, usual: samples.Sizes | None) -> Iterator[Sample]:
        if usual is None or any_has_trait(self._region.operators, Trait.UNDEFINED_WHEN_EMPTY):
            return
        for symbol in self._symbols[:3]:
            empty = usual | {symbol: 0}
            if all(condition.met_by(empty) for condition in self._conditions if condition.certain):
                yield from self._cases(empty, Values.ORDINARY, 1)

    def _sizes(self, wishes: samples.Sizes) -> samples.Sizes | None:
        return samples.choose(self._solution.at_least(wishes), self._conditions, budget=_SIZES_TRIED)

    def _elements(self, sizes: samples.Sizes) -> int:
        """Of the largest value."""
        computed = (name for node in self._region.nodes if node.op_type != "Constant" for name in node.output if name)
        facts = [*self._facts.values(), *map(self._region.fact, {*self._region.outputs, *computed})]
        return max((math.prod(_shape(fact.element or fact, sizes)) for fact in facts), default=0)

    def _cases(
        self, sizes: samples.Sizes | None, kind: Values, repeats: int, most: int = _MOST_ELEMENTS
    ) -> Iterator[Sample]:
        if sizes is None or not all(fact.type_name for fact in self._facts.values()):
            return
        shapes = {name: _shape(fact.element or fact, sizes) for name, fact in self._facts.items()}
        count = max(map(math.prod, shapes.values()), default=_DRAWS)
        if max(count, self._elements(sizes) // 4) > most or any(
            size < 0 for shape in shapes.values() for size in shape
        ):
            return
        for _ in range(min(repeats, -(-_DRAWS // max(count, 1)))):
            yield Sample({name: self._feed(name, shapes[name], sizes, kind) for name in shapes}, sizes, kind)

    def _feed(self, name: str, shape: tuple[int, ...], sizes: samples.Sizes, kind: Values) -> Any:
        fact = self._facts[name]
        span = fact.range and Range(
            *(math.copysign(_LARGEST_SIZE, end) if math.isinf(end) else end for end in fact.range)
        )
        domain = Domain(self._roles.get(name), span, self._landmarks, self._sums, self._multiplies)
        array = self._generator.feed(fact, shape, kind, domain, sizes)
        if fact.element is None and fact.value is not None and fact.value.shape == shape:
            for place, item in enumerate(fact.value.flat):
                known = item if item is None or isinstance(item, int | float) else _number(item, sizes)
                array.flat[place] = 2 if known is None else known
        return array


def _shape(fact: Fact, sizes: samples.Sizes) -> tuple[int, ...]:
    dims = (2, 3, 4) if fact.shape is None else fact.shape
    return tuple(-1 if (size := algebra.evaluate(dim, sizes)) is None else size for dim in dims)


def _number(item: algebra.Expr, sizes: samples.Sizes) -> float | None:
    scale = algebra.denominator(item)
    whole = algebra.evaluate(algebra.mul(item, scale), sizes)
    return whole if whole is None or scale == 1 else whole / scale


def _distinct(cases: Sequence[Sample]) -> list[Sample]:
    """Several wishes may lead to the same sizes."""
    seen: Counter[Hashable] = Counter()
    kept = []
    for case in cases:
        seen[key := (case.values, *case.sizes.values())] += 1
        if case.values is not Values.ORDINARY or seen[key] <= 2 or not case.sizes:
            kept.append(case)
    return kept

"""Inputs for a region, chosen to find differences."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..graph import dtypes, schemas
from ..graph.dtypes import Array
from ..graph.facts import Fact
from ..graph.region import Region, symbols_of
from ..inference.operators import Trait, any_has_sums, any_has_trait, has_trait
from ..sizes import algebra, samples
from ..sizes.conditions import Condition
from .operand_roles import Role, roles_of

_MOST_ELEMENTS = 1 << 24
_FEW_ELEMENTS = 1 << 18
_DRAWS = 48
_REPEATS = 8


class Values(enum.Enum):
    ORDINARY = "ordinary numbers"
    POSITIVE = "positive numbers"
    TIES = "zeros, halves and ties"
    LARGE = "large numbers"
    SMALL = "small numbers"
    EXTREME = "the extremes of its types"
    INFINITE = "infinities"
    HIGHEST = "the largest integers throughout"
    MISSING = "missing values"


MILD = (Values.ORDINARY, Values.POSITIVE, Values.TIES)


@dataclass(frozen=True)
class Case:
    feeds: dict[str, Any]
    sizes: samples.Sizes
    values: Values

    @property
    def is_empty(self) -> bool:
        return 0 in self.sizes.values() or any(getattr(array, "size", 1) == 0 for array in self.feeds.values())


class Cases:
    """`regions` read the same inputs. The first tells which values are worth trying."""

    def __init__(self, regions: Sequence[Region], conditions: Sequence[Condition]) -> None:
        self._region, self._conditions = regions[0], conditions
        self._facts = {name: region.fact(name) for region in reversed(regions) for name in region.inputs}
        self._roles = roles_of(regions)
        self._symbols = list(dict.fromkeys(s for fact in self._facts.values() for s in symbols_of(fact)))
        self._random = np.random.default_rng(0)
        self._sums = any_has_sums(self._region.operators)
        self._landmarks = _landmarks(self._region)

    def plain(self, kinds: Sequence[Values]) -> list[Case]:
        """One case of each kind, at two sizes in turn."""
        sizes = [self._sizes(samples.spread(self._symbols, smallest)) for smallest in (2, 5)]
        return [case for place, kind in enumerate(kinds) for case in self._cases(sizes[place % 2], kind, 1)]

    def thorough(self, *, mild: bool = False, landmarks: bool = True) -> list[Case]:
        """`mild` keeps to values of ordinary size. `landmarks` also tries the region's own constants."""
        self._landmarks = self._landmarks if landmarks else {}
        usual, odd = (self._sizes(samples.spread(self._symbols, smallest)) for smallest in (2, 5))
        cases = [*self._cases(usual, Values.ORDINARY, 1)]
        for kind in self._kinds_of_values(mild=mild):
            cases += self._cases(odd, kind, _REPEATS)
        for wishes in self._other_sizes():
            cases += self._cases(self._sizes(wishes), Values.ORDINARY, 1, _FEW_ELEMENTS)
        if not mild and any(fact.dtype in dtypes.INTEGERS for fact in self._facts.values()):
            long = self._sizes(samples.spread(self._symbols, 2) | dict.fromkeys(self._symbols[-1:], 301))
            cases += self._cases(long, Values.HIGHEST, 1)
        return cases + list(self._empty_cases(usual))

    def _kinds_of_values(self, *, mild: bool) -> list[Values]:
        kinds = list(MILD)
        if not mild:
            kinds += [Values.LARGE, Values.SMALL, Values.EXTREME]
        if not mild and not self._sums:
            kinds.append(Values.INFINITE)
        if any_has_trait(self._region.operators, Trait.READS_NAN):
            kinds.append(Values.MISSING)
        return kinds

    def _other_sizes(self) -> Iterator[samples.Sizes]:
        symbols = self._symbols
        if symbols:
            yield from (dict.fromkeys(symbols, 1), samples.spread(symbols, 12))
        for symbol in symbols[-3:]:
            yield from (samples.spread(symbols, 2) | {symbol: size} for size in (1, 301))

    def _empty_cases(self, usual: samples.Sizes | None) -> Iterator[Case]:
        if usual is None or any_has_trait(self._region.operators, Trait.UNDEFINED_WHEN_EMPTY):
            return
        for symbol in self._symbols[:3]:
            empty = usual | {symbol: 0}
            if all(condition.met_by(empty) for condition in self._conditions if condition.certain):
                yield from self._cases(empty, Values.ORDINARY, 1)

    def _sizes(self, wishes: samples.Sizes) -> samples.Sizes | None:
        return samples.choose(wishes, self._conditions)

    def _cases(
        self, sizes: samples.Sizes | None, kind: Values, repeats: int, most: int = _MOST_ELEMENTS
    ) -> Iterator[Case]:
        if sizes is None or not all(fact.type_name for fact in self._facts.values()):
            return
        shapes = {name: _shape(fact.element or fact, sizes) for name, fact in self._facts.items()}
        count = max(map(math.prod, shapes.values()), default=_DRAWS)
        if count > most or any(size < 0 for shape in shapes.values() for size in shape):
            return
        for _ in range(min(repeats, -(-_DRAWS // max(count, 1)))):
            yield Case({name: self._feed(name, shapes[name], sizes, kind) for name in shapes}, sizes, kind)

    def _feed(self, name: str, shape: tuple[int, ...], sizes: samples.Sizes, kind: Values) -> Any:
        fact = self._facts[name]
        if fact.element is not None:
            items = [self._array(fact.element.dtype or dtypes.FLOAT, shape, kind, None, sizes) for _ in range(2)]
            return items if fact.kind == "sequence" else items[0]
        array = self._array(fact.dtype, shape, kind, self._roles.get(name), sizes)
        if fact.value is not None and fact.value.shape == shape:
            for place, item in enumerate(fact.value.flat):
                known = item if item is None or isinstance(item, int | float) else _number(item, sizes)
                array.flat[place] = 2 if known is None else known
        return array

    def _array(
        self, dtype: int, shape: tuple[int, ...], kind: Values, role: Role | None, sizes: samples.Sizes
    ) -> Array:
        random = self._random
        if dtype == dtypes.STRING:
            return np.asarray(random.choice([*self._landmarks.get("text", ()), "a", "other"], shape)).astype(object)
        if dtype == dtypes.BOOL:
            return np.asarray(random.random(shape) < (0.9 if kind in (Values.HIGHEST, Values.POSITIVE) else 0.5))
        if role is not None and (drawn := role.draw(random, shape, sizes, negative=kind is Values.TIES)) is not None:
            return dtypes.converted(np.asarray(drawn), dtype)
        # What a number past an integer's range is cast to is not defined.
        kind = (
            Values.POSITIVE if role is not None and role.kind == "cast" and kind not in (*MILD, Values.SMALL) else kind
        )
        array = self._integers(dtype, shape, kind) if dtype in dtypes.INTEGERS else self._floats(dtype, shape, kind)
        if kind is Values.TIES and (marks := self._landmarks.get("number")):
            marked = dtypes.converted(np.asarray(random.choice(marks, shape)), dtype)
            array = np.where(random.random(shape) < 0.4, marked, array)
        if role is not None and role.kind == "divisor" and dtype in dtypes.INTEGERS:
            # Dividing by 0, or the lowest integer by -1, stops the process.
            array = np.where((array == 0) | (array == -1), np.asarray(3, array.dtype), array)
        return np.array(array, dtypes.to_numpy(dtype))

    def _integers(self, dtype: int, shape: tuple[int, ...], kind: Values) -> Array:
        limits = np.iinfo(dtypes.to_numpy(dtype))
        low, high = int(limits.min), int(limits.max)
        if self._sums and limits.bits > 16:
            low, high = max(low, -1000), 1000
        if kind in (Values.EXTREME, Values.HIGHEST):
            edges = [n for n in (low, low + 1, -1, 0, 1, 2**24 + 1, 2**31, 2**53 + 1, high - 1) if low <= n < high]
            chosen = np.array([high, *edges] if kind is Values.EXTREME else [high], limits.dtype)
            return np.asarray(self._random.choice(chosen, shape))
        reach = {Values.LARGE: 100_000, Values.TIES: 2}.get(kind, 9)
        low = 1 if kind is Values.POSITIVE else max(low, -reach)
        return np.asarray(self._random.integers(low, min(high, reach), shape, limits.dtype, endpoint=True))

    def _floats(self, dtype: int, shape: tuple[int, ...], kind: Values) -> Array:
        random, is_half = self._random, dtype not in (dtypes.FLOAT, dtypes.DOUBLE)
        array = np.asarray(random.standard_normal(shape))
        top = (
            float(np.finfo(dtypes.to_numpy(dtype)).max)
            if dtype in (dtypes.FLOAT16, dtypes.FLOAT, dtypes.DOUBLE)
            else 448
        )
        special = {Values.INFINITE: [np.inf, -np.inf], Values.MISSING: [np.nan]}
        special[Values.EXTREME] = [] if self._sums else [top, -top, 1 / top * 8, 1e4, -1e4, 0]
        if kind is Values.POSITIVE:
            array = random.uniform(0.1, 3, shape)
        elif kind is Values.TIES:
            array = random.integers(-5, 6, shape) / 2
        elif kind in (Values.LARGE, Values.SMALL):
            array *= 1e-2 if kind is Values.SMALL else 8 if is_half and self._sums else 200
        elif special.get(kind):
            array = np.where(random.random(shape) < 0.4, random.choice(special[kind], shape), array)
        return dtypes.converted(np.asarray(array), dtype)


def _shape(fact: Fact, sizes: samples.Sizes) -> tuple[int, ...]:
    dims = (2, 3, 4) if fact.shape is None else fact.shape
    return tuple(-1 if (size := algebra.evaluate(dim, sizes)) is None else size for dim in dims)


def _number(item: algebra.Expr, sizes: samples.Sizes) -> float | None:
    scale = algebra.denominator(item)
    whole = algebra.evaluate(algebra.mul(item, scale), sizes)
    return whole if whole is None or scale == 1 else whole / scale


def _landmarks(region: Region) -> dict[str, list[Any]]:
    """The thresholds, bounds and keys that the region compares its inputs with."""
    found: list[Any] = []
    for node in region.nodes:
        if node.domain == schemas.ML or has_trait(node.op_type, Trait.NO_SUM):
            found += [item for attribute in node.attribute for item in _attribute_landmarks(attribute)]
            constants = (region.fact(name).numbers for name in node.input[1:])
            found += [item for known in constants if known is not None and known.size <= 16 for item in known.flat]
    numbers = [item for item in found if not isinstance(item, str) and abs(float(item)) < 1e6]
    return {"number": numbers, "text": [item for item in found if isinstance(item, str)]}


def _attribute_landmarks(attribute: onnx.AttributeProto) -> list[Any]:
    if not attribute.name.startswith(("keys", "cats", "classes", "nodes_values", "nodes_splits", "replaced")):
        return [attribute.f] if attribute.HasField("f") else []
    items: list[Any] = [*attribute.floats[:256], *attribute.ints[:256]]
    items += [text.decode(errors="replace") for text in attribute.strings[:256]]
    if attribute.HasField("t") and len(attribute.t.raw_data) != 24:
        items += onnx.numpy_helper.to_array(attribute.t).ravel()[:256].tolist()
    return items

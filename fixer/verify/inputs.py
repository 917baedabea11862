"""Makes seeded inputs that suit their use."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import limits
from ..engine.mend import Outcome
from ..errors import UsageError
from ..graph import dtypes
from ..graph.facts import Fact
from ..graph.view import Value
from ..options import Options
from ..sizes import algebra, samples
from ..text import unknown_name

_PASSING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Concat", "Expand")
_LOOKUPS = ("Gather", "GatherElements", "ScatterElements", "Scatter")


class NoInput(Exception):
    """No input can be made. The message says why."""


@dataclass(frozen=True)
class Sample:
    feeds: dict[str, Any]
    sizes: samples.Sizes
    given: bool = False

    def __str__(self) -> str:
        sizes = ", ".join(f"{symbol}={size}" for symbol, size in self.sizes.items())
        return ("the given inputs" if self.given else "generated inputs") + (f" ({sizes})" if sizes else "")


def fed_values(outcome: Outcome) -> list[Value]:
    return list(dict.fromkeys(port.value for port in outcome.model.main.inputs if port.value.weight is None))


def fixed_sizes(outcome: Outcome, options: Options) -> samples.Sizes:
    symbols = {str(symbol): symbol for symbol in outcome.symbols.inputs}
    dims = {name: size for name, size in options.usual_dims.items() if name in symbols} | dict(options.dims)
    for name in dims:
        if name not in symbols:
            raise UsageError(
                f"{unknown_name('dimension', name, symbols)} (the inputs have {', '.join(symbols) or 'none'})"
            )
    return {symbols[name]: size for name, size in dims.items()}


def sizes_of(outcome: Outcome, feeds: Mapping[str, Any]) -> samples.Sizes:
    return {
        dim: size
        for value in fed_values(outcome)
        if value.name in feeds
        for dim, size in zip(value.fact.shape or (), np.shape(feeds[value.name]) if value.fact.shape else ())
        if algebra.is_input_symbol(dim)
    }


def size_samples(outcome: Outcome, fixed: samples.Sizes) -> list[samples.Sizes]:
    symbols = list(outcome.symbols.inputs)
    wishes = [samples.spread(symbols, 2), samples.spread(symbols[::-1], 5), dict.fromkeys(symbols, 1)]
    chosen = [samples.choose(wish, outcome.conditions, fixed) for wish in wishes]
    if outcome.same_results_if:
        chosen.append(samples.choose(wishes[0], outcome.conditions + outcome.same_results_if, fixed))
    found = [sizes for index, sizes in enumerate(chosen) if sizes is not None and sizes not in chosen[:index]]
    if not found:
        unmet = f"no sizes were found that meet {', '.join(map(str, outcome.conditions[:5]))}"
        raise UsageError(f"with the given dimensions, {unmet}") if fixed else NoInput(unmet)
    return [{symbol: sizes[symbol] for symbol in symbols} for sizes in found]


def generate(outcome: Outcome, sizes: samples.Sizes, seed: int, plain: int | None = None) -> Sample:
    """`plain` fills every integer input with one number, for models that reject anything else."""
    random = np.random.default_rng(seed)
    feeds = {value.name: _make(value, value.fact, sizes, random, plain) for value in fed_values(outcome)}
    return Sample(feeds, sizes)


def _make(value: Value, fact: Fact, sizes: samples.Sizes, random: np.random.Generator, plain: int | None) -> Any:
    if fact.element is not None and fact.kind != "map":
        item = _make(value, fact.element, sizes, random, plain)
        return [item, item] if fact.kind == "sequence" else item
    if fact.kind != "tensor" or not fact.dtype or fact.shape is None:
        raise NoInput(f"the input {value.name!r} is {fact}, which says too little")
    shape = [2 if (size := algebra.evaluate(dim, sizes)) is None else size for dim in fact.shape]
    if math.prod(max(size, 1) for size in shape) > limits.INPUT_ELEMENTS:
        raise NoInput(f"the input {value.name!r} would be past the limit of {limits.INPUT_ELEMENTS} elements")
    if fact.dtype == dtypes.STRING:
        return np.asarray(random.choice(["a", "b", "c d"], shape)).astype(object)
    array: dtypes.Array
    if fact.dtype in dtypes.INTEGERS or fact.dtype == dtypes.BOOL or "mask" in value.name.lower():
        low, high = _integer_range(value, sizes) if plain is None else (plain, plain + 1)
        array = random.integers(low, high, shape)
        if "mask" in value.name.lower() and array.ndim and array.size:
            # A row without any 1 divides by zero in most models.
            array[..., 0] = 1
    elif plain is not None or (math.prod(fact.static_shape or [9]) <= 4 >= math.prod(shape) and len(shape) < 2):
        # A few loose numbers are mostly a speed, a scale or a threshold.
        array = random.uniform(0.7, 1.3, shape)
    else:
        array = random.standard_normal(shape, np.float32)
    return dtypes.converted(np.asarray(array), fact.dtype)


def _integer_range(value: Value, sizes: samples.Sizes) -> tuple[int, int]:
    if value.fact.dtype == dtypes.BOOL or "mask" in value.name.lower():
        return 0, 2
    if bounds := list(_index_bounds(value, sizes)):
        return 0, max(1, min(*bounds, int(np.iinfo(dtypes.to_numpy(value.fact.dtype)).max)))
    if "len" in value.name.lower() and sizes:
        return max(1, min(sizes.values())), max(1, min(sizes.values())) + 1
    return (1, 3) if (value.fact.size or 9) <= 4 else (0, 8)


def _index_bounds(start: Value, sizes: samples.Sizes) -> Iterator[int]:
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for node in value.readers:
            if node.is_op(*_LOOKUPS) and node.input(1) is value and (shape := node.inputs[0].fact.shape):
                yield algebra.evaluate(shape[node.attr("axis")], sizes) or 1
            elif node.op in ("GatherND", "ScatterND", "EmbedLayerNormalization"):
                yield 1
            elif node.is_op(*_PASSING) and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])

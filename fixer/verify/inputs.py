"""Makes seeded inputs for the whole model that suit their use and fit together."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .. import limits
from ..graph import dtypes
from ..graph.facts import Fact
from ..graph.view import Node, Value
from ..inference.operators import Trait, has_trait
from ..rewriter.mend import Outcome
from ..sizes import algebra, samples

IMAGE_RANK = 4
_CONTRAST = 0.125
_ROW_SCALES = (1, 12, 0.1)
_LOOKUPS = ("Gather", "GatherElements", "ScatterElements", "Scatter")
Fill = Literal["usual", "ones", "zeros", "large", "ties", "missing", "pixels"]


class NoInput(Exception):
    """No input can be made. The message says why."""


@dataclass(frozen=True, eq=False)
class Sample:
    feeds: dict[str, Any]
    sizes: samples.Sizes
    given: bool = False
    expected: Mapping[str, Any] | None = None
    is_edge: bool = False
    """Of an unusual size: a target that stops on it is noted, and one that is wrong on it fails."""
    is_stress: bool = False
    """Of unusual values: it shows what a target miscomputes, and fails nothing."""

    @property
    def is_empty(self) -> bool:
        return self.is_edge and 0 in self.sizes.values()

    @property
    def input_bytes(self) -> int:
        return sum(getattr(array, "nbytes", 0) for array in self.feeds.values())

    @property
    def is_usual(self) -> bool:
        return not self.is_edge and not self.is_stress

    @property
    def must_run(self) -> bool:
        """Whether it counts among the runs of the result."""
        return not self.is_stress and not self.is_empty

    def __str__(self) -> str:
        sizes = ", ".join(f"{symbol}={size}" for symbol, size in list(self.sizes.items())[:8])
        return ("the given inputs" if self.given else "generated inputs") + (f" ({sizes})" if sizes else "")


def fed_values(outcome: Outcome) -> list[Value]:
    return list(dict.fromkeys(port.value for port in outcome.model.main.inputs if port.value.weight is None))


def sizes_of(outcome: Outcome, feeds: Mapping[str, Any]) -> samples.Sizes:
    return {
        dim: size
        for value in fed_values(outcome)
        if value.name in feeds
        for dim, size in zip(value.fact.shape or (), np.shape(feeds[value.name]) if value.fact.shape else ())
        if algebra.is_input_symbol(dim)
    }


def generate(outcome: Outcome, sizes: samples.Sizes, seed: int, fill: Fill = "usual", **kinds: bool) -> Sample:
    """`ones` and `zeros` fill every integer input with that number, for models that reject anything else."""
    maker = _Maker(sizes, seed, fill)
    return Sample({value.name: maker.make(value, value.fact) for value in fed_values(outcome)}, sizes, **kinds)  # type: ignore[arg-type]


def unlike_rows(value: Value, array: Any, axis: int) -> Any:
    """A generated input whose rows along the axis have other scales, lengths, or masks of other lengths."""
    if not isinstance(array, np.ndarray) or not array.size:
        return array
    rows: Any = np.indices(array.shape, sparse=True)[axis]
    if is_mask(value) and axis < array.ndim - 1:
        lengths = np.maximum(array.shape[-1] * (1 - rows % 3 / 3), 1)
        return np.broadcast_to(np.arange(array.shape[-1]) < lengths, array.shape).astype(array.dtype)
    if array.dtype.kind == "i" and "len" in value.name.lower():
        return np.maximum(array - rows % 3, 1).astype(array.dtype)
    return (array * np.take(_ROW_SCALES, rows % 3)).astype(array.dtype) if array.dtype.kind == "f" else array


class _Maker:
    def __init__(self, sizes: samples.Sizes, seed: int, fill: Fill) -> None:
        self._sizes, self._seed, self._fill = sizes, seed, fill
        self._random = np.random.default_rng(seed)

    def make(self, value: Value, fact: Fact) -> Any:
        if fact.element is not None and fact.kind != "map":
            item = self.make(value, fact.element)
            return [item, item] if fact.kind == "sequence" else item
        if fact.kind != "tensor" or not fact.dtype or fact.shape is None:
            raise NoInput(f"the input {value.name!r} is {fact}, which says too little")
        shape = [2 if (size := algebra.evaluate(dim, self._sizes)) is None else size for dim in fact.shape]
        if math.prod(max(size, 1) for size in shape) > limits.INPUT_ELEMENTS or len(shape) > limits.ARRAY_RANK:
            raise NoInput(f"the input {value.name!r} would be past the limit of {limits.INPUT_ELEMENTS} elements")
        if fact.dtype == dtypes.STRING:
            return np.asarray(self._random.choice([*_known_texts(value), "a", "b", "c d"], shape)).astype(object)
        is_whole = fact.dtype in dtypes.INTEGERS or fact.dtype == dtypes.BOOL or is_mask(value)
        array = self._integers(value, fact.dtype, shape) if is_whole else self._floats(fact, shape)
        return dtypes.converted(np.asarray(array), fact.dtype)

    def _integers(self, value: Value, dtype: int, shape: list[int]) -> Any:
        if self._fill in ("ones", "zeros"):
            return np.full(shape, self._fill == "ones")
        if dtype == dtypes.BOOL and value.fact.size == 1:
            # A switch takes each way in turn.
            return np.full(shape, self._seed % 2)
        array = self._random.integers(*self._integer_range(value, dtype), shape)
        if is_mask(value) and shape and array.size:
            # A row without any 1 divides by zero in most models.
            array[..., 0] = 1
        return array

    def _floats(self, fact: Fact, shape: list[int]) -> Any:
        is_loose = math.prod(fact.static_shape or [9]) <= 4 >= math.prod(shape) and len(shape) < 2
        if self._fill in ("ones", "zeros") or (is_loose and self._fill in ("usual", "pixels")):
            # A few loose numbers are mostly a speed, a scale or a threshold.
            return self._random.uniform(0.7, 1.3, shape)
        if self._fill == "pixels" and len(shape) >= IMAGE_RANK:
            return np.clip(self._random.normal(0.5, _CONTRAST, shape), 0, 1)
        array = np.asarray(self._random.standard_normal(shape, np.float32))
        if self._fill == "missing":
            return np.where(self._random.random(shape) < 0.15, np.nan, array)
        return array * 25 if self._fill == "large" else np.round(array * 2) / 2 if self._fill == "ties" else array

    def _integer_range(self, value: Value, dtype: int) -> tuple[int, int]:
        if dtype == dtypes.BOOL or is_mask(value):
            return 0, 2
        limits = np.iinfo(dtypes.to_numpy(dtype))
        if bounds := [bound for node, read in _readers(value) if (bound := self._index_bound(node, read))]:
            return 0, min(*bounds, int(limits.max))
        if "len" in value.name.lower() and self._sizes:
            return max(1, min(self._sizes.values())), max(1, min(self._sizes.values())) + 1
        if (value.fact.size or 9) <= 4:
            return 1, 3
        return (max(int(limits.min), -100), 100) if self._fill == "large" else (0, 8)

    def _index_bound(self, node: Node, value: Value) -> int | None:
        if node.is_op(*_LOOKUPS) and node.input(1) is value and (shape := node.inputs[0].fact.shape):
            return algebra.evaluate(shape[node.attr("axis")], self._sizes) or 1
        if node.op == "OneHot" and node.inputs[0] is value:
            return max(1, (node.integers("depth") or [1])[0])
        if node.op == "EmbedLayerNormalization":
            table = node.input(2 if node.inputs[0] is value else 4 if node.input(1) is value else 3)
            return table and table.fact.static_shape and table.fact.static_shape[0]  # type: ignore[return-value]
        return 1 if node.op in ("GatherND", "ScatterND") and node.input(1) is value else None


def is_mask(value: Value) -> bool:
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", value.name).lower()))
    if not any(word.endswith(("mask", "masks")) for word in words) or words & {"image", "img", "images"}:
        return False
    return not any(node.is_op("Conv") for node, _ in _readers(value))


def _readers(start: Value) -> Iterator[tuple[Node, Value]]:
    """Each node that reads the value's elements, through nodes that only move them."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for node in value.readers:
            if not has_trait(node.op, Trait.MOVES_ELEMENTS):
                yield node, value
            elif node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])


def _known_texts(value: Value) -> list[str]:
    lists = (node.attr(name, ()) for node, _ in _readers(value) for name in ("cats_strings", "keys_strings"))
    return [text for texts in lists for text in texts[:64] if text.isprintable()]

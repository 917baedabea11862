"""The numbers at which a region's behaviour may change: its constants, and the sizes of its windows and blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ...graph import dtypes, schemas
from ...graph.dtypes import Array
from ...graph.region import Region, nested_nodes
from ...inference.operators import Trait, has_trait

_FEW_ELEMENTS = 16
_LARGEST_NUMBER = 1e15
_LARGEST_SIZE = 1 << 13
_MOST_SIZES = 9
_ABOUT_SIZES = ("strides", "kernel_shape", "pads", "dilations", "blocksize", "block_size", "split", "starts", "ends")


@dataclass(frozen=True)
class Landmarks:
    numbers: tuple[Any, ...] = ()
    texts: tuple[str, ...] = ()

    def __add__(self, other: Landmarks) -> Landmarks:
        return Landmarks(tuple(dict.fromkeys(self.numbers + other.numbers)), self.texts + other.texts)

    def __bool__(self) -> bool:
        return bool(self.numbers or self.texts)

    def drawn(self, random: np.random.Generator, shape: tuple[int, ...], dtype: int, *, neighbours: bool) -> Array:
        numbers = np.asarray(random.choice(np.array(self.numbers, np.float64), shape))
        if neighbours:
            step = random.integers(-1, 2, shape)
            numbers = numbers + (step if dtype in dtypes.INTEGERS else step * np.maximum(abs(numbers), 1) * 2.0**-12)
            numbers = numbers * random.choice([1, 1, 1, -1], shape)
        with np.errstate(all="ignore"):
            return dtypes.converted(np.asarray(numbers), dtype)


def landmarks_of(region: Region) -> Landmarks:
    """The thresholds, bounds and keys that the region compares its inputs with."""
    found: list[Any] = []
    for node in nested_nodes(region.nodes):
        if node.domain == schemas.ML or has_trait(node.op_type, Trait.NO_SUM):
            found += [item for attribute in node.attribute for item in _in_attribute(attribute)]
            found += [item for array in _small_constants(region, node.input) for item in array.tolist()]
    numbers = (item for item in found if not isinstance(item, str) and abs(item) < _LARGEST_NUMBER)
    return Landmarks(tuple(dict.fromkeys(numbers)), tuple(item for item in found if isinstance(item, str)))


def sizes_of(regions: Sequence[Region]) -> list[int]:
    """On both sides of each number that a size may meet, the largest numbers first."""
    found: set[int] = set()
    for region in regions:
        for node in region.nodes:
            found.update(n for each in node.attribute if each.name in _ABOUT_SIZES for n in (each.i, *each.ints))
            whole = (array for array in _small_constants(region, node.input) if array.dtype == np.int64)
            found.update(abs(number) for array in whole for number in array.tolist())
    numbers = sorted((number for number in found if 2 <= number <= _LARGEST_SIZE), reverse=True)
    return list(dict.fromkeys(number + step for number in numbers for step in (1, 0, -1)))[:_MOST_SIZES]


def _small_constants(region: Region, names: Sequence[str]) -> Iterator[Array]:
    arrays = (region.fact(name).numbers for name in names)
    return (array.ravel() for array in arrays if array is not None and array.size <= _FEW_ELEMENTS)


def _in_attribute(attribute: onnx.AttributeProto) -> list[Any]:
    if not attribute.name.startswith(("keys", "cats", "classes", "nodes_values", "nodes_splits", "replaced")):
        return [attribute.f] if attribute.HasField("f") else []
    items: list[Any] = [*attribute.floats[:256], *attribute.ints[:256]]
    items += [text.decode(errors="replace") for text in attribute.strings[:256]]
    # A tensor that stays in its file holds a token of this length.
    if attribute.HasField("t") and len(attribute.t.raw_data) != 24:
        items += onnx.numpy_helper.to_array(attribute.t).ravel()[:256].tolist()
    return items

"""One node of each kind in a model, at shorter lengths: what a slow emulator can run of a large model."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.facts import FED
from ..graph.region import Region
from ..inference.operators import Trait, has_trait
from ..runtimes.runtime import Feeds

_LONG, _SHORTER_BY = 512, 4


def lengths(whole: Region) -> set[int]:
    """The long sizes that no weight is tied to, such as the number of frames or of pixels in a row."""
    sizes, tied = set[int](), set[int]()
    for node in whole.nodes:
        for fact in map(whole.fact, node.input):
            if fact.marks & FED:
                sizes.update(fact.static_shape or ())
            elif not has_trait(node.op_type, Trait.ELEMENTWISE):
                tied.update(fact.static_shape or ())
    return {size for size in sizes - tied if size >= _LONG}


def distinct(whole: Region, nodes: Sequence[onnx.NodeProto], long: Collection[int]) -> list[onnx.NodeProto]:
    """The first of each kind, but for those that would not follow if the `long` sizes were cut."""
    makers = {name: node.op_type for node in whole.nodes for name in node.output}
    kinds: dict[Hashable, onnx.NodeProto] = {}
    for node in nodes:
        operands = [(makers.get(name), str(whole.fact(name))) for name in node.input]
        attributes = [attribute.SerializeToString() for attribute in node.attribute]
        if not _is_told_a_size(whole, node, long):
            kinds.setdefault((node.op_type, *operands, *attributes), node)
    return list(kinds.values())


def _is_told_a_size(whole: Region, node: onnx.NodeProto, long: Collection[int]) -> bool:
    stored = [fact for fact in map(whole.fact, node.input) if not fact.marks & FED]
    numbers = (fact.numbers for fact in stored if fact.dtype == dtypes.INT64 and fact.numbers is not None)
    told = [*(size for fact in stored for size in fact.static_shape or ()), *(n for each in numbers for n in each.flat)]
    return any(size in long for size in told)


def shortened(region: Region, feeds: Feeds, long: Collection[int]) -> tuple[Region, Feeds]:
    def shorter(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(size // _SHORTER_BY if size in long else size for size in shape)

    cut = {name: np.ascontiguousarray(array[tuple(map(slice, shorter(array.shape)))]) for name, array in feeds.items()}
    facts = {name: region.fact(name).with_shape(array.shape) for name, array in cut.items()}
    facts |= {name: region.fact(name).with_shape(None) for name in region.outputs}
    return dataclasses.replace(region, facts={**region.facts, **facts}), cut

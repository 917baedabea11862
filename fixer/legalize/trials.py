"""Tells what it is about a region that a target fails on, by small trials that each vary one thing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.region import Region
from ..judge.failures import Failure
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Feeds

_COMMON_RANK = 4
Takes = Callable[[Region, Feeds], bool]
"""Whether the target loads the region, and runs it on these inputs."""


def classified(failure: Failure, region: Region, feeds: Feeds, takes: Takes) -> Failure:
    """The kind stays unknown where no one change is enough."""
    if failure.kind is not FailureKind.UNKNOWN:
        return failure
    fixed = _at_fixed_sizes(region, feeds)
    is_dynamic = any(region.fact(name).static_shape is None for name in region.inputs)
    if is_dynamic and takes(fixed, feeds):
        kind = FailureKind.DYNAMIC_SIZE
    elif (floats := _in_float32(fixed, feeds)) and takes(*floats):
        kind = FailureKind.TYPE
    elif (plain := _without_attributes(fixed)) and takes(plain, feeds):
        kind = FailureKind.ATTRIBUTE
    elif (flat := _at_a_lower_rank(fixed, feeds)) and takes(*flat):
        kind = FailureKind.RANK
    else:
        return failure
    return dataclasses.replace(failure, kind=kind)


def _at_fixed_sizes(region: Region, feeds: Feeds) -> Region:
    tensors = (name for name in region.inputs if isinstance(feeds.get(name), np.ndarray))
    fixed = {name: region.fact(name).with_shape(feeds[name].shape) for name in tensors}
    return dataclasses.replace(region, facts={**region.facts, **fixed})


def _in_float32(region: Region, feeds: Feeds) -> tuple[Region, Feeds] | None:
    """With the type of its first input replaced throughout."""
    found = region.fact(region.inputs[0]).dtype if region.inputs else 0
    if found not in dtypes.NUMBERS - {dtypes.FLOAT} or len(region.nodes) > 1:
        return None
    facts = {
        name: fact.with_dtype(dtypes.FLOAT) if fact.dtype == found else fact for name, fact in region.facts.items()
    }
    floats: Mapping[str, Any] = {
        name: array.astype(np.float32) if region.fact(name).dtype == found else array for name, array in feeds.items()
    }
    return dataclasses.replace(region, facts=facts), floats


def _without_attributes(region: Region) -> Region | None:
    """With the default mode of its last node."""
    *others, last = region.nodes
    kept: Sequence[onnx.AttributeProto] = [each for each in last.attribute if each.type != onnx.AttributeProto.STRING]
    if len(kept) == len(last.attribute):
        return None
    plain = onnx.NodeProto(
        op_type=last.op_type, domain=last.domain, input=last.input, output=last.output, attribute=kept
    )
    return dataclasses.replace(region, nodes=[*others, plain])


def _at_a_lower_rank(region: Region, feeds: Feeds) -> tuple[Region, Feeds] | None:
    """With the leading axes of its inputs left out. Only a node that names no axis takes that."""
    if all(np.ndim(array) <= _COMMON_RANK for array in feeds.values()) or not all(map(np.size, feeds.values())):
        return None
    flat = {name: array[(0,) * max(np.ndim(array) - _COMMON_RANK, 0)] for name, array in feeds.items()}
    results = {name: region.fact(name).with_shape(None) for name in region.outputs}
    return _at_fixed_sizes(dataclasses.replace(region, facts={**region.facts, **results}), flat), flat

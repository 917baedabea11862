"""Facts with axes of size 1 added or taken away."""

from __future__ import annotations

from collections.abc import Collection

from fixer.plugin import Edit, Fact, Value


def with_axes(fact: Fact, axes: Collection[int]) -> Fact:
    dims = list(fact.shape or ())
    for axis in sorted(axes):
        dims.insert(axis, 1)
    return fact.with_shape(dims)


def without_axes(fact: Fact, axes: Collection[int]) -> Fact:
    return fact.with_shape(dim for axis, dim in enumerate(fact.shape or ()) if axis not in axes)


def unit_axes(fact: Fact) -> list[int]:
    return [axis for axis, dim in enumerate(fact.shape or ()) if dim == 1]


def differ_in_unit_axes(one: Fact, other: Fact) -> bool:
    if one.rank is None or other.rank is None or one.rank == other.rank:
        return False
    return without_axes(one, unit_axes(one)).shape == without_axes(other, unit_axes(other)).shape


def reshaped(edit: Edit, value: Value, found: Fact, wanted: Fact) -> Value:
    """Squeeze and Unsqueeze between two shapes that differ in axes of size 1 alone."""
    have, want = list(found.shape or ()), list(wanted.shape or ())
    dropped, added = [], []
    here = there = 0
    while here < len(have) or there < len(want):
        if have[here : here + 1] == want[there : there + 1]:
            here, there = here + 1, there + 1
        elif have[here : here + 1] == [1]:
            dropped.append(here)
            here += 1
        else:
            added.append(there)
            there += 1
    value = edit.squeeze(value, dropped) if dropped else value
    return edit.unsqueeze(value, added) if added else value

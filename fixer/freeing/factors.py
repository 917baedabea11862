"""Where a freed size lies in a tensor: on which axis, and behind which other factors of that axis."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..graph.facts import Shape
from ..sizes import algebra
from ..sizes.algebra import Dim

_MOST_PLACEMENTS = 16


@dataclass(frozen=True)
class Factor:
    """An axis of `heads * batch` has the factor `batch`, with `heads` as its `outer`."""

    axis: int
    outer: Dim
    size: Dim
    traced: Dim


Factors = tuple[Factor, ...]


def quotient(a: Dim, b: Dim) -> Dim | None:
    """None unless `b` divides `a` at every size."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and not a % b else None
    found = algebra.exact_quotient(a, b)
    return found if found is not None and algebra.denominator(found) == 1 else None


def freed_shape(traced: Shape, factors: Factors) -> Shape | None:
    dims = list(traced)
    for factor in factors:
        if (rest := quotient(dims[factor.axis], factor.traced)) is None:
            return None
        dims[factor.axis] = algebra.mul(rest, factor.size)
    return tuple(dims)


def placements(source: Shape, factors: Factors, target: Shape) -> Iterator[Factors]:
    """Where a reshape between two traced shapes may put the factors, the likeliest first.

    The elements keep their order, so a factor keeps the count of what precedes it. A traced 1 fits several axes.
    """
    options = [_places(algebra.mul(algebra.product(source[: each.axis]), each.outer), each, target) for each in factors]
    in_order = (chosen for chosen in itertools.product(*options) if _is_sorted([each.axis for each in chosen]))
    return itertools.islice(in_order, _MOST_PLACEMENTS)


def _is_sorted(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def _places(before: Dim, factor: Factor, target: Shape) -> list[Factor]:
    found = []
    for axis, size in enumerate(target):
        outer = quotient(before, algebra.product(target[:axis]))
        if outer is not None and quotient(size, algebra.mul(outer, factor.traced)) is not None:
            found.append(Factor(axis, outer, factor.size, factor.traced))
    # An axis of its own is likelier than a merged one, and a batch mostly leads what it is merged with.
    return sorted(found, key=lambda place: (target[place.axis] != factor.traced, place.outer != 1))

"""Whether a version of the model has come further in a target than another."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence

from ..running.samples import Sample
from .elements import Mismatch
from .failures import Failure, Step

# Other nodes round otherwise, which alone changes a wrong value by less than this.
_SAME_ERROR = 0.01


def distance(failure: Failure | None, samples: Sequence[Sample]) -> tuple[float, bool]:
    """The greater, the further: by the samples that were right, and then by whether the next one ran."""
    if failure is None:
        return math.inf, True
    if not failure.refuses or failure.step is Step.INSPECT:
        return math.inf, False
    if failure.step is Step.LOAD:
        return -1, False
    return samples.index(failure.sample) if failure.sample in samples else 0, failure.step is Step.COMPARE


def has_moved(after: Failure, before: Failure) -> bool:
    """Of two that are as far: whether the first fault is gone, and another shows."""
    if after.mismatch is None or before.mismatch is None:
        return identity(after) != identity(before)
    return after.cause != before.cause or not _is_same_error(after.mismatch, before.mismatch)


def identity(failure: Failure) -> Hashable:
    """A runtime numbers the nodes in its messages, and any edit changes those numbers."""
    mismatch = failure.mismatch and (failure.mismatch.index, failure.mismatch.largest)
    node = failure.node and failure.node.label
    return failure.step, failure.sample, node, re.sub(r"#\d+", "", failure.cause), failure.left_behind, mismatch


def _is_same_error(one: Mismatch, other: Mismatch) -> bool:
    if not (one.is_about_values or one.aspect == "metric"):
        return one == other
    figures = [(each.largest or 0.0, each.share) for each in (one, other)]
    return one.aspect == other.aspect and all(math.isclose(a, b, rel_tol=_SAME_ERROR) for a, b in zip(*figures))

"""Chooses between the readings of a broken node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from fixer.plugin import Context, Evidence, Fact, Value

_T = TypeVar("_T")


def only_best(readings: Mapping[_T, Evidence]) -> _T | None:
    """The reading with the least against it, unless another is as good."""
    least = min(readings.values(), default=None)
    best = [reading for reading, evidence in readings.items() if evidence == least]
    return best[0] if len(best) == 1 else None


def expected_type(context: Context, value: Value, fact: Fact, choices: Iterable[int]) -> int:
    """The type that the value's readers and declarations suit best. The earlier choice wins a tie."""

    def against(dtype: int) -> tuple[int, int, int]:
        # A reader with a type fault can be mended in turn, so the model's outputs weigh more.
        evidence = context.trial({value: Fact(dtype, fact.shape)})
        return evidence.outputs, evidence.faults, evidence.annotations

    distinct = list(dict.fromkeys(choices))
    return distinct[0] if len(distinct) == 1 or not value else min(distinct, key=against)

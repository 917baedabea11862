"""Chooses among the mixes that meet the bounds."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from .sites import Mix
from .trials import Trial

# Estimates and sizes that differ by less count as equal, and the other measure decides.
_SAME_TIME, _SAME_SIZE = 1.02, 1.001
_FASTER = 0.99


class Goal(enum.Enum):
    SPEED = enum.auto()
    SIZE = enum.auto()
    SIZE_ALONE = enum.auto()
    """A run is too short for its time to matter, or that time is unknown."""


@dataclass(frozen=True, eq=False)
class Option:
    mix: Mix
    trial: Trial
    relative_time: float | None
    """As a multiple of the reference's."""
    place: int
    """Among the steps of the report."""

    @property
    def is_faster(self) -> bool:
        return self.relative_time is not None and self.relative_time < _FASTER

    @property
    def is_slower(self) -> bool:
        return self.relative_time is not None and self.relative_time > 1


def choose(options: Sequence[Option], goal: Goal) -> Option | None:
    if not options:
        return None
    faster = [option for option in options if option.is_faster]
    if goal is Goal.SPEED and faster:
        options = _fastest(faster)
    elif goal is not Goal.SIZE_ALONE:
        least = min(option.trial.bytes for option in options)
        options = _fastest([option for option in options if option.trial.bytes <= _SAME_SIZE * least])
    return min(options, key=lambda option: (option.trial.bytes, len(option.mix)))


def _fastest(options: Sequence[Option]) -> Sequence[Option]:
    times = [option.relative_time for option in options if option.relative_time is not None]
    if len(times) < len(options):
        return options
    return [option for option, time in zip(options, times) if time <= _SAME_TIME * min(times)]

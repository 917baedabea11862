"""One set of inputs, for a whole model or a region."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..sizes.samples import Sizes


class Values(enum.Enum):
    """What a sample holds."""

    GIVEN = "the given values"
    PLAIN = "numbers that most models take"
    ORDINARY = "standard normal values"
    ZEROS = "zeros"
    UNIT = "numbers from 0 to 1"
    DOZENS = "numbers from -32 to 32"
    PIXELS = "numbers from 0 to 255"
    AUDIO = "numbers on the scale of 16-bit audio"
    SPREAD = "numbers from all over the range"
    HIGH = "numbers at the top of the range"
    LOW = "numbers at the bottom of the range"
    APART = "numbers at opposite ends of the ranges"
    ALIKE = "numbers that are close to each other"
    QUIET = "numbers that are tiny for their range"
    PADDED = "padding on the left"
    SPECIAL = "special tokens"
    TONE = "a loud tone"
    POSITIVE = "positive numbers"
    TIES = "zeros, halves and ties"
    LARGE = "large numbers"
    SMALL = "small numbers"
    EXTREME = "the extremes of its types"
    INFINITE = "infinities"
    HIGHEST = "the largest integers throughout"
    PARAMETERS = "a variety of valid bounds, steps and indices"
    OVERFLOWING = "integers whose partial sums overflow"
    MISSING = "missing values"
    MASKED = "a mask of minus infinity"
    TINY = "tiny numbers"
    TAILS = "numbers far out in the tails"
    LANDMARKS = "its own constants and their neighbours"


class Edge(enum.Enum):
    """What is unusual about a sample's sizes."""

    NONE = enum.auto()
    SIZE = enum.auto()
    """A size is as small as it may be, or takes another branch."""
    OUTSIDE = enum.auto()
    """The model's own conditions, or the names of its dimensions, leave these sizes out."""
    UNSOLVED = enum.auto()
    """The model takes these sizes, and the simplest form of its conditions leaves them out."""
    EMPTY_CACHE = enum.auto()
    EMPTY = enum.auto()


@dataclass(frozen=True, eq=False)
class Sample:
    feeds: dict[str, Any]
    sizes: Sizes
    values: Values
    edge: Edge = Edge.NONE
    expected: Mapping[str, Any] | None = None
    large_inputs: tuple[str, ...] = ()
    """The inputs that have no stated range, and hold more here than float16 or a few bits must take."""
    switches: Mapping[str, Any] = field(default_factory=dict)
    """The inputs that were set to a number that the model compares them with."""
    signals: tuple[str, ...] = ()
    """The inputs that hold a tone."""
    is_extra: bool = False
    """One of those that only the rounding of a conversion is tried on."""

    @property
    def given(self) -> bool:
        return self.values is Values.GIVEN

    @property
    def is_usual(self) -> bool:
        """The model is expected to take it."""
        return self.values in (Values.GIVEN, Values.PLAIN) and self.edge is Edge.NONE

    @property
    def is_silent(self) -> bool:
        return self.values in (Values.ZEROS, Values.QUIET)

    @property
    def is_flat(self) -> bool:
        return self.values in (Values.ZEROS, Values.HIGH, Values.LOW)

    @property
    def must_run(self) -> bool:
        """Whether the report says so if the model stops on it."""
        return self.values in (Values.GIVEN, Values.PLAIN) and self.edge in (Edge.NONE, Edge.SIZE)

    @property
    def is_empty(self) -> bool:
        return 0 in self.sizes.values() or any(getattr(array, "size", 1) == 0 for array in self.feeds.values())

    @property
    def input_bytes(self) -> int:
        return sum(getattr(array, "nbytes", 0) for array in self.feeds.values())

    def __str__(self) -> str:
        details = [f"{symbol}={size}" for symbol, size in [*self.switches.items(), *list(self.sizes.items())[:8]]]
        if self.values not in (Values.GIVEN, Values.PLAIN) and not self.switches:
            details.insert(0, self.values.value)
        return ("the given inputs" if self.given else "generated inputs") + (
            f" ({', '.join(details)})" if details else ""
        )

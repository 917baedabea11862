"""What the checks need to know of an operator beyond its schema. Each family of operators declares its own."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable


class Trait(enum.Flag):
    NO_SUM = enum.auto()
    """No result adds up several elements. The spec leaves the order of a sum open, and so whether it overflows."""
    SLIDES = enum.auto()
    """It moves along an axis in order, so that axis is a length and no batch."""
    ONLY_ADDS = enum.auto()
    """Its sums have no products in them, so large integers do not overflow."""
    TAKES_MASKS = enum.auto()
    """Minus infinity leaves an element out."""
    ORDERS = enum.auto()
    """It picks or sorts by scores, so rounding decides where they nearly tie."""
    ELEMENTWISE = enum.auto()
    MOVES_ELEMENTS = enum.auto()
    """Its result holds the elements of its data, so what reads the result tells what they are for."""
    NARROWS = enum.auto()
    """It gives fewer values than its result's type holds."""
    ROUNDS = enum.auto()
    AMPLIFIES = enum.auto()
    """It turns a small error of a large operand into a large one."""
    READS_NAN = enum.auto()
    """A NaN is a value that it tests for."""
    HAS_THRESHOLDS = enum.auto()
    """Its attributes hold the values at which its result jumps."""
    SIZE_FROM_VALUES = enum.auto()
    """The size of its result follows from the values of its data."""
    RANDOM = enum.auto()
    UNDEFINED_WHEN_EMPTY = enum.auto()
    """Runtimes leave an output unwritten on an empty input."""
    QUANTIZES = enum.auto()
    """It rounds to steps, so another kernel may land a step away."""
    QUANTIZES_STATE = enum.auto()
    """It rounds at every time step, which no other nodes can follow."""
    READS_QUANTIZED = enum.auto()
    PACKS_WEIGHTS = enum.auto()
    """Its weights have as many bits as its attribute `bits` says."""


_TRAITS: dict[str, Trait] = defaultdict(lambda: Trait(0))


def declare(traits: Trait, operators: str) -> None:
    for op in operators.split():
        _TRAITS[op] |= traits


def has_trait(op: str, traits: Trait) -> bool:
    """Whether the operator has any of these."""
    return op in _TRAITS and bool(_TRAITS[op] & traits)


def any_has_trait(operators: Iterable[str], traits: Trait) -> bool:
    return any(has_trait(op, traits) for op in operators)


def any_has_sums(operators: Iterable[str]) -> bool:
    return not all(has_trait(op, Trait.NO_SUM) for op in operators)

"""One input of the whole model, with the numbers that it takes."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import limits
from ...errors import UsageError
from ...graph import dtypes
from ...graph.facts import Fact, Range
from ...graph.view import Value
from ...options import Options
from ...running.samples import Sample, Values
from ...sizes import algebra
from ...sizes.samples import Sizes
from .generator import SCALES, Domain, Generator
from .landmarks import Landmarks
from .uses import Uses, uses_of

PLAIN_INTEGERS = Range(0, 7)
_FEW_ELEMENTS = 4
_NARROW_BITS = 16
_MASKING = -1e4
_WIDEST_STANDARDIZED = 20
# A few loose numbers are mostly a speed, a scale or a threshold.
_LOOSE_FLOATS, _LOOSE_INTEGERS = Range(0.7, 1.3), Range(1, 2)


class NoInput(Exception):
    """No input can be made. The message says why."""


@dataclass(frozen=True, eq=False)
class InputPort:
    value: Value
    uses: Uses
    stated: Range | None = None
    """By `--range`, or spanned by `--inputs`."""
    is_only_spanned: bool = False
    masking_number: float | None = None
    """The huge negative number of a given input that holds only that and 0."""

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def tensor(self) -> Fact:
        return self.value.fact.element or self.value.fact

    @property
    def is_float(self) -> bool:
        return self.tensor.dtype in dtypes.FLOATS

    @property
    def is_integer(self) -> bool:
        return self.tensor.dtype in dtypes.INTEGERS

    @property
    def is_small(self) -> bool:
        return (self.tensor.size or math.inf) <= _FEW_ELEMENTS

    @property
    def is_free(self) -> bool:
        """The graph takes any number for it."""
        is_number = self.is_float or self.is_integer
        return is_number and not (self.uses.is_mask or self.masking_number or (self.uses.role and not self.stated))

    @property
    def may_be_a_parameter(self) -> bool:
        """A guess. Such an input stays plain while the others vary, and then varies alone."""
        return (self.is_small and (self.tensor.rank or 0) < 2) or self.is_named_mask or self.is_named_length

    @property
    def is_named_mask(self) -> bool:
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())
        return any(word.endswith(("mask", "masks")) for word in words) and not self.uses.tables

    @property
    def is_named_length(self) -> bool:
        return self.is_integer and "len" in self.name.lower()

    def span(self, sizes: Sizes) -> Range | None:
        """All that it may hold. None for floats and wide integers that nothing bounds."""
        spans = [Range(max(0, -offset), role.bound(sizes) - 1 - offset) for role, offset in self.uses.tables]
        if self.stated is not None:
            spans = [self.stated, *(Range(-span.high - 1, span.high) for span in spans)]
        if self.is_integer:
            own = np.iinfo(dtypes.to_numpy(self.tensor.dtype))
            if spans or own.bits <= _NARROW_BITS:
                spans.append(Range(own.min, own.max))
        if not spans:
            return None
        low, high = max(span.low for span in spans), min(span.high for span in spans)
        return Range(low, high) if low <= high else spans[0]._replace(high=max(spans[0]))

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        fact = self.tensor
        if self.value.fact.kind == "map" or fact.kind != "tensor" or not fact.dtype or fact.shape is None:
            raise NoInput(f"the input {self.name!r} is {self.value.fact}, which says too little")
        shape = tuple(2 if (size := algebra.evaluate(dim, sizes)) is None else size for dim in fact.shape)
        if math.prod(max(size, 1) for size in shape) > limits.INPUT_ELEMENTS or len(shape) > limits.ARRAY_RANK:
            raise NoInput(f"the input {self.name!r} would be past the limit of {limits.INPUT_ELEMENTS} elements")
        return shape

    def takes(self, kind: Values, sizes: Sizes) -> bool:
        """Whether its range holds numbers of this scale."""
        span, scale = self.span(sizes), SCALES[kind]
        return self.is_free and (span is None or (span.low <= scale.low and scale.high <= span.high))

    def drawn(self, generator: Generator, kind: Values, sizes: Sizes, span: Range | None = None) -> Any:
        """`span` is for numbers from a part of its range."""
        numbers = (*self.uses.equals, *self.uses.thresholds) if kind is Values.LANDMARKS else ()
        role = None if self.stated or self.uses.tables else self.uses.role
        domain = Domain(role, span or self.span(sizes), Landmarks(numbers, tuple(self.uses.texts)))
        if self.uses.tables and self.is_float:
            whole = generator.feed(Fact(dtypes.INT64), self.shape(sizes), kind, domain, sizes)
            return dtypes.converted(whole, self.tensor.dtype)
        return generator.feed(self.value.fact, self.shape(sizes), kind, domain, sizes)

    def plain(self, generator: Generator, sizes: Sizes, seed: int) -> Any:
        """The numbers that the model most likely takes."""
        shape, span = self.shape(sizes), self.span(sizes)
        if self.tensor.dtype == dtypes.BOOL and self.tensor.size == 1 and span is None:
            # A switch takes each way in turn.
            return np.full(shape, bool(seed % 2))
        if self._holds_a_mask(sizes):
            return self._mask(generator, shape)
        guess = self._guessed_span(sizes)
        if guess is not None and (span is None or (span.low <= guess.low and guess.high <= span.high)):
            return self.drawn(generator, Values.SPREAD, sizes, guess)
        is_standardized = span is None or (
            self.is_float and self.takes(Values.ORDINARY, sizes) and span.high - span.low <= _WIDEST_STANDARDIZED
        )
        return self.drawn(generator, Values.ORDINARY if is_standardized else Values.SPREAD, sizes)

    def padded_on_the_left(self, sizes: Sizes) -> Any:
        """Beside a causal mask, its first rows are masked throughout. None for an input that is no mask."""
        shape = self.shape(sizes)
        is_bool = self.value.fact.dtype == dtypes.BOOL and self.span(sizes) is None
        if not (self._holds_a_mask(sizes) or is_bool) or not shape or shape[-1] < 2:
            return None
        return self._as_mask(np.broadcast_to(np.arange(shape[-1]) >= shape[-1] // 2, shape).copy())

    def _holds_a_mask(self, sizes: Sizes) -> bool:
        span = self.span(sizes)
        holds_flags = span is None or (span.low <= 0 and span.high >= 1)
        is_plain_tensor = self.value.fact.kind == "tensor" and self.tensor.dtype != dtypes.STRING
        is_a_mask = self.uses.is_mask or self.is_named_mask
        return bool(self.masking_number) or (is_a_mask and holds_flags and is_plain_tensor)

    def _mask(self, generator: Generator, shape: tuple[int, ...]) -> Any:
        is_kept = np.asarray(generator.random.random(shape) < 0.5)
        if shape and is_kept.size:
            # A row without any 1 divides by zero in most models.
            is_kept[..., 0] = True
        return self._as_mask(is_kept)

    def _as_mask(self, is_kept: Any) -> Any:
        array = np.where(is_kept, 0, self.masking_number) if self.masking_number else is_kept
        return dtypes.converted(np.asarray(array), self.tensor.dtype)

    def _guessed_span(self, sizes: Sizes) -> Range | None:
        if self.is_float:
            return _LOOSE_FLOATS if self.is_small and (self.tensor.rank or 0) < 2 and not self.stated else None
        if not self.is_integer or self.uses.tables:
            return None
        if self.is_named_length and sizes:
            shortest = max(1, min(sizes.values()))
            return Range(shortest, shortest)
        if self.span(sizes) is not None:
            return None
        return _LOOSE_INTEGERS if self.is_small else PLAIN_INTEGERS


def ports_of(values: Sequence[Value], options: Options, given: Sequence[Sample] = ()) -> list[InputPort]:
    return [_port(value, options, given) for value in values]


def _port(value: Value, options: Options, given: Sequence[Sample]) -> InputPort:
    uses, dtype = uses_of(value), (value.fact.element or value.fact).dtype
    if value.name in options.masks and not _may_hold(dtype, options.masks[value.name]):
        raise UsageError(f"the mask {value.name!r} is {value.fact}, and cannot hold {options.masks[value.name]:g}")
    if value.name in options.ranges:
        return InputPort(value, uses, _in_type(value, Range(*options.ranges[value.name])))
    arrays = (
        [array for sample in given for array in _numbers(sample.feeds[value.name])] if dtype in dtypes.NUMBERS else []
    )
    if not arrays:
        return InputPort(value, uses)
    lowest = min(array.min().item() for array in arrays)
    if lowest <= _MASKING and dtype in dtypes.FLOATS and all(((a == 0) | (a == lowest)).all() for a in arrays):
        return InputPort(value, uses, masking_number=lowest)
    finite = [kept for array in arrays if (kept := array[np.isfinite(array)]).size]
    if not finite:
        return InputPort(value, uses)
    span = Range(min(array.min().item() for array in finite), max(array.max().item() for array in finite))
    return InputPort(value, uses, span, is_only_spanned=True)


def _may_hold(dtype: int, number: float) -> bool:
    if dtype in dtypes.FLOATS:
        return True
    if dtype not in dtypes.INTEGERS:
        return dtype == dtypes.BOOL and number in (0, 1)
    own = np.iinfo(dtypes.to_numpy(dtype))
    return own.min <= number <= own.max and number == int(number)


def _numbers(feed: Any) -> Iterator[Any]:
    for array in feed if isinstance(feed, list) else [feed]:
        if isinstance(array, np.ndarray) and array.size:
            yield array if array.dtype.kind in "iuf" else array.astype(np.float32)


def _in_type(value: Value, span: Range) -> Range:
    dtype = (value.fact.element or value.fact).dtype
    problem = f"the input {value.name!r} is {value.fact}, and cannot hold {span.low:g} to {span.high:g}"
    if dtype in dtypes.FLOATS:
        if not dtypes.fits(np.array(span, np.float64), dtype):
            raise UsageError(problem)
        return span
    if dtype not in dtypes.INTEGERS and dtype != dtypes.BOOL:
        raise UsageError(problem)
    own = np.iinfo(dtypes.to_numpy(dtype)) if dtype != dtypes.BOOL else None
    low, high = max(math.ceil(span.low), own.min if own else 0), min(math.floor(span.high), own.max if own else 1)
    if low > high:
        raise UsageError(problem)
    return Range(low, high)

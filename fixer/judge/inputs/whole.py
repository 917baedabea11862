"""The samples of the whole model. A guess about an input may add a sample, and never takes one away."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.facts import Range
from ...inference.operators import Trait, any_has_trait
from ...options import Options
from ...rewriter.mend import Outcome
from ...running.candidate import fed_values
from ...running.samples import Edge, Sample, Values
from ...sizes.samples import Sizes
from . import sizes as size_choices
from . import tokens
from .generator import SCALES, Generator
from .ports import PLAIN_INTEGERS, InputPort, NoInput, ports_of
from .sizes import SizeChooser

LARGE_INPUT = 1 << 24
LARGE_SCALES = (Values.DOZENS, Values.PIXELS, Values.AUDIO)
_SCALES = (Values.ZEROS, Values.UNIT, Values.ORDINARY, *LARGE_SCALES)
_BITS = (7, 11, 15, 24, 31, 40, 62)
_FEWER_BITS = (7, 15, 31)
_BITS_IN_FLOAT16 = (7, 11, 15, 31)
_NEGATIVE_BITS = 15
_BITS_OF_A_SIZE = (5,)
_FEW_ELEMENTS = 16
# So many standardized numbers reach about 3 on both sides.
_REACH_THE_TAILS, _TAIL = 512, 3
_WIDE_INPUTS_APART = 4
_MOST_SETTINGS = 48
_SAMPLES_OF_TOKENS = 4
_SMALLEST_VOCABULARY = 1000
_ROW_SCALES = (1, 12, 0.1)


class ModelInputs:
    def __init__(self, outcome: Outcome, options: Options, given: Sequence[Sample] = ()) -> None:
        self._outcome, self._chooser = outcome, SizeChooser(outcome, options)
        self.ports = ports_of(fed_values(outcome), options, given)
        self._generator = Generator(100)

    def plain(self, sizes: Sizes, seed: int, edge: Edge = Edge.NONE) -> Sample:
        """Raises NoInput."""
        generator = Generator(seed)
        feeds = {port.name: port.plain(generator, sizes, seed) for port in self.ports}
        return Sample(feeds, sizes, Values.PLAIN, edge)

    def usual(self) -> list[Sample]:
        """Raises NoInput."""
        found, smallest = size_choices.usual(self._chooser)
        made = [self.plain(found[0], 0)]
        # Other values at the same sizes are not worth the memory of a large input.
        others = found[1:] or (found if made[0].input_bytes <= LARGE_INPUT else [])
        made += [self.plain(sizes, seed) for seed, sizes in enumerate(others, 1)]
        if smallest is not None:
            made.append(self.plain(smallest, len(made), Edge.SIZE))
        return made

    def fallbacks(self, first: Sample) -> Iterator[Sample]:
        """For a model that shows nothing on the usual samples: other values, and other sizes."""
        changes = [self._of_kind(first, self.ports, kind) for kind in (Values.UNIT, Values.LARGE)]
        changes += [self._with_small_integers(first, span) for span in (Range(1, 1), Range(0, 0), PLAIN_INTEGERS)]
        yield from (dataclasses.replace(first, feeds=first.feeds | change) for change in changes if change)
        for sample in self.at_other_sizes():
            yield sample
            if ones := self._with_small_integers(sample, Range(1, 1)):
                yield dataclasses.replace(sample, feeds=sample.feeds | ones)

    def at_other_sizes(self) -> Iterator[Sample]:
        for seed, sizes in enumerate(size_choices.fallbacks(self._chooser)):
            with contextlib.suppress(NoInput):
                yield self.plain(sizes, seed)

    def _with_small_integers(self, base: Sample, span: Range) -> dict[str, Any]:
        ports = (port for port in self.ports if port.tensor.dtype not in (*dtypes.FLOATS, dtypes.STRING))
        return {
            port.name: port.drawn(self._generator, Values.SPREAD, base.sizes, span) for port in ports if not port.stated
        }

    def varied(self, base: Sample, *, is_thorough: bool, is_for_a_device: bool = False) -> Iterator[Sample]:
        """Like one that the model takes, with other numbers in some inputs."""
        data = [port for port in self.ports if not port.may_be_a_parameter]
        parameters = [port for port in self.ports if port.may_be_a_parameter]
        for group in (data, parameters):
            yield from self._at_other_scales(base, group, is_thorough=is_thorough)
            yield from self._over_their_ranges(base, group)
        # A run on an emulated device is dear, and it holds no more than 32 bits.
        ladder = _BITS_IN_FLOAT16 if is_for_a_device else _BITS if is_thorough else _FEWER_BITS
        yield from self._with_wide_integers(base, ladder)

    def padded(self, base: Sample, others: Iterable[Sample]) -> Iterator[Sample]:
        """With masks that start with padding, also where `others` hold large floats, which a mask may not swallow."""
        masks = {port.name: mask for port in self.ports if (mask := port.padded_on_the_left(base.sizes)) is not None}
        if masks:
            yield _changed(base, masks, Values.PADDED)
            large = (
                each for each in others if each.values in LARGE_SCALES and masks.keys().isdisjoint(each.large_inputs)
            )
            yield from (_changed(each, masks, Values.PADDED, large_inputs=each.large_inputs) for each in large)

    def longer(self) -> Iterator[Sample]:
        """With a small batch of long rows, the longest first."""
        for sizes in size_choices.longer(self._chooser):
            with contextlib.suppress(NoInput):
                yield self.plain(sizes, 0)

    def roomy(self, tried: Sequence[Sample], is_affordable: Callable[[Sizes], bool]) -> Iterator[Sample]:
        for seed, sizes in enumerate(size_choices.roomy(self._chooser, [sample.sizes for sample in tried])):
            with contextlib.suppress(NoInput):
                if is_affordable(sizes):
                    yield self.plain(sizes, seed)

    def with_special_tokens(self, base: Sample) -> Iterator[Sample]:
        """Those whose activations are the largest."""
        ids = {port.name: tokens.special_ids(port.value) for port in self._tokens(base) if not port.stated}
        fewest = min((base.feeds[name].size for name in ids), default=0)
        for start in range(0, max(map(len, ids.values())), fewest)[:_SAMPLES_OF_TOKENS] if fewest else ():
            change = {name: np.resize(np.roll(each, -start), base.feeds[name].shape) for name, each in ids.items()}
            yield _changed(
                base, {name: each.astype(base.feeds[name].dtype) for name, each in change.items()}, Values.SPECIAL
            )

    def at_the_ends(self, sample: Sample) -> Iterator[Sample]:
        """Its large inputs at one end of their scale throughout, as a `--range` of that scale would be tried."""
        names = [name for name in sample.large_inputs if isinstance(sample.feeds[name], np.ndarray)]
        for end in filter(None, SCALES[sample.values]) if names else ():
            ends = {
                name: dtypes.converted(np.full(sample.feeds[name].shape, end), dtypes.of_array(sample.feeds[name]))
                for name in names
            }
            yield dataclasses.replace(sample, feeds=sample.feeds | ends, is_extra=True)

    def with_other_tokens(self, sample: Sample, seed: int) -> Sample | None:
        """None where its ids were not drawn at random."""
        ports = [] if sample.given or sample.values is Values.SPECIAL else self._tokens(sample)
        ids = {port.name: port.drawn(Generator(1000 + seed), Values.SPREAD, sample.sizes) for port in ports}
        return dataclasses.replace(sample, feeds=sample.feeds | ids) if ids else None

    def _tokens(self, sample: Sample) -> list[InputPort]:
        spans = {port: port.span(sample.sizes) for port in self.ports if port.uses.tables}
        tensors = (port for port in spans if isinstance(sample.feeds[port.name], np.ndarray))
        return [port for port in tensors if (span := spans[port]) and span.high >= _SMALLEST_VOCABULARY]

    def at_edges(self, base: Sample) -> Iterator[Sample]:
        for seed, (sizes, edge) in enumerate(size_choices.edges(self._chooser, base.sizes)):
            with contextlib.suppress(NoInput):
                yield self.plain(sizes, seed, edge)

    def outside_its_conditions(self, base: Sample) -> Iterator[Sample]:
        """For a reference, which may take what the model does not."""
        for seed, sizes in enumerate(size_choices.left_out(self._chooser, base.sizes)):
            with contextlib.suppress(NoInput):
                yield self.plain(sizes, seed, Edge.OUTSIDE)

    def past_its_tables(self, base: Sample, reference: ModelInputs) -> Iterator[Sample]:
        """With the last row of each table that is longer in the reference."""
        theirs = {port.name: port for port in reference.ports if port.uses.tables}
        for port in (port for port in self.ports if port.uses.tables and port.name in theirs):
            own, other = (each.span(base.sizes) for each in (port, theirs[port.name]))
            if own and other and other.high > own.high:
                change = {port.name: np.full_like(base.feeds[port.name], other.high)}
                yield _changed(base, change, Values.HIGH, edge=Edge.OUTSIDE)

    def _of_kind(self, base: Sample, ports: Sequence[InputPort], kind: Values) -> dict[str, Any]:
        floats = (port for port in ports if port.is_float and port.is_free and not port.uses.tables)
        due = [port for port in floats if kind not in _SCALES or port.takes(kind, base.sizes)]
        return {port.name: port.drawn(self._generator, kind, base.sizes) for port in due}

    def _at_other_scales(self, base: Sample, ports: Sequence[InputPort], *, is_thorough: bool) -> Iterator[Sample]:
        kinds = list(_SCALES)
        if is_thorough:
            kinds.append(Values.TIES)
            kinds += [Values.MISSING] if any_has_trait(self._outcome.model.operators, Trait.READS_NAN) else []
        for kind in kinds:
            due = [port for port in ports if kind in _SCALES or not port.stated]
            change = self._of_kind(base, due, kind)
            count = sum(np.size(array) for array in change.values())
            is_guessed = any(port.may_be_a_parameter or port.stated for port in ports if port.name in change)
            if not change or (kind is Values.ORDINARY and count > _REACH_THE_TAILS and not (is_guessed or base.given)):
                continue
            if kind is Values.ORDINARY:
                unbounded = (port.name for port in due if port.name in change and not port.stated)
                change |= {name: _with_tails(change[name]) for name in unbounded}
            open_ended = tuple(port.name for port in ports if port.name in change and not port.stated)
            large = open_ended if kind in LARGE_SCALES else ()
            yield _changed(base, change, kind, large_inputs=large)
            if count < _FEW_ELEMENTS and kind in (Values.ORDINARY, Values.AUDIO) and len(open_ended) == len(change):
                # So few numbers may all have one sign.
                negated = {name: np.asarray(-array) for name, array in change.items() if isinstance(array, np.ndarray)}
                yield _changed(base, negated, kind, large_inputs=large)

    def _over_their_ranges(self, base: Sample, ports: Sequence[InputPort]) -> Iterator[Sample]:
        spans = {
            port: span for port in ports if port.is_free and (span := port.span(base.sizes)) and span.low < span.high
        }
        for kind in (Values.SPREAD, Values.HIGH, Values.LOW, Values.ZEROS):
            if kind is Values.SPREAD:
                due = [port for port in spans if port.stated or port.may_be_a_parameter or base.given]
            elif kind is Values.ZEROS:
                due = [
                    port for port in spans if port.is_integer and not port.uses.tables and port.takes(kind, base.sizes)
                ]
            else:
                # Real inputs are not near the ends of what they span throughout, and every row of a table is like any.
                due = [port for port in spans if port.is_small or not (port.is_only_spanned or port.uses.tables)]
            if due:
                yield _changed(base, {port.name: port.drawn(self._generator, kind, base.sizes) for port in due}, kind)
            if kind is Values.LOW:
                yield from self._far_apart(base, [port for port in due if port.stated and not port.is_only_spanned])

    def _far_apart(self, base: Sample, ports: Sequence[InputPort]) -> Iterator[Sample]:
        """A difference is largest where one input is high and the others are low."""
        for high in ports[:_WIDE_INPUTS_APART] if len(ports) > 1 else ():
            kinds = {port: Values.HIGH if port is high else Values.LOW for port in ports}
            change = {port.name: port.drawn(self._generator, kind, base.sizes) for port, kind in kinds.items()}
            yield _changed(base, change, Values.APART)

    def _with_wide_integers(self, base: Sample, usual_ladder: Sequence[int]) -> Iterator[Sample]:
        """An input varies alone, as the model may stop on one and take the others."""
        wide = [port for port in self.ports if port.is_integer and port.span(base.sizes) is None]
        wide = [port for port in wide if port.is_free or (port.uses.decides_a_size and port.tensor.size == 1)]
        groups = [[port] for port in wide] if len(wide) <= _WIDE_INPUTS_APART else [wide]
        for group in groups:
            names = tuple(port.name for port in group)
            limits = [np.iinfo(dtypes.to_numpy(port.tensor.dtype)) for port in group]
            is_signed = all(port.uses.is_signed and own.min for port, own in zip(group, limits))
            ladder = _BITS_OF_A_SIZE if any(port.uses.decides_a_size for port in group) else usual_ladder
            if is_signed:
                yield self._within(base, group, Range(-PLAIN_INTEGERS.high, 0), Values.LOW, ())
                yield self._within(base, group, Range(-PLAIN_INTEGERS.high, PLAIN_INTEGERS.high), Values.SPREAD, ())
            for bits in (bits for bits in ladder if 1 << bits <= min(own.max for own in limits) + 1):
                top, kind = (1 << bits) - 1, Values.HIGH if group[0].is_small else Values.SPREAD
                yield self._within(base, group, Range(0, top), kind, names)
                if is_signed and (usual_ladder is _BITS or bits == _NEGATIVE_BITS):
                    yield self._within(base, group, Range(-top, 0), Values.LOW if group[0].is_small else kind, names)

    def _within(
        self, base: Sample, ports: Sequence[InputPort], span: Range, kind: Values, large: tuple[str, ...]
    ) -> Sample:
        stated = (dataclasses.replace(port, stated=span) for port in ports)
        change = {port.name: port.drawn(self._generator, kind, base.sizes) for port in stated}
        return _changed(base, change, Values.LARGE if large else Values.SMALL, large_inputs=large)

    def switched(self, base: Sample) -> Iterator[Sample]:
        """With each constant that an input is compared with, so that every branch is taken."""
        settings = {port: numbers for port in self.ports if (numbers := _settings(port, base))}
        switches = {port: numbers for port, numbers in settings.items() if port.is_small or port.uses.is_summarized}
        if math.prod(len(numbers) + 1 for numbers in switches.values()) <= _MOST_SETTINGS:
            ways = itertools.product(*([None, *numbers] for numbers in switches.values()))
            chosen = [{port: n for port, n in zip(switches, way) if n is not None} for way in ways]
        else:
            chosen = [{port: number} for port, numbers in switches.items() for number in numbers]
        for setting in filter(None, chosen):
            yield self.set_to(base, {port.name: number for port, number in setting.items()})
        if marked := [port for port in settings if not port.is_small and port.is_free and not port.is_named_mask]:
            change = {port.name: port.drawn(self._generator, Values.LANDMARKS, base.sizes) for port in marked}
            yield _changed(base, change, Values.LANDMARKS)

    def in_other_branches(self, switched: Sequence[Sample], varied: Sequence[Sample]) -> Iterator[Sample]:
        """Each branch has values of its own, which only the ends of a range may take out of a narrow type."""
        for setting, sample in itertools.product(switched if "If" in self._outcome.model.operators else (), varied):
            change = {name: setting.feeds[name] for name in setting.switches}
            if any(not np.array_equal(array, sample.feeds[name]) for name, array in change.items()):
                yield dataclasses.replace(sample, feeds=sample.feeds | change, switches=setting.switches, is_extra=True)

    def set_to(self, base: Sample, switches: dict[str, Any]) -> Sample:
        change = {name: np.full_like(base.feeds[name], number) for name, number in switches.items()}
        return _changed(base, change, Values.LANDMARKS, switches=switches)

    def with_unlike_rows(self, feeds: dict[str, Any], axes: Mapping[str, int]) -> dict[str, Any]:
        """With rows that differ in scale, length and mask, as those of like statistics hide a mean or a maximum."""
        changed = {p.name: _unlike_rows(p, feeds[p.name], axes[p.name]) for p in self.ports if p.name in axes}
        return feeds | changed


def _changed(base: Sample, change: dict[str, Any], kind: Values, **more: Any) -> Sample:
    return Sample(base.feeds | change, base.sizes, kind, **more)


def _with_tails(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        array.flat[:2] = [_TAIL, -_TAIL]
    return array


def _settings(port: InputPort, base: Sample) -> list[Any]:
    """The numbers at which a comparison of this input changes its answer, as far as it can hold them."""
    array, span = base.feeds[port.name], port.span(base.sizes)
    if not isinstance(array, np.ndarray) or not array.size:
        return []
    numbers: list[Any] = list(port.uses.equals)
    for number in port.uses.thresholds:
        step = 1 if port.is_integer else max(abs(number) / 8, 0.125)
        numbers += [number - step, number, number + step]
    if array.dtype == bool:
        numbers = [False, True] if port.is_small else []
    elif port.is_integer:
        own = np.iinfo(array.dtype)
        numbers = [round(number) for number in numbers if own.min <= number <= own.max]
    else:
        numbers = [number for number in numbers if port.is_float and abs(number) < 1e15]
    held = (number for number in numbers if span is None or span.low <= number <= span.high)
    return [number for number in dict.fromkeys(held) if not (array == number).all()]


def _unlike_rows(port: InputPort, array: Any, axis: int) -> Any:
    if not isinstance(array, np.ndarray) or not array.size:
        return array
    rows: Any = np.indices(array.shape, sparse=True)[axis]
    if (port.is_named_mask or port.uses.is_mask) and axis < array.ndim - 1:
        lengths = np.maximum(array.shape[-1] * (1 - rows % 3 / 3), 1)
        return np.broadcast_to(np.arange(array.shape[-1]) < lengths, array.shape).astype(array.dtype)
    if port.is_named_length:
        return np.maximum(array - rows % 3, 1).astype(array.dtype)
    return (array * np.take(_ROW_SCALES, rows % 3)).astype(array.dtype) if array.dtype.kind == "f" else array

"""Decides whether two runs agree. Every comparison of values goes through `compare`, and it names each excuse."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..graph.dtypes import Array
from ..running.samples import Sample, Values
from ..running.sides import Side
from . import policy, reach, ties
from .columns import usual_magnitude, widened
from .elements import ANY, Difference, Leeway, Mismatch, count_of, difference, has_same_form, is_numeric
from .evidence import Seen
from .rounding import Rounding
from .ties import ToleranceOf
from .tolerance import Tolerance

# Another run rounds otherwise, and may be this much further from the exact value than the baseline's worst.
_OTHER_ROUNDING = 4
_MOSTLY = 0.5
_LIKE_ROUNDING = 1.5
_FAR_OFF = 10
_DYNAMIC_QUANTIZERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_CHAOTIC_SHARE = 0.25
# A gate that should be shut lets this much through, in a runtime that approximates Sigmoid.
_LEAK_OF_A_GATE = 2.0**-19
_MASK, _SHRUNK_MASK, _FEW_MASKS = -1e9, -1e3, 4
_STILL_COMPARED = (
    Seen.SMALL_PROBABILITY,
    Seen.TIE,
    Seen.ROUNDING,
    Seen.LEFT_TO_A_METRIC,
    Seen.SHRUNK_MASK,
    Seen.QUANTIZATION_NOISE,
)


@dataclass(frozen=True)
class Expected:
    """One output as it should be."""

    name: str
    values: Any
    """`ANY` where nothing is expected."""
    tolerance: Tolerance
    left_out: Mapping[Seen, Array] = field(default_factory=dict)
    """The elements of which nothing is asked, by the reason."""
    peers: Sequence[Any] = ()
    share_of_peers: float = 0.0
    is_random: bool = False
    has_known_shape: bool = True
    may_shrink_masks: bool = False
    if_off: Seen = Seen.DIFFERS
    """What it means if its numbers differ."""
    if_broken: Seen = Seen.DIFFERS
    """What it means if it has another form, or NaN in the place of a number."""

    def meaning_of(self, mismatch: Mismatch) -> Seen:
        is_a_count = mismatch.aspect in ("shape", "items") and not self.has_known_shape
        return self.if_off if is_a_count or mismatch.aspect in ("element", "average", "gain") else self.if_broken


@dataclass(frozen=True)
class Witnesses:
    """What can be run again to explain a difference."""

    baseline: Side | None = None
    subject: Side | None = None
    tolerance_of: ToleranceOf | None = None
    """Of inner values. Without it no tie is looked for."""
    second_opinion: Callable[[], Sequence[Any] | None] | None = None
    """The outputs in higher precision, from an evaluator that was seen to read the operators as the baseline does."""


@dataclass(frozen=True)
class Compared:
    sample: Sample
    seen: Seen = Seen.HOLDS
    """The gravest thing that a difference means."""
    output: str = ""
    mismatch: Mismatch | None = None
    largest: float | None = None
    """None where only shapes and types were compared."""
    values: int = 0
    excused: Mapping[Seen, int] = field(default_factory=dict)
    """How many values each excuse covers."""
    reorders: bool = False
    """A tie has changed the order of items, or which are picked."""

    @property
    def is_refused(self) -> bool:
        return policy.verdict(self.seen) is policy.REFUSE

    @property
    def compared_values(self) -> int:
        return max(self.values - sum(n for seen, n in self.excused.items() if seen not in _STILL_COMPARED), 0)


def compare(
    sample: Sample, got: Sequence[Any], expected: Sequence[Expected], witnesses: Witnesses | None = None
) -> Compared:
    if len(got) < len(expected):
        return Compared(sample, Seen.DIFFERS, expected[len(got)].name, Mismatch("presence"))
    outputs = [_Output(place, *pair) for place, pair in enumerate(zip(got, expected)) if pair[1].values is not ANY]
    hearing = _Hearing(sample, outputs, witnesses or Witnesses())
    by_rounding = hearing.by_fewer_digits, hearing.by_the_last_bits, hearing.by_higher_precision
    for explain in (hearing.by_second_opinion, hearing.by_ties, *by_rounding, hearing.by_the_input):
        if hearing.wrong:
            explain()
    return hearing.result()


def holds_a_mask(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f" and bool((widened(output) <= _MASK).any())


class _Output:
    def __init__(self, place: int, got: Any, expected: Expected) -> None:
        self.place, self.got, self.expected = place, got, expected
        self.wanted = expected.values
        self.slack: Any = None
        self.excused: Counter[Seen] = Counter()
        self.void: Seen | None = None
        """Why its difference is no evidence."""
        self.found = Difference()
        # Two sides with the same seeds may well draw alike.
        is_drawn = expected.is_random and has_same_form(got, self.wanted, expected.has_known_shape)
        if is_drawn and self.against(got, self.wanted).mismatch is not None:
            self.void = Seen.RANDOM
            return
        for seen, where in expected.left_out.items():
            self.leave_out(seen, where)
        if expected.may_shrink_masks and is_numeric(got, self.wanted) and self.wanted.dtype.kind == "f":
            is_mask = widened(self.wanted) <= _MASK
            # A mask is a constant that swallows what is added to it. Large results are all unlike.
            if np.unique(self.wanted[is_mask]).size <= _FEW_MASKS:
                self.leave_out(Seen.SHRUNK_MASK, is_mask & (widened(got) <= _SHRUNK_MASK) & (got != self.wanted))
        self.found = self.against(self.got, self.wanted, self.slack)

    def leave_out(self, seen: Seen, where: Array) -> None:
        where = np.broadcast_to(where, self.wanted.shape)
        if where.any():
            self.excused[seen] += int(
                np.count_nonzero(where if self.slack is None else where & np.isfinite(self.slack))
            )
            self.slack = np.where(where, np.inf, 0.0 if self.slack is None else self.slack)

    def against(self, got: Any, wanted: Any, slack: Any = None) -> Difference:
        expected = self.expected
        slack = slack if np.shape(slack) == getattr(wanted, "shape", None) else None
        return difference(got, wanted, expected.tolerance, Leeway(slack, expected.peers, expected.share_of_peers))

    def differs_only(self, where: Array) -> bool:
        if where.all() or not where.any():
            return bool(where.any())
        slack = np.where(where, np.inf, 0.0 if self.slack is None else self.slack)
        return self.against(self.got, self.wanted, slack).mismatch is None

    def excuse(self, seen: Seen, found: Difference) -> None:
        """If `found`, which is the difference with that excuse, is none."""
        if found.mismatch is None and self.found.mismatch is not None:
            self.excused[seen] += max(round(self.found.mismatch.share * count_of(self.wanted)), 1)
            self.found = found

    @property
    def seen(self) -> Seen:
        if self.void is not None:
            return self.void
        return Seen.HOLDS if self.found.mismatch is None else self.expected.meaning_of(self.found.mismatch)


class _Hearing:
    def __init__(self, sample: Sample, outputs: Sequence[_Output], witnesses: Witnesses) -> None:
        self._sample, self._outputs, self._witnesses = sample, outputs, witnesses
        self._reorders = False

    @property
    def wrong(self) -> list[_Output]:
        return [output for output in self._outputs if output.seen is Seen.DIFFERS]

    def by_second_opinion(self) -> None:
        others = self._witnesses.second_opinion and self._witnesses.second_opinion()
        for output in self.wrong if others else ():
            if others and is_numeric(output.got, output.wanted) and is_numeric(output.got, others[output.place]):
                nearer = _nearer(output.got, output.wanted, others[output.place])
                output.excuse(Seen.ROUNDING, output.against(output.got, nearer, output.slack))

    def by_ties(self) -> None:
        baseline, subject, tolerance_of = (
            self._witnesses.baseline,
            self._witnesses.subject,
            self._witnesses.tolerance_of,
        )
        side, wrong = baseline or subject, self.wrong
        if side is None or tolerance_of is None:
            return
        if side.rest is not None:
            side = side.with_rest_joined()
        choices = ties.choices_before(side, [output.place for output in wrong])
        if not choices or (baseline and subject and self._by_a_replay(subject, baseline, choices, tolerance_of)):
            return
        others = {each.place: each.got if baseline else each.wanted for each in wrong}
        arrays = [others.get(place) for place in range(len(side.outputs))]
        shown = ties.shown_by_own_scores(side, choices, self._sample.feeds, arrays, tolerance_of)
        for output in wrong:
            if (where := shown[output.place]) is not None and where.shape == np.shape(output.wanted):
                slack = np.where(where, np.inf, 0.0 if output.slack is None else output.slack)
                output.excuse(Seen.TIE, output.against(output.got, output.wanted, slack))
                self._reorders |= output.seen is Seen.HOLDS and any(choice.reorders for choice in choices)

    def _by_a_replay(self, subject: Side, baseline: Side, choices: Sequence[Any], tolerance_of: ToleranceOf) -> bool:
        """Whether a replay has settled it, one way or the other."""
        replay = ties.replayed(subject, baseline, choices, self._sample.feeds, tolerance_of)
        if replay is None:
            return False
        for output in self.wrong:
            again = subject.runtime.target.conformed(replay.got[output.place], output.got, subject.runtime)
            # Showing inner values may hide a fault of the runtime, so it must give what it gave.
            if output.against(again, output.got).mismatch is not None:
                return False
        for output in self.wrong if replay.is_fair else ():
            wanted = replay.wanted[output.place]
            got = subject.runtime.target.conformed(output.got, wanted, subject.runtime)
            output.excuse(Seen.TIE, output.against(got, wanted, output.slack))
            self._reorders |= output.seen is Seen.HOLDS and replay.reorders
        return True

    @property
    def _is_in_float16(self) -> bool:
        subject = self._witnesses.subject
        return subject is not None and subject.is_in_half

    @property
    def _is_converted(self) -> bool:
        return self._witnesses.subject is not None and self._witnesses.subject.is_converted

    def by_fewer_digits(self) -> None:
        """Where the baseline moves as much once its values have the digits of float16. That excuses no overflow."""
        baseline = self._witnesses.baseline
        # Zeros have no last bits to change, so nothing else shows how noisy a quantized model is on them.
        if baseline is None or not (self._is_in_float16 or self._sample.values is Values.ZEROS):
            return
        for output in (each for each in self.wrong if is_numeric(each.got, each.wanted)):
            own = output.expected.tolerance
            is_noisy = own.is_quantized and not _DYNAMIC_QUANTIZERS.isdisjoint(baseline.region.operators)
            if math.isinf(own.overall) or (not is_noisy and (self._sample.given or not self._is_in_float16)):
                continue
            # On a flat input all elements round alike, so their errors do not average out.
            wider = _on_the_whole(own, 2 if is_noisy or self._sample.is_flat else 1)
            if difference(output.got, output.wanted, wider, Leeway(output.slack)).mismatch is not None:
                continue
            rounded = Rounding.of(baseline, self._sample).with_fewer_digits.get(baseline.outputs[output.place])
            if is_numeric(rounded, output.wanted) and _moves_as_much(rounded, output, by_elements=not is_noisy):
                output.void = Seen.QUANTIZATION_NOISE if is_noisy else Seen.AMPLIFIED

    def by_the_last_bits(self) -> None:
        """A small difference that a change in the last bits of the inputs makes too. That needs no run in double."""
        baseline, subject = self._witnesses.baseline, self._witnesses.subject
        if baseline is None or subject is None or subject.runtime is baseline.runtime or self._is_in_float16:
            return
        for output in (each for each in self.wrong if is_numeric(each.got, each.wanted)):
            own = output.expected.tolerance
            near = dataclasses.replace(own, relative=_FAR_OFF * own.relative, parts=())
            if own.is_coarse or difference(output.got, output.wanted, near, Leeway(output.slack)).mismatch is not None:
                continue
            runs = [run[baseline.outputs[output.place]] for run in Rounding.of(baseline, self._sample).nudged]
            if len(runs) > 1 and all(is_numeric(run, output.wanted) for run in runs):
                with np.errstate(all="ignore"):
                    moved = np.nan_to_num(
                        np.max([np.abs(widened(run) - runs[0]) for run in runs[1:]], axis=0), posinf=0
                    )
                slack = _OTHER_ROUNDING * moved + (0.0 if output.slack is None else output.slack)
                output.excuse(Seen.ROUNDING, output.against(output.got, output.wanted, slack))

    def by_higher_precision(self) -> None:
        baseline = self._witnesses.baseline
        # The baseline of a converted model may be that model, whose own overflow would then excuse it.
        if baseline is None or self._is_converted:
            return
        rounding = Rounding.of(baseline, self._sample)
        if self._is_in_float16 and not rounding.nudged:
            # Nothing suggests that the baseline's own rounding comes near that of float16.
            return
        for output in (each for each in self.wrong if is_numeric(each.got, each.wanted)):
            name = baseline.outputs[output.place]
            exact = rounding.exact.get(name) if _may_be_rounding(output, rounding, name) else None
            if exact is None or exact.values.shape != output.wanted.shape:
                continue
            with np.errstate(all="ignore"):
                spread = _OTHER_ROUNDING * exact.error
                is_rounded = ~(np.abs(widened(output.wanted) - widened(exact.values)) > 2 * spread) & (spread > 0)
                wanted = np.where(is_rounded, exact.values, output.wanted).astype(output.wanted.dtype)
            slack = 0.0 if output.slack is None else output.slack
            output.excuse(Seen.ROUNDING, output.against(output.got, wanted, output.slack))
            with_spread = output.against(output.got, wanted, slack + spread)
            if output.found.mismatch and not with_spread.mismatch and _is_mostly_rounding(output, wanted, spread):
                output.void = output.void if self._sample.given else Seen.CHAOTIC
            else:
                output.excuse(Seen.ROUNDING, with_spread)

    def by_the_input(self) -> None:
        """A generated input on which the baseline has no one answer is no evidence either way."""
        baseline = self._witnesses.baseline
        if baseline is None or self._sample.given:
            return
        rounding = Rounding.of(baseline, self._sample)
        for output in self.wrong:
            name, mismatch = baseline.outputs[output.place], output.found.mismatch
            assert mismatch is not None
            if self._is_converted and mismatch.aspect == "finite":
                continue
            if _is_chaotic(output, mismatch, [run[name] for run in rounding.nudged]):
                output.void = Seen.CHAOTIC
            elif mismatch.aspect != "type" and output.differs_only(rounding.undefined(name, output.wanted)):
                output.void = Seen.UNDEFINED
            elif self._is_in_the_last_bits_of_a_large_input(output):
                output.void = Seen.TOO_LARGE

    def _is_in_the_last_bits_of_a_large_input(self, output: _Output) -> bool:
        """Of one that the model carries through to an output, as a recurrent cell does with its state."""
        sample = self._sample
        fed = [reach.magnitude(sample, name) for name in sample.large_inputs if not reach.is_whole(sample, name)]
        floats = [each for each in self._outputs if is_numeric(each.got, each.wanted) and each.wanted.dtype.kind == "f"]
        if not fed or output not in floats:
            return False
        carried = min(max(fed), max(reach.largest(each.wanted) for each in floats))
        slack = np.full(output.wanted.shape, _LEAK_OF_A_GATE * carried) + (0 if output.slack is None else output.slack)
        return output.against(output.got, output.wanted, slack).mismatch is None

    def result(self) -> Compared:
        excused: Counter[Seen] = Counter()
        for output in self._outputs:
            if output.seen in policy.EXCUSES:
                excused[output.seen] += count_of(output.wanted)
            else:
                excused += output.excused + Counter({Seen.SMALL_PROBABILITY: output.found.small_probabilities})
        counted = [
            each.found.largest for each in self._outputs if each.seen in (Seen.HOLDS, Seen.DIFFERS, *_STILL_COMPARED)
        ]
        values = sum(count_of(output.wanted) for output in self._outputs)
        compared = Compared(
            self._sample, largest=max(counted, default=None), values=values, excused=excused, reorders=self._reorders
        )
        differing = (output for output in self._outputs if output.found.mismatch is not None)
        worst = max(
            differing, key=lambda output: (policy.verdict(output.seen), output.seen is Seen.TOO_LARGE), default=None
        )
        if worst is None:
            return compared
        return dataclasses.replace(compared, seen=worst.seen, output=worst.expected.name, mismatch=worst.found.mismatch)


def _may_be_rounding(output: _Output, rounding: Rounding, name: str) -> bool:
    """A run in double is dear. It is in vain where other roundings of the baseline come nowhere near the error."""
    mismatch, runs = output.found.mismatch, [run[name] for run in rounding.nudged]
    if mismatch is None or not mismatch.largest or len(runs) < 2 or not all(is_numeric(run, runs[0]) for run in runs):
        return True
    with np.errstate(all="ignore"):
        moved = max(float(np.nan_to_num(np.abs(widened(run) - widened(runs[0]))).max(initial=0)) for run in runs[1:])
    return not moved or moved * 100 >= mismatch.largest


def _on_the_whole(tolerance: Tolerance, factor: float) -> Tolerance:
    """Single elements may stray, and each part of the output must still be near."""
    parts = tuple((size, _on_the_whole(part, factor)) for size, part in tolerance.parts)
    return dataclasses.replace(tolerance, relative=math.inf, overall=factor * tolerance.overall, parts=parts)


def _moves_as_much(rounded: Any, output: _Output, *, by_elements: bool) -> bool:
    """In the norm, and `by_elements` in the worst element too."""
    is_counted = np.isfinite(output.wanted) & (True if output.slack is None else np.isfinite(output.slack))
    moved, off = (np.abs(widened(each) - widened(output.wanted))[is_counted] for each in (rounded, output.got))
    is_worst_alike = not by_elements or off.max(initial=0) <= 2 * moved.max(initial=0)
    return bool(is_worst_alike and np.linalg.norm(off) <= _LIKE_ROUNDING * np.linalg.norm(moved))


def _is_mostly_rounding(output: _Output, exact: Array, spread: Array) -> bool:
    """Then nothing is left to compare."""
    own_error = output.against(output.wanted, exact, output.slack).mismatch
    is_swamped = spread > _MOSTLY * usual_magnitude(output.wanted)
    return max(own_error.share if own_error else 0, float(np.mean(is_swamped))) > _MOSTLY


def _is_chaotic(output: _Output, mismatch: Mismatch, runs: Sequence[Any]) -> bool:
    """Whether the last bits of the inputs change the baseline about as much as the two runs differ."""
    if not mismatch.is_about_values and (output.expected.has_known_shape or mismatch.aspect == "type"):
        return False
    moves = filter(None, (output.against(run, runs[0], output.slack).mismatch for run in runs[1:]))
    is_far = (moved for moved in moves if (moved.largest or np.inf) >= _CHAOTIC_SHARE * (mismatch.largest or 0))
    return any(moved.share >= _CHAOTIC_SHARE * mismatch.share or mismatch.index is None for moved in is_far)


def _nearer(got: Array, one: Array, other: Array) -> Array:
    """Of two opinions on each element, the one that is nearer to what was got."""
    with np.errstate(all="ignore"):
        other, real = np.asarray(other).astype(got.dtype), widened(got)
        is_nearer = (other == got) | (np.abs(widened(other) - real) < np.abs(widened(one) - real))
        return np.where(is_nearer | ~np.isfinite(widened(one)), other, one)

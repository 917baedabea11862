"""What is asked of each output on each sample, for one claim."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.facts import RANDOM
from ..graph.view import Value
from ..inference.operators import Trait, any_has_trait
from ..running.candidate import Candidate, fed_values
from ..running.samples import Edge, Sample, Values
from ..running.sides import Side
from ..sizes import algebra
from . import lineage, masks, reach, tasks
from .claims import Claim
from .compare import Expected, holds_a_mask
from .evidence import Seen
from .inputs.uses import uses_of
from .lineage import Lineage
from .tasks import Pair
from .tolerance import Distance, Standard, Tolerance

_PLAINLY_WRONG = 0.2
_TIMES_THE_GIVEN_ERROR, _NO_ERROR = 100, 1e-4
_FAR_PAST = 4
_PEERS = 8
# On zeros, or where large numbers shut its gates, an output may be nothing but rounding. Its usual size tells that.
_SHARE_OF_PEERS = 0.1


@dataclass(frozen=True)
class Terms:
    candidate: Candidate
    claim: Claim
    subject: Side
    standard: Standard
    promised_bits: Callable[[str], int]
    """Below 2 to this power, a wide integer input must be right. Above it, a needs line may say where it is."""
    by_task: bool = True
    """`--mask` and `--metric` apply. They never do to our own rewrites."""
    other_lineages: Mapping[str, Lineage] = field(default_factory=dict)
    """In the model on the other side, by our names."""

    @property
    def title(self) -> str:
        is_baseline = self.subject.runtime is self.candidate.runtimes.baseline
        what = "the two parts in a row" if self.subject.rest else "the result"
        if self.candidate.awaits_conversion:
            what = "the model before its conversion"
        return f"{what} in {self.subject.runtime}" + (
            " with its optimizer on" if is_baseline and self.subject.optimize else ""
        )

    def tolerance_of(self, name: str) -> Tolerance:
        own = lineage.of_result(self.candidate).get(name) or lineage.of_repaired(self.candidate).get(name, Lineage())
        return self.standard.tolerance(own.joined(self.other_lineages.get(name, Lineage())))

    @cached_property
    def bounded(self) -> Mapping[Value, Sequence[Any]]:
        return tasks.bounds_by_output(self.candidate) if self.by_task else {}

    def expected(self, pair: Pair, pairs: Sequence[Pair]) -> list[Expected]:
        sample = pair.sample
        peers = [other for other in pairs if other.sample.is_usual and other.sample.given == sample.given]
        if sample.values is Values.ALIKE:
            # The gap between its inputs is far smaller than the usual one, and must be right all the same.
            peers = []
        is_measured = sample.given or (sample.is_usual and not any(other.sample.given for other in pairs))
        has_nan = not sample.is_usual and any(map(_holds_nan, pair.wanted))
        found = []
        for place, (output, wanted) in enumerate(zip(self.candidate.outputs, pair.wanted)):
            tolerance, got = self.tolerance_of(output.name), pair.got[place] if place < len(pair.got) else None
            left_out = {}
            if self.by_task and (masked := masks.left_out(self.candidate, sample.feeds, output, wanted)) is not None:
                left_out[Seen.MASKED] = masked
            undefined = _undefined(sample, got, wanted, [peer.wanted[place] for peer in peers])
            if undefined is not None:
                left_out[Seen.NAN_OR_INFINITY] = undefined
            beyond = self._beyond(sample, tolerance)
            if has_nan and output.fact.dtype in dtypes.INTEGERS and not beyond:
                # Runtimes differ on the place of the largest among NaN.
                beyond = Seen.NAN_OR_INFINITY if self._is_chosen_by_scores(output) else None
            spreads_nan = undefined is not None and not sample.is_usual
            found.append(
                Expected(
                    output.name,
                    wanted,
                    tolerance,
                    left_out,
                    [peer.wanted[place] for peer in peers[:_PEERS]],
                    _SHARE_OF_PEERS if sample.is_silent or sample.large_inputs else 0.0,
                    is_random=self._is_random_on_both_sides(output) and not self._draws_alike(pair),
                    has_known_shape=algebra.shape_on_inputs(output.fact.shape),
                    may_shrink_masks=(tolerance.is_coarse or self.standard.distance is Distance.SOURCE)
                    and (not sample.large_inputs or any(holds_a_mask(peer.wanted[place]) for peer in peers)),
                    if_off=beyond or self._if_off(pair, pairs, output, tolerance, is_measured=is_measured),
                    if_broken=beyond or (Seen.NAN_OR_INFINITY if spreads_nan else Seen.DIFFERS),
                )
            )
        return found

    def _is_chosen_by_scores(self, output: Value) -> bool:
        return any_has_trait(self.candidate.region.part([output.name]).operators, Trait.ORDERS)

    def _is_random_on_both_sides(self, output: Value) -> bool:
        """A Dropout that was left on is a fault where the source has none, or gave the values to expect."""
        is_own_baseline = self.standard.distance is not Distance.SOURCE
        in_source = self.other_lineages.get(output.name, Lineage()).is_random
        return bool(output.fact.marks & RANDOM) and (is_own_baseline or in_source)

    def _draws_alike(self, pair: Pair) -> bool:
        """The reference does not seed every random operator, and no two runtimes draw alike."""
        runtime = self.subject.runtime
        is_own_version = pair.baseline is not None and pair.baseline.runtime is runtime and not self.by_task
        return is_own_version and runtime is not self.candidate.runtimes.reference

    def if_it_stops(self, pair: Pair) -> Seen:
        sample = pair.sample
        if sample.edge is Edge.UNSOLVED and self.subject.runtime is not self.candidate.runtimes.evaluators[0]:
            return Seen.OUTSIDE_ITS_NEEDS
        random = (output.fact for output in self.candidate.outputs if output.fact.marks & RANDOM)
        has_random_size = not all(algebra.shape_on_inputs(fact.shape) for fact in random)
        is_unusual = sample.values not in (Values.GIVEN, Values.PLAIN) and not sample.switches
        if has_random_size and is_unusual and not self._draws_alike(pair):
            # On unusual numbers, such as a huge scale of noise, another draw may ask for a size without end.
            return Seen.RANDOM
        return self._beyond(sample, None) or Seen.STOPS

    def _beyond(self, sample: Sample, tolerance: Tolerance | None) -> Seen | None:
        """Why nothing is promised on this sample, if nothing is."""
        if sample.values is Values.MISSING and not self._reads_its_nan(sample):
            return Seen.NAN_OR_INFINITY
        if not sample.given and reach.outgrows_an_input(self.candidate, sample):
            return Seen.TOO_LARGE
        is_coarse = self.standard.distance is Distance.HALF_DEVICE if tolerance is None else tolerance.is_coarse
        is_coarse |= tolerance is not None and reach.share_of_a_limit(self.candidate, sample) > 1
        for name in sample.large_inputs:
            if is_coarse or (
                reach.is_whole(sample, name) and reach.magnitude(sample, name) >= 1 << self.promised_bits(name)
            ):
                return Seen.TOO_LARGE
        return None

    def _reads_its_nan(self, sample: Sample) -> bool:
        """Whether the model tests for it. The spec does not say what most operators make of a NaN."""
        inputs = (v for v in fed_values(self.candidate.outcome) if v.fact.dtype in dtypes.FLOATS)
        return all(uses_of(value).reads_nan for value in inputs if np.isnan(sample.feeds[value.name]).any())

    def _if_off(
        self, pair: Pair, pairs: Sequence[Pair], output: Value, tolerance: Tolerance, *, is_measured: bool
    ) -> Seen:
        sample, is_conversion = pair.sample, self.standard.distance is Distance.SOURCE
        is_bounded = output in self.bounded and not output.fact.marks & RANDOM
        if is_measured:
            return Seen.LEFT_TO_A_METRIC if is_bounded else Seen.DIFFERS
        if tolerance.is_quantized and (is_conversion or is_bounded) and self._is_unlike_real_inputs(sample):
            return Seen.UNCALIBRATED
        scores = tasks.scored(self.candidate, [pair]).get(output) if is_bounded else None
        if scores is None:
            return Seen.DIFFERS
        if all(bound.holds_at(scores.value(bound.name)) for bound in self.bounded[output]):
            return Seen.LEFT_TO_A_METRIC
        # The user's inputs decide a metric. On others, an error far above that on theirs is another model.
        on_given = tasks.scored(self.candidate, [each for each in pairs if each.sample.given]).get(output)
        if on_given is None:
            return Seen.DIFFERS
        allowed = _PLAINLY_WRONG if tolerance.is_coarse or not is_conversion else 0.0
        if is_conversion:
            allowed = max(allowed, _TIMES_THE_GIVEN_ERROR * max(on_given.value("relative"), _NO_ERROR))
        return Seen.UNCALIBRATED if scores.value("relative") <= allowed else Seen.DIFFERS

    def _is_unlike_real_inputs(self, sample: Sample) -> bool:
        """A quantizer was calibrated on real inputs, and must also take a stated range that reaches far past them."""
        ranges, given = self.candidate.options.ranges, [each for each in self.candidate.samples if each.given]
        if not given:
            return not (sample.values is Values.PLAIN or sample.switches or ranges)
        stated = (name for name in ranges if name in sample.feeds)
        return not any(
            reach.magnitude(sample, name) > _FAR_PAST * max(reach.magnitude(each, name) for each in given)
            for name in stated
        )


def _holds_nan(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f" and bool(np.isnan(output).any())


def _undefined(sample: Sample, got: Any, wanted: Any, peers: Sequence[Any]) -> Any:
    """Where the baseline fails on a generated input, and the result does not follow it. None if it does not fail."""
    if sample.given or not isinstance(wanted, np.ndarray) or wanted.dtype.kind != "f" or np.isfinite(wanted).all():
        return None
    # An infinity that the usual inputs give too is a mask.
    is_a_mask = any(isinstance(peer, np.ndarray) and np.isinf(peer).any() for peer in peers)
    fails = np.isnan(wanted) if is_a_mask else ~np.isfinite(wanted)
    if not fails.any():
        return None
    if np.shape(got) != wanted.shape or got.dtype.kind != "f":
        return fails
    return fails & ~((got == wanted) | (np.isnan(got) & np.isnan(wanted)))

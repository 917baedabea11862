"""Holds the result against one baseline on all samples: the original, `--expect`, `--against`, or in a target."""

from __future__ import annotations

import dataclasses
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..graph import dtypes
from ..results import Comparison, Measurement
from ..running.candidate import fed_values
from ..running.samples import Edge, Sample, Values
from ..runtimes.worker import RunError
from . import lineage, masks, policy, quiet, reach, tasks, wording
from .claims import MEETS_METRICS
from .compare import Compared, Expected, Witnesses, compare
from .dead_columns import dead_column
from .elements import ANY, Mismatch, is_informative, is_numeric
from .evidence import Evidence, InputBound, Seen
from .tasks import Pair
from .terms import Terms
from .tolerance import Distance

# Inputs that line up with the weights give far larger sums than noise of the same magnitude.
_SAFE_SHARE = 0.125


@dataclass(frozen=True)
class Wrong:
    """What speaks against a claim."""

    seen: Seen
    sample: Sample
    baseline: str
    output: str = ""
    mismatch: Mismatch | None = None
    error: RunError | None = None
    inner_values: tuple[str, ...] = ()
    """Where the outputs showed nothing, those that were compared."""


class Match:
    """It stops at the first sample that is refused. `measured` are the pairs for the metrics, if not the usual ones."""

    def __init__(
        self, terms: Terms, pairs: Sequence[Pair], measured: Sequence[Pair] | None = None, *, explains: bool = True
    ) -> None:
        self.terms, self.pairs, self._explains = terms, pairs, explains
        self.measured = tasks.to_measure([p for p in pairs if p.error is None]) if measured is None else measured
        self.compared: list[tuple[Pair, Compared]] = []
        for pair in pairs:
            self.compared.append((pair, self._compared(pair)))
            if self.compared[-1][1].is_refused:
                break
        self.measurements: list[Measurement] = []
        if terms.by_task and self.measured:
            self.measurements = tasks.measured(terms.candidate, terms.title, self.measured[0].title, self.measured)
        self._has_compared_scores = False
        self.wrong = next(self._wrongs(), None)

    def _compared(self, pair: Pair) -> Compared:
        terms = self.terms
        if pair.error is not None:
            return Compared(pair.sample, terms.if_it_stops(pair))
        witnesses = Witnesses(pair.baseline, terms.subject, terms.tolerance_of) if self._explains else None
        return compare(pair.sample, pair.got, terms.expected(pair, self.pairs), witnesses)

    def _wrongs(self) -> Iterator[Wrong]:
        for missed in (each for each in self.measurements if not each.holds):
            mismatch = Mismatch("metric", missed, largest=missed.value)
            yield Wrong(Seen.MISSES_A_BOUND, self.measured[0].sample, missed.baseline, missed.output, mismatch)
        yield from (_wrong(pair, compared) for pair, compared in self.compared if compared.is_refused)
        yield from self._dead_columns()
        yield from self._wrong_scores() if self._explains else ()
        chaotic = [(pair, compared) for pair, compared in self.compared if compared.seen is Seen.CHAOTIC]
        if chaotic and not any(self._is_telling(pair, compared) for pair, compared in self.compared):
            yield dataclasses.replace(_wrong(*chaotic[0]), seen=Seen.NO_EVIDENCE)

    @property
    def worth_mending(self) -> Wrong | None:
        """What refuses nothing, and a lowering may still cure."""
        missing = (pair for pair in self.compared if pair[0].sample.values is Values.MISSING)
        return next((_wrong(*pair) for pair in missing if pair[1].seen is Seen.NAN_OR_INFINITY), None)

    def _dead_columns(self) -> Iterator[Wrong]:
        terms, pairs = self.terms, tasks.to_measure([pair for pair in self.pairs if pair.error is None])
        expected = [terms.expected(pair, self.pairs) for pair in pairs]
        for place, output in enumerate(terms.candidate.outputs if pairs else ()):
            first = expected[0][place]
            if output.fact.dtype not in dtypes.FLOATS or first.is_random:
                continue
            if output in terms.bounded or first.tolerance.is_quantized:
                sides = [(pair.got[place], each[place]) for pair, each in zip(pairs, expected)]
                runs = [(got, _without_left_out(each)) for got, each in sides if is_numeric(got, each.values)]
                if mismatch := dead_column(runs, first.tolerance):
                    yield Wrong(Seen.DIFFERS, pairs[0].sample, pairs[0].title, output.name, mismatch)

    def _wrong_scores(self) -> Iterator[Wrong]:
        terms, usual = self.terms, tasks.to_measure([pair for pair in self.pairs if pair.error is None])[:2]
        baseline = usual[0].baseline if usual and terms.by_task else None
        if baseline is None:
            return
        silent = [
            baseline.outputs[place]
            for place, output in enumerate(terms.candidate.outputs)
            if quiet.is_quiet([pair.wanted[place] for pair in usual], terms.tolerance_of(output.name))
        ]
        if not silent:
            return
        scores = quiet.scores_behind(baseline.region, silent, lineage.of_region(baseline.region))
        names, feeds = [name for name in scores if name in terms.subject.names], [pair.sample.feeds for pair in usual]
        inner = [dataclasses.replace(side, output_names=names, memory={}) for side in (baseline, terms.subject)]
        for pair, wanted, got in zip(usual, *(side.values(names, feeds) for side in inner)) if names else ():
            if not wanted or not got:
                continue
            runtime, self._has_compared_scores = terms.subject.runtime, True
            arrays = [runtime.target.conformed(got[name], wanted[name], runtime) for name in names]
            expected = [
                Expected(name, wanted[name], terms.tolerance_of(name).in_any_type, may_shrink_masks=True)
                for name in names
            ]
            compared = compare(pair.sample, arrays, expected, Witnesses(inner[0], inner[1], terms.tolerance_of))
            if compared.is_refused and not terms.bounded:
                yield dataclasses.replace(_wrong(pair, compared), inner_values=tuple(names))

    def _is_telling(self, pair: Pair, compared: Compared) -> bool:
        """Zeros and empty tensors pass through many a fault."""
        is_varied = not pair.sample.is_silent and pair.sample.edge in (Edge.NONE, Edge.SIZE)
        return is_varied and compared.seen is not Seen.CHAOTIC and _has_compared(pair, compared)

    @property
    def has_evidence(self) -> bool:
        if any(compared.excused.get(Seen.RANDOM) for _, compared in self.compared):
            # That a target runs it is worth something. That a source has the same shapes is not.
            is_source = self.terms.standard.distance is Distance.SOURCE
            return not is_source or any(self._is_telling(*each) for each in self.compared)
        return self._has_compared_scores or any(_has_compared(*each) for each in self.compared)

    @property
    def reordered_share(self) -> float:
        """Of the usual samples."""
        usual = [compared.reorders for pair, compared in self.compared if pair.sample.is_usual]
        return sum(usual) / max(len(usual), 1)

    @cached_property
    def mask_advice(self) -> str:
        """Where all that differs lies at the zeros of an input."""
        terms, wrong = self.terms, self.wrong
        if wrong is None or wrong.mismatch is None or not terms.by_task or wrong.inner_values:
            return ""
        pairs = [pair for pair in self.pairs if pair.sample is wrong.sample or pair in self.measured]
        for name in masks.possible_masks(terms.candidate, wrong.sample.feeds):
            options = dataclasses.replace(terms.candidate.options, masks={**terms.candidate.options.masks, name: 0})
            masked = dataclasses.replace(terms, candidate=dataclasses.replace(terms.candidate, options=options))
            if Match(masked, pairs, explains=False).wrong is None:
                return (
                    f"it differs only where {name!r} is 0; if that is padding, pass --mask {shlex.quote(f'{name}=0')}"
                )
        return ""

    def evidence(self) -> Iterator[Evidence]:
        """All but the refusal, whose words and node the caller knows best."""
        claim, has_missed = self.terms.claim, any(not each.holds for each in self.measurements)
        for pair, compared in self.compared:
            if compared.values or compared.is_refused:
                matches = not (compared.is_refused or has_missed or (self.wrong and self.wrong.sample is pair.sample))
                yield Evidence(claim, Seen.RECORDED, detail=comparison(self.terms.title, pair.title, compared, matches))
        yield from self._excuses()
        yield from self._masked_throughout()
        for measurement in self.measurements:
            seen = Seen.HOLDS if measurement.bound is not None and measurement.holds else Seen.RECORDED
            yield Evidence(MEETS_METRICS, seen, detail=measurement)
        if self.wrong is None and self.has_evidence:
            yield Evidence(claim, Seen.HOLDS)
            yield from (Evidence(claim, Seen.NEEDS, detail=bound) for bound in self._needs())

    def _masked_throughout(self) -> Iterator[Evidence]:
        candidate, pairs = self.terms.candidate, [pair for pair in self.measured if pair.error is None]
        for place, output in enumerate(candidate.outputs) if self.terms.by_task and pairs else ():
            found = (masks.left_out(candidate, pair.sample.feeds, output, pair.wanted[place]) for pair in pairs)
            if all(where is not None and where.size and where.all() for where in found):
                text, advice = (
                    f"--mask leaves out all of {output.name!r}",
                    "give the number that the mask holds at padding",
                )
                yield Evidence(self.terms.claim, Seen.NO_EVIDENCE, text, "no-evidence", advice)

    def _excuses(self) -> Iterator[Evidence]:
        counts: Counter[Seen] = Counter()
        texts: dict[Seen, str] = {}
        for pair, compared in self.compared:
            counts.update(compared.excused)
            for seen in dict.fromkeys([*compared.excused, compared.seen]):
                if seen in policy.EXCUSES and seen not in texts:
                    texts[seen] = wording.of_excuse(seen, self.terms.title, pair, compared)
        return (Evidence(self.terms.claim, seen, text, count=counts[seen]) for seen, text in texts.items())

    def _needs(self) -> Iterator[InputBound]:
        candidate = self.terms.candidate
        if candidate.precision and self.terms.subject.runtime is candidate.runtimes.baseline:
            # It has run the usual samples only, and hides what rounding does to the others.
            return
        failed, held = [], []
        for pair, compared in self.compared:
            if _is_too_large(compared) or reach.share_of_a_limit(candidate, pair.sample) > _SAFE_SHARE:
                failed.append(pair.sample)
            elif compared.seen in (Seen.HOLDS, Seen.LEFT_TO_A_METRIC) and _has_compared(pair, compared):
                # The end of a scale alone says nothing of the numbers in between.
                held += [] if pair.sample.is_extra and pair.sample.large_inputs else [pair.sample]
        is_half = self.terms.standard.distance is Distance.HALF_DEVICE
        if is_half and (fitted := reach.fitted_to(candidate)):
            held = reach.without_the_headroom(held)
            yield from reach.of_a_rescaled_model(candidate, held, fitted)
        is_open = is_half and not any(sample.given for sample in candidate.samples)
        floats = (
            value
            for value in fed_values(candidate.outcome)
            if (value.fact.element or value.fact).dtype in dtypes.FLOATS and is_open
        )
        for bound in reach.bounds(held, failed, [v.name for v in floats if v.name not in candidate.options.ranges]):
            # In the baseline's own runtime the ranges are a proof, and reach further than the runs that held.
            is_proved = bound.is_whole and self.terms.subject.runtime is candidate.runtimes.baseline
            promised = 1 << self.terms.promised_bits(bound.name) if is_proved and not candidate.has_float16 else 0
            yield dataclasses.replace(bound, magnitude=max(bound.magnitude, promised))


def comparison(subject: str, baseline: str, compared: Compared, matches: bool) -> Comparison:
    sizes = {str(symbol): size for symbol, size in compared.sample.sizes.items()}
    return Comparison(subject, baseline, sizes, compared.largest, matches, compared.values, compared.compared_values)


def _wrong(pair: Pair, compared: Compared) -> Wrong:
    return Wrong(compared.seen, pair.sample, pair.title, compared.output, compared.mismatch, pair.error)


def _is_too_large(compared: Compared) -> bool:
    return compared.seen is Seen.TOO_LARGE or Seen.TOO_LARGE in compared.excused


def _has_compared(pair: Pair, compared: Compared) -> bool:
    if pair.sample.expected is not None and pair.baseline is None and pair.error is None and not compared.excused:
        # The user may expect nothing to be found.
        return True
    return compared.compared_values > 0 and any(is_informative(each) for each in pair.wanted if each is not ANY)


def _without_left_out(expected: Expected) -> np.ndarray:
    values = np.asarray(expected.values, np.float64)
    for where in expected.left_out.values():
        values = np.where(where, np.nan, values)
    return values

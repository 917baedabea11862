"""Finds the fastest or the smallest mix of precisions that meets the bounds."""

from __future__ import annotations

import bisect
import dataclasses
import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from ...results import MendingStep
from ...running.candidate import Candidate
from ..reference import Reference
from . import samples, speed, traces, trials
from .blame import Blame
from .choice import Goal, Option, choose
from .forms import FoldedWeights
from .halves import HalfNode
from .mixes import Mixer
from .prices import Move, Prices
from .samples import Parts
from .sites import Cure, Mix, Site
from .trials import Trial

_TITLES = {
    Cure.FASTER_FORM: "in a faster form",
    Cure.PER_CHANNEL: "with a scale for each channel",
    Cure.NEW_RANGE: "with a new range",
    Cure.EQUALIZED: "equalized",
    Cure.MORE_BITS: "with more bits",
    Cure.MOST_BITS: "with 16 bits",
    Cure.IN_FLOAT: "in float",
}
# Each is kept below this share of the earlier error. A larger error may hide the gain of finer scales.
_FREE = {Cure.PER_CHANNEL: 1.25, Cure.NEW_RANGE: 1.0}
# Where size decides, curing every site counts as this share of the model's bytes, so that few are touched.
_PRICE_OF_SITES = 0.1
# Where time decides, twice the bytes count as this share of the float model's time.
_PRICE_OF_BYTES = 0.05
# Its factors suit the samples of the search. On others, a channel may be larger than it ever was on those.
_OPTIMISM_OF_EQUALIZING = 1.15
_TRIALS_IN_RESERVE = 12
_SHORT_RUN = 1e-3

_Key = frozenset[tuple[Site, Cure]]


class MixSearch:
    def __init__(self, candidate: Candidate, reference: Reference, mixer: Mixer, parts: Parts) -> None:
        self._candidate, self._mixer, self._parts = candidate, mixer, parts
        self.steps: list[MendingStep] = []
        self._trials: dict[_Key, Trial] = {}
        """By the mix that was asked for."""
        self._tries: dict[_Key, Option] = {}
        """By the mix that was written, which lacks what would change nothing."""
        self._slowest = 0.0
        self._aim = 1.0
        self._forms: Mix = dict.fromkeys(mixer.forms, Cure.FASTER_FORM)
        theirs, runtime = reference.model, candidate.own_runs.runtime
        feeds = reference.feeds(parts.shortest.feeds)
        self._reference = speed.estimate(traces.traced(theirs.executor, runtime, theirs.result.skeleton, feeds)[0])

    @cached_property
    def goal(self) -> Goal:
        times = filter(None, (self._reference, speed.estimate(self.trial({}).steps)))
        if self._reference is None or max(each.at(self._parts.batch) for each in times) < _SHORT_RUN:
            return Goal.SIZE_ALONE
        return Goal.SPEED if self._candidate.options.prefer == "speed" else Goal.SIZE

    def run(self, aim: float, rejected: Sequence[Option]) -> Option | None:
        """A mix whose excess is at most `aim`, else the most exact that meets the bounds at all."""
        self._aim = aim
        base, is_enough = self._with_free_cures()
        has_integers = not all(isinstance(site, HalfNode) for site in self._mixer.sites)
        if self.goal is not Goal.SIZE_ALONE and has_integers:
            self._try_fast_mixes(base, is_enough=is_enough)
        fastest = choose(self._meeting(rejected), Goal.SPEED)
        if not is_enough and (self.goal is not Goal.SPEED or fastest is None or not fastest.is_faster):
            self._try_small_mixes(base)
        holding = [option for option in self._open(rejected) if option.trial.holds]
        most_exact = min(holding, key=lambda option: option.trial.excess, default=None)
        return choose(self._meeting(rejected), self.goal) or most_exact

    def _open(self, rejected: Sequence[Option]) -> list[Option]:
        return [
            each for each in self._tries.values() if each.mix and each not in rejected and self._is_quantized(each.mix)
        ]

    def _meeting(self, rejected: Sequence[Option]) -> list[Option]:
        return [option for option in self._open(rejected) if option.trial.meets(self._aim)]

    def _is_quantized(self, mix: Mix) -> bool:
        weights = [site for site in self._mixer.sites if site.is_weight] or self._mixer.sites
        return any(mix.get(site) is not Cure.IN_FLOAT for site in weights)

    def _meets(self, mix: Mix) -> bool:
        return self.trial(mix).meets(self._aim)

    def _is_late(self) -> bool:
        return self._candidate.runtimes.deadline.remaining < _TRIALS_IN_RESERVE * self._slowest

    def trial(self, mix: Mix) -> Trial:
        asked = frozenset(mix.items())
        if asked not in self._trials:
            found = self._tried(mix)
            unfused = speed.dequantized_weights(found.steps)
            if unfused and any(isinstance(site, FoldedWeights) for site in mix):
                rest = {site: cure for site, cure in mix.items() if not isinstance(site, FoldedWeights)}
                folded = self._tried({**rest, FoldedWeights(unfused): Cure.FASTER_FORM})
                found = folded if folded.scores else found
            self._trials[asked] = found
        return self._trials[asked]

    def _tried(self, mix: Mix) -> Trial:
        start = time.monotonic()
        model, mix = self._mixer.written(mix)
        key = frozenset(mix.items())
        if key in self._tries:
            return self._tries[key].trial
        counts = Counter(mix.values())
        title = ", ".join(f"{counts[cure]} {_TITLES[cure]}" for cure in sorted(counts)) or "as it is"
        self._candidate.executor.progress(f"trying it {'with ' * bool(mix)}{title}")
        pairs = self._parts.searched
        found = trials.run(self._candidate, model, pairs, optimize=True, traced=self._parts.shortest.feeds)
        if not mix and not found.scores:
            # A cure may remove what the optimizer fails on.
            found = trials.run(self._candidate, model, pairs, optimize=False)
        if Cure.EQUALIZED in counts:
            found = dataclasses.replace(found, optimism=_OPTIMISM_OF_EQUALIZING)
        self._slowest = max(self._slowest, time.monotonic() - start)
        if found.scores:
            own, (bound, value) = speed.estimate(found.steps), found.furthest
            relative = round(own.over(self._reference, self._parts.batch), 3) if own and self._reference else None
            self._tries[key] = Option(mix, found, relative, len(self.steps))
            shown = value if math.isfinite(value) else None
            self.steps.append(
                MendingStep(title, bound.name, shown, bound.bound, found.bytes, found.seconds, relative_time=relative)
            )
        return found

    def mark_chosen(self, option: Option) -> None:
        self.steps[option.place] = dataclasses.replace(self.steps[option.place], is_chosen=True)

    def _with_free_cures(self) -> tuple[Mix, bool]:
        """The cures that keep the size and the kernels, and whether they are enough."""
        mix: dict[Site, Cure] = {}
        for cure in _FREE:
            sites = [site for site in self._mixer.sites if cure in site.cures]
            everywhere = mix | dict.fromkeys(sites, cure)
            if sites and self._meets(everywhere):
                return self._fewest(mix, self._by_size(self._moves(sites, mix, everywhere))), True
            if self.trial(everywhere).excess < _FREE[cure] * self.trial(mix).excess:
                mix = everywhere
        return mix, False

    def _try_fast_mixes(self, base: Mix, *, is_enough: bool) -> None:
        quicker = {**self._forms, **dict.fromkeys(self._prices.slow, Cure.IN_FLOAT)}
        if not is_enough:
            equalized = {**base, **dict.fromkeys(self._mixer.with_outliers, Cure.EQUALIZED)}
            base = equalized if self.trial(equalized).excess < self.trial(base).excess else base
        found: Mix = {**base, **quicker}
        if not self._meets(found):
            per_byte = _PRICE_OF_BYTES / self.trial({}).bytes
            found = self._fewest(found, self._prices.ordered(found, self._costly_moves(base), per_byte))
        # A quantizer that no kernel needs takes time too.
        self.trial({**found, **dict.fromkeys(self._prices.needless(found), Cure.IN_FLOAT)})

    def _try_small_mixes(self, base: Mix) -> None:
        found = self._fewest(base, self._by_size(self._costly_moves(base)))
        if self.goal is not Goal.SIZE_ALONE:
            self.trial({**found, **self._forms})

    @cached_property
    def _prices(self) -> Prices:
        candidate, mixer = self._candidate, self._mixer
        runtime, feeds = candidate.own_runs.runtime, self._parts.shortest.feeds
        steps, _ = traces.traced(candidate.executor, runtime, mixer.without_kernels({}), feeds, optimize=False)
        return Prices(mixer.plain, mixer.sites, steps)

    @cached_property
    def _blame(self) -> Blame:
        probes = samples.probes(
            self._candidate, self._parts.searched, self._reference.of_a_row if self._reference else 0
        )
        return Blame(self._candidate, self._mixer, probes, self.trial({}), self._is_late)

    def _costly_moves(self, base: Mix) -> list[Move]:
        """Each site goes one step further, until that is enough: to more bits, and a weight last to floats."""
        moves: list[Move] = []
        while not moves or not self._meets(base):
            further = {}
            for site in self._mixer.sites:
                if cures := [cure for cure in site.cures if cure > max(base.get(site, 0), Cure.EQUALIZED)]:
                    further[site] = cures[0]
            if not further:
                break
            spared = {site: cure for site, cure in further.items() if cure < Cure.IN_FLOAT or not site.is_weight}
            further = spared or further
            moves += self._moves(list(further), base, further)
            base = {**base, **further}
        return moves

    def _moves(self, sites: Sequence[Site], before: Mix, after: Mix) -> list[Move]:
        allowed = self._aim / max(self.trial(before).excess, self._aim)
        moves = []
        for site, share in self._blame.shares(sites, before, allowed).items():
            added = site.added_bytes(after[site]) - (site.added_bytes(before[site]) if site in before else 0)
            moves.append(Move(site, after[site], share, added))
        return moves

    def _by_size(self, moves: Sequence[Move]) -> list[Move]:
        price = _PRICE_OF_SITES * self.trial({}).bytes / len(self._mixer.sites)
        return sorted(moves, key=lambda move: -move.loss / (move.bytes + price))

    def _fewest(self, base: Mix, moves: Sequence[Move]) -> Mix:
        """After the shortest run of the moves that is enough, or else the longest that leaves it quantized."""
        counts = range(1, len(moves) + 1)
        enough = bisect.bisect_left(counts, True, key=lambda n: not self._is_quantized(_after(base, moves[:n])))
        too_few = -1
        if self._meets(_after(base, moves[:enough])):
            while enough - too_few > 1 and not self._is_late():
                middle = (enough + too_few) // 2
                enough, too_few = (middle, too_few) if self._meets(_after(base, moves[:middle])) else (enough, middle)
        return _after(base, moves[:enough])


def _after(base: Mix, moves: Sequence[Move]) -> Mix:
    mix = dict(base)
    for move in moves:
        mix[move.site] = max(move.cure, mix.get(move.site, move.cure))
    return mix

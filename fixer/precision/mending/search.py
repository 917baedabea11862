"""Finds a cheap mix of precisions that meets the bounds."""

from __future__ import annotations

import bisect
import dataclasses
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ... import limits
from ...judge.tasks import Pair
from ...results import MendingStep
from ...running.candidate import Candidate
from . import trials
from .mixes import Mixer
from .sites import Cure, Mix, Site
from .trials import Trial

_TITLES = {
    Cure.PER_CHANNEL: "with a scale for each channel",
    Cure.NEW_RANGE: "with a new range",
    Cure.MORE_BITS: "with more bits",
    Cure.IN_FLOAT: "in float",
}
# Each is kept below this share of the earlier error. A larger error may hide the gain of finer scales.
_FREE = {Cure.PER_CHANNEL: 1.25, Cure.NEW_RANGE: 1.0}
# A group of sites with a smaller share of the error that is allowed is not told apart.
_NEGLIGIBLE = 0.05
# Leaving every integer kernel counts as much as this share of the model's bytes.
_PRICE_OF_SPEED = 0.1
_TRIALS_IN_RESERVE = 12


@dataclass(frozen=True)
class _Move:
    site: Site
    cure: Cure
    worth: float
    """The error that it removes, for each byte that it costs."""


class MixSearch:
    """`pairs` judge a mix. `probes` are fewer, and measure what single sites add."""

    def __init__(self, candidate: Candidate, mixer: Mixer, pairs: Sequence[Pair], probes: Sequence[Pair]) -> None:
        self._candidate, self._mixer, self._pairs, self._probes = candidate, mixer, pairs, probes
        self.steps: list[MendingStep] = []
        self._trials: dict[frozenset[tuple[Site, Cure]], Trial] = {}
        self._places: dict[frozenset[tuple[Site, Cure]], int] = {}
        self._losses: dict[frozenset[tuple[Site, Cure]], list[float]] = {}
        self._in_float: Mix = dict.fromkeys(mixer.sites, Cure.IN_FLOAT)
        self._slowest = 0.0
        self._aim = 1.0

    def run(self, aim: float) -> Mix | None:
        """A mix whose excess is at most `aim`, else the best that meets the bounds at all."""
        self._aim, mix = aim, dict[Site, Cure]()
        for cure in _FREE:
            sites = [site for site in self._mixer.sites if cure in site.cures]
            everywhere = mix | dict.fromkeys(sites, cure)
            if sites and self._meets(everywhere):
                return self._fewest(mix, self._moves(sites, mix, everywhere))
            if self.trial(everywhere).excess < _FREE[cure] * self.trial(mix).excess:
                mix = everywhere
        widened = {site: wide for site in self._mixer.sites if (wide := self._wider(site))}
        wider = mix | widened
        moves = self._moves(list(widened), mix, wider)
        if not self._meets(wider):
            rest = [site for site in self._mixer.sites if wider.get(site) is not Cure.IN_FLOAT]
            moves += self._moves(rest, wider, self._in_float)
        return self._fewest(mix, moves)

    @staticmethod
    def _wider(site: Site) -> Cure | None:
        """Where floats take no more room, they stand in for more bits."""
        if Cure.MORE_BITS in site.cures:
            return Cure.MORE_BITS
        return None if site.is_weight else Cure.IN_FLOAT

    def _meets(self, mix: Mix) -> bool:
        trial = self.trial(mix)
        return trial.holds and trial.excess <= self._aim

    @property
    def _is_late(self) -> bool:
        return self._candidate.runtimes.deadline.remaining < _TRIALS_IN_RESERVE * self._slowest

    def trial(self, mix: Mix) -> Trial:
        key = frozenset(mix.items())
        if key not in self._trials:
            counts, start = Counter(mix.values()), time.monotonic()
            title = ", ".join(f"{counts[cure]} {_TITLES[cure]}" for cure in sorted(counts)) or "as it is"
            self._candidate.executor.progress(f"trying it {'with ' * bool(mix)}{title}")
            found = self._trials[key] = trials.run(
                self._candidate, self._mixer.written(mix), self._pairs, optimize=True
            )
            self._slowest = max(self._slowest, time.monotonic() - start)
            if found.scores:
                bound, value = found.furthest
                self._places[key], shown = len(self.steps), value if math.isfinite(value) else None
                self.steps.append(MendingStep(title, bound.name, shown, bound.bound, found.bytes, found.seconds))
        return self._trials[key]

    def mark_chosen(self, mix: Mix) -> None:
        place = self._places[frozenset(mix.items())]
        self.steps[place] = dataclasses.replace(self.steps[place], is_chosen=True)

    def _fewest(self, base: Mix, moves: Sequence[_Move]) -> Mix | None:
        """The shortest run of the worthiest moves that is enough. The model must stay quantized."""
        ordered = sorted(moves, key=lambda move: -move.worth)

        def after(count: int) -> Mix:
            mix = dict(base)
            for move in ordered[:count]:
                mix[move.site] = max(move.cure, mix.get(move.site, move.cure))
            return mix

        weights = [site for site in self._mixer.sites if site.is_weight] or self._mixer.sites
        counts = range(len(ordered) + 1)
        most = (
            bisect.bisect_left(counts, True, key=lambda n: all(after(n).get(s) is Cure.IN_FLOAT for s in weights)) - 1
        )
        if not self._meets(after(most)):
            holding = [key for key, trial in self._trials.items() if trial.holds and key]
            return dict(min(holding, key=lambda key: self._trials[key].excess)) if holding else None
        enough, too_few = most, 0
        while enough - too_few > 1 and not self._is_late:
            middle = (enough + too_few) // 2
            enough, too_few = (middle, too_few) if self._meets(after(middle)) else (enough, middle)
        return after(enough)

    def _moves(self, sites: Sequence[Site], before: Mix, after: Mix) -> list[_Move]:
        """Each site is worth the error that it adds alone, in a model that is otherwise in float."""
        price = _PRICE_OF_SPEED * self.trial({}).bytes / len(self._mixer.sites)
        moves = []
        for group, loss in self._blamed(sites, before):
            added = [s.added_bytes(after[s]) - (s.added_bytes(before[s]) if s in before else 0) for s in group]
            moves += [_Move(site, after[site], loss / (sum(added) + price * len(group))) for site in group]
        return moves

    def _blamed(self, sites: Sequence[Site], mix: Mix) -> list[tuple[Sequence[Site], float]]:
        """Groups of sites, each with its share of the error. The one that adds the most is halved, again and again."""
        kinds = ([site for site in sites if site.is_weight == kind] for kind in (True, False))
        groups: list[tuple[Sequence[Site], float]] = [(kind, self._share(kind, mix)) for kind in kinds if kind]
        allowed = self._aim / max(self.trial(mix).excess, self._aim)
        for _ in range(limits.GROUPS_OF_SITES):
            largest = max((pair for pair in groups if len(pair[0]) > 1), key=lambda pair: pair[1], default=None)
            total = sum(share for _, share in groups)
            if largest is None or largest[1] <= _NEGLIGIBLE * allowed * total or self._is_late:
                break
            group, middle = largest[0], len(largest[0]) // 2
            place = groups.index(largest)
            groups[place : place + 1] = [(half, self._share(half, mix)) for half in (group[:middle], group[middle:])]
        return groups

    def _share(self, group: Sequence[Site], mix: Mix) -> float:
        """Of the error that the model has as it is, the part that these sites add as the mix has them."""
        alone = {site: cure for site, cure in self._in_float.items() if site not in group}
        alone |= {site: mix[site] for site in group if site in mix}
        key = frozenset(alone.items())
        if key not in self._losses:
            self._candidate.executor.progress(f"measuring what {group[0].node!r} and the sites after it add")
            model = self._mixer.written(alone, with_kernels=False)
            self._losses[key] = trials.run(self._candidate, model, self._probes, optimize=False).losses
        first = self.trial({})
        shares = [loss / max(whole, 1e-30) for loss, whole in zip(self._losses[key], first.losses)]
        return sum(share * weight for share, weight in zip(shares, first.urgencies)) if shares else 0.0

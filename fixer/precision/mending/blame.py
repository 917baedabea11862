"""Measures which sites add the error."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import limits
from ...judge.tasks import Pair
from ...running.candidate import Candidate
from . import trials
from .mixes import Mixer
from .sites import Cure, Mix, Site
from .trials import Trial

# A group of sites with a smaller share of the error that is allowed is not told apart.
_NEGLIGIBLE = 0.05
_MOST = 0.7


class Blame:
    """Each site answers for the error that it adds alone, in a model that is otherwise in float."""

    def __init__(
        self, candidate: Candidate, mixer: Mixer, probes: Sequence[Pair], first: Trial, is_late: Callable[[], bool]
    ) -> None:
        """`first` is the trial of the model as it is."""
        self._candidate, self._mixer, self._probes = candidate, mixer, probes
        self._first, self._is_late = first, is_late
        self._losses: dict[frozenset[tuple[Site, Cure]], list[float]] = {}

    def shares(self, sites: Sequence[Site], mix: Mix, allowed: float) -> dict[Site, float]:
        """The group that adds the most is halved, again and again. `allowed` is the share that may stay."""
        kinds = ([site for site in sites if site.is_weight == kind] for kind in (True, False))
        groups: list[tuple[Sequence[Site], float]] = [(kind, self._share(kind, mix)) for kind in kinds if kind]
        for _ in range(limits.GROUPS_OF_SITES):
            largest = max((pair for pair in groups if len(pair[0]) > 1), key=lambda pair: pair[1], default=None)
            total = sum(share for _, share in groups)
            if largest is None or largest[1] <= _NEGLIGIBLE * allowed * total or self._is_late():
                break
            group, middle = largest[0], len(largest[0]) // 2
            place = groups.index(largest)
            first = self._share(group[:middle], mix)
            # The shares about add up, but a small rest would drown in what they do not.
            second = largest[1] - first if first < _MOST * largest[1] else self._share(group[middle:], mix)
            groups[place : place + 1] = [(group[:middle], first), (group[middle:], second)]
        return {site: share / len(group) for group, share in groups for site in group}

    def _share(self, group: Sequence[Site], mix: Mix) -> float:
        """Of the error that the model has as it is, the part that these sites add as the mix has them."""
        alone = {site: Cure.IN_FLOAT for site in self._mixer.sites if site not in group}
        alone |= {site: cure for site, cure in mix.items() if site in group or cure is Cure.EQUALIZED}
        key = frozenset(alone.items())
        if key not in self._losses:
            self._candidate.executor.progress(f"measuring what {group[0].node!r} and the sites after it add")
            model = self._mixer.without_kernels(alone)
            self._losses[key] = trials.run(self._candidate, model, self._probes, optimize=False).losses
        shares = [loss / max(whole, 1e-30) for loss, whole in zip(self._losses[key], self._first.losses)]
        return sum(share * weight for share, weight in zip(shares, self._first.urgencies))

"""Finds the nodes whose rounding makes an output wrong, by rounding only some of them at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.view import Node
from ...judge import scores
from ...judge.elements import is_numeric
from ...judge.matching import Wrong
from ...running import rounded
from ...running.candidate import Candidate
from ...running.rounded import Rounded
from .causes import Cause, Kept, Reason
from .flow import Flow, is_product

# A round is done when the nodes that it keeps account for all but this share of the error.
_SHARE_LEFT = 0.4
# A group with less of the error than this holds no culprit: its many roundings add up.
_SHARE_OF_A_CULPRIT = 0.3
# So few products may be kept together.
_FEW_NODES = 8


@dataclass(frozen=True)
class _Group:
    nodes: Sequence[Node]
    error: float


class Blame:
    """`candidate` is the model in float32, and `wrong` is what its conversion got wrong."""

    def __init__(self, candidate: Candidate, flow: Flow, wrong: Wrong, most_runs: int) -> None:
        self._candidate, self._flow, self._wrong, self._most_runs = candidate, flow, wrong, most_runs
        self.runs = 0
        names = [value.name for value in candidate.outputs]
        self._places = [names.index(wrong.output)] if wrong.output in names else range(len(names))
        self._wanted = candidate.runs(candidate.own_runs.runtime, samples=[wrong.sample]).outputs(0)

    def among(self, nodes: Sequence[Node], *, spares_products: bool) -> Kept:
        """The worst group is halved until single nodes explain the error. Products are looked at apart.

        Where the error is spread over a group, all of it is blamed, unless those are products that are to be spared.
        """
        nodes = [node for node in nodes if rounded.computes(node)]
        whole = self._error(nodes) if self._wanted else 0.0
        parts = [node for node in nodes if not is_product(node)], [node for node in nodes if is_product(node)]
        groups, blamed = [_Group(part, self._error(part)) for part in parts if part and whole], list[Node]()
        while groups and not _is_small(groups, whole):
            worst = max(groups, key=lambda group: group.error)
            groups.remove(worst)
            if len(worst.nodes) > 1 and self.runs < self._most_runs and worst.error >= _SHARE_OF_A_CULPRIT * whole:
                groups += self._halves(worst, blamed)
            elif len(worst.nodes) == 1 or not (spares_products and is_product(worst.nodes[0])):
                blamed += worst.nodes
        type_name, output = dtypes.name(self._flow.half), self._wrong.output or "an output"
        text = f"on {self._wrong.sample}, its rounding to {type_name} makes {output!r} wrong"
        kept: Kept = {}
        for node in filter(set(blamed).__contains__, nodes):
            before = (kept[maker] for value in node.inputs for maker in value.inputs if maker in kept)
            kept[node] = next(before, None) or Reason(Cause.ACCURACY, node, text)
        return kept

    def _halves(self, group: _Group, blamed: list[Node]) -> list[_Group]:
        middle = len(group.nodes) // 2
        halves = [_Group(part, self._error(part)) for part in (group.nodes[:middle], group.nodes[middle:])]
        if _is_small(halves, group.error) and (len(group.nodes) <= _FEW_NODES or not is_product(group.nodes[0])):
            # They only do harm together.
            blamed += group.nodes
            return []
        return halves

    def _error(self, nodes: Sequence[Node]) -> float:
        candidate, flow = self._candidate, self._flow
        self.runs += 1
        roundings = {rounded.key_of(node): {value.name for value in flow.converted_values(node)} for node in nodes}
        runtime = Rounded(candidate.own_runs.runtime, flow.half, roundings, is_converted=False)
        got = candidate.run_feeds(runtime, candidate.result, [self._wrong.sample.feeds]).outputs(0)
        if got is None or self._wanted is None:
            return math.inf
        return max(self._distance(got[place], self._wanted[place]) for place in self._places)

    def _distance(self, got: Any, wanted: Any) -> float:
        """At the element that was wrong, or else over all."""
        if not is_numeric(got, wanted):
            return math.inf if np.shape(got) != np.shape(wanted) else 0.0
        index = self._wrong.mismatch.index if self._wrong.mismatch and len(self._places) == 1 else None
        if index is not None and len(index) == wanted.ndim and np.less(index, wanted.shape).all():
            got, wanted = got[index], wanted[index]
        found = scores.errors(np.atleast_1d(got), np.atleast_1d(wanted))
        return math.inf if found is None else found[1]


def _is_small(groups: Sequence[_Group], whole: float) -> bool:
    """Errors of rounding add up as squares."""
    left = math.hypot(*(group.error for group in groups))
    return math.isfinite(left) and left <= _SHARE_LEFT * whole

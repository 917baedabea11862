from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from fixer.plugin import Context, Edit, Evidence, Fact, Node, Phase, Problem, Repair, Rule

from ..axes import unit_axes, with_axes, without_axes
from ..evidence import only_best

_BROADCASTING = (
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where", "Equal", "Less", "Greater",
    "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor",
)  # fmt: skip
_MOST_AXES = 2
_MOST_INPUTS = 8


@dataclass(frozen=True)
class _Candidate:
    inputs: tuple[int, ...]
    axes: tuple[int, ...]
    adds: bool
    unbatched: bool = False
    """The first axis is added, and taken from the result again."""

    def of(self, fact: Fact) -> Fact:
        return with_axes(fact, self.axes) if self.adds else without_axes(fact, self.axes)


class MissingAxis(Rule):
    """An input lacks an axis of size 1, or has one too many, and only one place for it fits.

    Every place is tried on the node, on its readers and on the declared outputs. If two fit equally, the node is
    refused.

        before: y = Conv(x[N, 28, 28], w[8, 1, 3, 3])
        after:  y = Conv(Unsqueeze(x, {1}), w)

    Safety: safe. The elements stay as they are, and the candidate is the only one.
    """

    name = "missing-axis"
    order = Phase.SEARCH
    faults = ("rank", "axis", "shape")
    cures = ("Number of spatial dimensions in the weight tensor",)

    def match(self, node: Node, context: Context) -> Problem | None:
        fault = node.fault
        if fault is None or node.bodies:
            return None
        candidates = dict(_weighed(node, context))
        best = only_best({candidate: evidence for candidate, evidence in candidates.items() if not evidence.outputs})
        if best is None:
            return None

        def apply(edit: Edit) -> None:
            for index in best.inputs:
                (edit.unsqueeze_input if best.adds else edit.squeeze_input)(node, index, best.axes)
            if best.unbatched:
                edit.change_output(node, 0, lambda value: edit.squeeze(value, [0]))

        names = ", ".join(repr(node.inputs[index].name) for index in best.inputs)
        return Problem(
            fault.message, Repair(f"{'unsqueeze' if best.adds else 'squeeze'} {names} at {list(best.axes)}", apply)
        )


def _weighed(node: Node, context: Context) -> Iterator[tuple[_Candidate, Evidence]]:
    """Each candidate that mends the node, with what speaks against it."""
    seen = set()
    for candidate in _candidates(node):
        facts = {node.inputs[index]: candidate.of(node.inputs[index].fact) for index in candidate.inputs}
        shapes = tuple((value, fact.shape) for value, fact in facts.items())
        if shapes in seen:
            continue
        seen.add(shapes)
        evidence = context.trial(facts, node)
        if _mends(node, candidate, evidence):
            yield _with_or_without_batch(node, context, candidate, evidence)


def _mends(node: Node, candidate: _Candidate, evidence: Evidence) -> bool:
    """A wrong rank of a later input may remain, as that has its turn next."""
    assert node.fault is not None
    rest, last = evidence.faulty.get(node), max(*candidate.inputs, node.fault.operand or 0)
    is_mended = rest is None or (rest.kind == "rank" and (rest.operand or 0) > last)
    return is_mended and not any(condition.forces_size for condition in evidence.conditions)


def _with_or_without_batch(
    node: Node, context: Context, candidate: _Candidate, evidence: Evidence
) -> tuple[_Candidate, Evidence]:
    """Where a batch axis is added, the readers may want the result without it."""
    result = evidence.results[0]
    if not (candidate.adds and candidate.axes == candidate.inputs == (0,) and (result.shape or ())[:1] == (1,)):
        return candidate, evidence
    batched = context.trial({node.outputs[0]: result})
    bare = context.trial({node.outputs[0]: without_axes(result, [0])})
    return (_Candidate((0,), (0,), adds=True, unbatched=True), bare) if bare < batched else (candidate, batched)


def _candidates(node: Node) -> Iterator[_Candidate]:
    assert node.fault is not None
    kind = node.fault.kind
    ranks = {
        index: rank for index, value in enumerate(node.inputs) if (rank := value.fact.rank) is not None and rank < 7
    }
    if kind == "shape":
        yield from _trailing_axes(ranks) if node.is_op(*_BROADCASTING) else ()
    elif node.is_op("Concat"):
        for rank in sorted(set(ranks.values())):
            group = tuple(index for index in ranks if ranks[index] == rank)
            yield from _any_axes(node, group, rank, most_added=_MOST_AXES if kind == "rank" else 1)
    elif kind == "rank":
        for index in (index for index in ranks if index < _MOST_INPUTS):
            yield from _any_axes(node, (index,), ranks[index], most_added=_MOST_AXES)


def _trailing_axes(ranks: dict[int, int]) -> Iterator[_Candidate]:
    highest = max(ranks.values(), default=0)
    for index, rank in ranks.items():
        yield from (_Candidate((index,), tuple(range(rank, end + 1)), adds=True) for end in range(rank, highest))


def _any_axes(node: Node, group: tuple[int, ...], rank: int, *, most_added: int) -> Iterator[_Candidate]:
    """For inputs of one rank, which change together."""
    units = sorted(set.intersection(*(set(unit_axes(node.inputs[index].fact)) for index in group)))
    for count in range(1, _MOST_AXES + 1):
        if count <= most_added:
            yield from (
                _Candidate(group, axes, adds=True) for axes in itertools.combinations(range(rank + count), count)
            )
        yield from (_Candidate(group, axes, adds=False) for axes in itertools.combinations(units, count))

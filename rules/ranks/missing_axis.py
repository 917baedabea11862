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
        candidates: dict[_Candidate, Evidence] = {}
        tried = set()
        for candidate in _candidates(node):
            facts = {node.inputs[index]: candidate.of(node.inputs[index].fact) for index in candidate.inputs}
            key = tuple((value, fact.shape) for value, fact in facts.items())
            if key in tried:
                continue
            tried.add(key)
            evidence = context.trial(facts, node)
            rest = evidence.faulty.get(node)
            moved_on = (
                rest is not None
                and rest.kind == "rank"
                and (rest.operand or 0) > max(*candidate.inputs, fault.operand or 0)
            )
            if (rest is not None and not moved_on) or any(condition.forces_size for condition in evidence.conditions):
                continue
            candidates[candidate] = evidence
            result = evidence.results[0]
            if candidate.adds and candidate.axes == candidate.inputs == (0,) and (result.shape or ())[:1] == (1,):
                candidates[candidate] = context.trial({node.outputs[0]: result})
                bare = context.trial({node.outputs[0]: without_axes(result, [0])})
                if bare < candidates[candidate]:
                    del candidates[candidate]
                    candidates[_Candidate((0,), (0,), adds=True, unbatched=True)] = bare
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


def _candidates(node: Node) -> Iterator[_Candidate]:
    assert node.fault is not None
    kind = node.fault.kind
    ranks = {
        i: value.fact.rank for i, value in enumerate(node.inputs) if value.fact.rank is not None and value.fact.rank < 7
    }
    if kind == "shape":
        highest = max(ranks.values(), default=0)
        for index, rank in ranks.items() if node.is_op(*_BROADCASTING) else ():
            yield from (_Candidate((index,), tuple(range(rank, end + 1)), adds=True) for end in range(rank, highest))
        return
    if node.is_op("Concat"):
        groups = [tuple(index for index in ranks if ranks[index] == rank) for rank in sorted(set(ranks.values()))]
    else:
        groups = [(index,) for index in ranks if kind == "rank" and index < _MOST_INPUTS]
    for group in groups:
        units = sorted(set.intersection(*(set(unit_axes(node.inputs[index].fact)) for index in group)))
        for count in range(1, _MOST_AXES + 1):
            if not node.is_op("Concat") or count == 1 or kind == "rank":
                places = itertools.combinations(range(ranks[group[0]] + count), count)
                yield from (_Candidate(group, axes, adds=True) for axes in places)
            yield from (_Candidate(group, axes, adds=False) for axes in itertools.combinations(units, count))

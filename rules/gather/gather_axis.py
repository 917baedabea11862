from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fixer.plugin import Context, Edit, Fact, Node, Phase, Problem, Repair, Rule, Value

from ..axes import with_axes, without_axes

_SEARCHED_NODES = 40


@dataclass(frozen=True)
class _Candidate:
    gather: Node
    reader: Node | None
    """None stands for all readers."""
    axis: int
    adds: bool

    @property
    def fact(self) -> Fact:
        return (with_axes if self.adds else without_axes)(self.gather.outputs[0].fact, [self.axis])


class GatherAxis(Rule):
    """The readers of a Gather expect the axis that a scalar index drops, or do not expect the one that `[i]` keeps.

    It fires only where a reader breaks and the other rank mends it. Readers that agree with the spec keep what they
    had, and a declaration alone proves nothing.

        before: s = Gather<axis = 1>(x[N, 1, 3], 0); y = ArgMax<axis = 2>(s)
        after:  s = Unsqueeze(Gather<axis = 1>(x, 0), {1}); y = ArgMax<axis = 2>(s)

    Safety: safe. Only that axis of size 1 is added or removed.
    """

    name = "gather-axis"
    order = Phase.SEARCH
    faults = ("rank", "axis", "shape", None)
    cures = ("'axis' must be in [-rank(indices), rank(indices)-1]",)

    def match(self, node: Node, context: Context) -> Problem | None:
        if node.fault is None and not (node.conditions and any(condition.forces_size for condition in node.conditions)):
            return None
        gains = {each: gain for each in _candidates(node) if (gain := self._gain(node, each, context))}
        best = [candidate for candidate, gain in gains.items() if gain == max(gains.values())]
        if len({candidate.gather for candidate in best}) != 1:
            return None
        return _problem(best[0], node)

    def _gain(self, node: Node, candidate: _Candidate, context: Context) -> tuple[int, ...] | None:
        """How much better the model is with the candidate, weightiest first. None unless it mends the node."""
        output = candidate.gather.outputs[0]
        now, then = (context.trial({output: fact}, candidate.reader) for fact in (output.fact, candidate.fact))
        freed_sizes, broken = now.forced_sizes - then.forced_sizes, then.faulty.keys() - now.faulty.keys()
        if node.fault is not None:
            # A fault of another kind may have been hidden behind this one.
            breaks_nothing = all(then.faulty[each].kind not in self.faults for each in broken)
            is_proven = node in now.faulty and node not in then.faulty and breaks_nothing
        else:
            is_proven = not broken and freed_sizes > 0 and not then.outputs
        if not is_proven or (freed_sizes < 0 and then.outputs):
            return None
        gain = now.faults - then.faults, freed_sizes, now.outputs - then.outputs
        return -then.outputs, -then.forced_sizes, *gain, candidate.reader is None


def _candidates(node: Node) -> Iterator[_Candidate]:
    pending, seen = [node], {node}
    for reader in pending:
        for value in dict.fromkeys(reader.inputs):
            producer = value.producer
            if producer is None or producer.fault is not None:
                continue
            rank = producer.inputs[0].fact.rank if producer.is_op("Gather") else None
            if rank and producer.inputs[1].fact.shape in ((), (1,)):
                axis, adds = producer.attr("axis") % rank, producer.inputs[1].fact.shape == ()
                if not value.exports:
                    yield _Candidate(producer, None, axis, adds)
                if value.exports or len(value.readers) > 1:
                    yield _Candidate(producer, reader, axis, adds)
            if producer not in seen and len(seen) < _SEARCHED_NODES and not producer.is_op("Shape", "Reshape"):
                seen.add(producer)
                pending.append(producer)


def _problem(candidate: _Candidate, node: Node) -> Problem:
    gather, output = candidate.gather, candidate.gather.outputs[0]

    def apply(edit: Edit) -> None:
        def build(value: Value) -> Value:
            return (edit.unsqueeze if candidate.adds else edit.squeeze)(value, [candidate.axis])

        if candidate.reader is None:
            edit.change_output(gather, 0, build)
        else:
            edit.before(candidate.reader).redirect(output, build(output), [candidate.reader])

    effect = "a scalar index drops" if candidate.adds else "a one-element index keeps"
    expectation = f"{node.op} {node.label!r} expects {candidate.fact}"
    message = f"{effect} axis {candidate.axis}, so {output.name!r} is {output.fact}, and {expectation}"
    return Problem(message, Repair(f"{'unsqueeze' if candidate.adds else 'squeeze'} that axis", apply), node=gather)

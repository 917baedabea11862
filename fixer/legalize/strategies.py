"""What may be tried for a target that fails. A strategy proposes attempts, and never judges one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .. import limits
from ..graph.view import Node
from ..inference.operators import Trait, has_trait
from ..judge.failures import Failure
from ..runtimes.complaints import FailureKind
from .narrowing import Culprit, Narrowing
from .target_state import Narrowed, TargetState
from .workbench import Workbench

_BLAMED_PER_CULPRIT = 4
_LOWERINGS_PER_CULPRIT = 4
_SAME_ERROR_FACTOR = 6
Targets = Sequence[TargetState]


@dataclass(frozen=True)
class Attempt:
    key: Hashable
    targets: Targets
    make: Callable[[], bool]
    """Returns whether the model changed."""
    replaces_what_fails_alone: bool = False
    """The target was seen to fail on each node that goes, and to take what replaces it."""
    must_be_enough: bool = False
    """It rules out another attempt, so it is kept only if no failure is left."""
    part: Failure | None = None
    """The failure of the part that it is meant to cure, with that part's results as its inner values."""


def workarounds(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    fresh = [target for target in targets if not target.has_workarounds]
    solution = bench.candidate.outcome.solution
    if fresh and (solution.multiples or any(each.certain and each.pin for each in solution.conditions)):
        # Lowerings are much plainer in solved sizes, so those come first.
        yield from solved_sizes(bench, fresh)
    if fresh:
        yield Attempt("workarounds", fresh, partial(with_workarounds, bench, fresh))


def declared_limits(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """What a target says that it does not take must go, whether or not it is the first thing that fails."""
    fresh = [target for target in targets if not target.has_limits]

    def apply() -> bool:
        for target in fresh:
            bench.apply_limits(target)
        return bench.mend()

    if fresh:
        yield Attempt("limits", fresh, apply, replaces_what_fails_alone=True)


def with_workarounds(bench: Workbench, targets: Targets) -> bool:
    fresh = [target for target in targets if not target.has_workarounds]
    for target in fresh:
        bench.turn_on_workarounds(target)
    return bool(fresh) and bench.mend()


def run_rules(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """Wrong values may be due to how large the values inside are, which only runs tell."""
    for target in targets:
        failure = bench.result_in(target).failure
        if failure is not None and failure.kind is FailureKind.WRONG_VALUES:
            yield Attempt("run rules", [target], partial(bench.apply_run_rules, target))


def solved_sizes(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    fresh = [target for target in targets if not target.has_solved_sizes and _fails_on_sizes(bench, target)]

    def solve(*, may_assume: bool) -> bool:
        for target in (target for target in fresh if not target.has_workarounds):
            bench.turn_on_workarounds(target)
        return bench.solve_sizes(fresh, may_assume=may_assume)

    if not bench.sweeping_rules(fresh):
        return
    if bench.is_small and bench.candidate.outcome.solution.assumed:
        yield Attempt("sizes as declared", fresh, partial(solve, may_assume=False), must_be_enough=True)
    yield Attempt("solved sizes", fresh, partial(solve, may_assume=True))


def _fails_on_sizes(bench: Workbench, target: TargetState) -> bool:
    """Whether sizes that are not numbers may be what it fails on."""
    failure = bench.result_in(target).failure
    is_dynamic = any(value.fact.static_shape is None for value in bench.candidate.model.main.definitions())
    return is_dynamic and failure is not None and failure.kind is not FailureKind.WRONG_VALUES


def fallbacks(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """A device names all that falls back. Those that it takes alone are blamed for where they stand."""
    for target in targets:
        failure, operators = bench.result_in(target).failure, bench.operators_off_the_device(target)
        # What follows a size that only a run tells falls back with it, and may not be worth mending.
        for covered in filter(None, ({op for op in operators if has_trait(op, Trait.SIZE_FROM_VALUES)}, operators)):
            if not target.is_blocked:
                cover = partial(_cover_fallbacks, bench, target, covered, is_all=covered is operators)
                yield Attempt(frozenset(covered), [target], cover, replaces_what_fails_alone=True)
        if failure is not None and operators and not target.is_blocked:
            names = {name for _, name in failure.left_behind}
            named = (node for node in bench.candidate.model.nodes() if node.name and node.name in names)
            nodes = [node for node in named if node not in bench.legalizer.unresolved]
            yield Attempt("fallbacks", [target], partial(_blame, bench, target, nodes, failure))


def _cover_fallbacks(bench: Workbench, target: TargetState, operators: set[str], *, is_all: bool) -> bool:
    has_changed = _cover(bench, target, operators)
    target.is_blocked = bool(bench.blockers(target)) and not (is_all and has_changed)
    return has_changed


def _cover(bench: Workbench, target: TargetState, operators: set[str]) -> bool:
    assert target.probe is not None
    target.probe.covered_operators |= operators
    return bench.mend()


def _blame(bench: Workbench, target: TargetState, nodes: Sequence[Node], failure: Failure) -> bool:
    assert target.blamed is not None
    target.blamed.nodes |= dict.fromkeys(nodes, failure)
    return bench.mend()


def failing_nodes(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """In a small model every node is tried alone, and in another the operator that the runtime names."""
    if bench.is_small:
        yield from every_node(bench, targets)
    for target, _, node in _named_nodes(bench, targets):
        yield from _operator_of(bench, target, node)


def _operator_of(bench: Workbench, target: TargetState, node: Node) -> Iterator[Attempt]:
    """If the node fails alone, all of its operator are probed from now on."""
    assert target.probe is not None
    if node.op not in target.probe.covered_operators and target.probe.fails_alone(node):
        yield Attempt(node.op, [target], partial(_cover, bench, target, {node.op}), replaces_what_fails_alone=True)


def every_node(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    fresh = [t for t in targets if t.probe is not None and not t.probe.covers_all_nodes and not t.is_blocked]

    def cover() -> bool:
        for probe in filter(None, (target.probe for target in fresh)):
            probe.covers_all_nodes = True
        return bench.mend()

    if fresh:
        yield Attempt("every node", fresh, cover, replaces_what_fails_alone=True)


def _named_nodes(bench: Workbench, targets: Targets) -> Iterator[tuple[TargetState, Failure, Node]]:
    if bench.is_small:
        return
    for target in (target for target in targets if not target.is_blocked):
        failure = bench.result_in(target).failure
        if failure is not None and failure.node is not None and not failure.node.removed:
            yield target, failure, failure.node


def named_nodes(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """Blame a node that fails only in this model, and those like it. Where nothing can replace it, give up."""
    for target, failure, node in _named_nodes(bench, targets):
        assert target.blamed is not None
        if bench.blocks(node, target):
            target.is_blocked = True
        elif node not in target.blamed.nodes and not node.made_by:
            yield Attempt(node, [target], partial(_blame, bench, target, _nodes_like(node), failure))


def bisection(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """Find where the target fails in this model, and blame the nodes there one by one."""
    for target in targets:
        failure = bench.result_in(target).failure
        assert failure is not None and target.blamed is not None
        if target.is_blocked and bench.blockers(target):
            continue
        target.narrowed = _narrow_down(bench, target, failure)
        culprit = target.narrowed.culprit
        if target.is_blocked or target.narrowed.is_final or (culprit is not None and culprit.is_drift):
            continue
        for attempt in _at_the_culprit(bench, target, failure, culprit):
            if culprit is None:
                yield attempt
            else:
                part = dataclasses.replace(failure, inner_values=culprit.results)
                yield dataclasses.replace(attempt, key=(attempt.key, culprit.results), part=part)


def _at_the_culprit(
    bench: Workbench, target: TargetState, failure: Failure, culprit: Culprit | None
) -> Iterator[Attempt]:
    if culprit is not None:
        # They may have cured this part, and left the whole with a failure that looks the same.
        yield from workarounds(bench, [target])
        yield from solved_sizes(bench, [target])
    if culprit is not None and not bench.is_small:
        yield from _operator_of(bench, target, culprit.nodes[-1])
    for node in _suspects(culprit, failure.node):
        if target.blamed is not None and node not in target.blamed.nodes:
            blame = partial(_blame, bench, target, _nodes_like(node), culprit.failure if culprit else failure)
            yield Attempt(node, [target], blame)


def _narrow_down(bench: Workbench, target: TargetState, failure: Failure) -> Narrowed:
    is_about_values = failure.kind is FailureKind.WRONG_VALUES
    # A lowering that left the very same wrong value cured little, and a large model affords few such rounds.
    earlier = target.earlier.setdefault(_wrong_value(failure) if is_about_values else failure.cause, [])
    # The same error may well be that of the next node.
    most = limits.NODES_NARROWED_IN_VAIN * (1 if is_about_values else _SAME_ERROR_FACTOR)
    if len(earlier) * len(bench.candidate.region.nodes) > most:
        return dataclasses.replace(earlier[0], is_final=True)
    narrowing = Narrowing(bench.candidate, target.runtime, failure)
    unresolved = (node for node in bench.legalizer.unresolved if not node.removed and target.is_blocked)
    culprit = narrowing.culprit(next((n for n in (failure.node, *unresolved) if bench.blocks(n, target)), None))
    if culprit is not None and is_about_values and culprit.failure.mismatch is not None:
        cause, mismatch = culprit.failure.cause, culprit.failure.mismatch
        target.miscomputed.append(
            dataclasses.replace(failure, cause=cause, mismatch=mismatch, inner_values=culprit.results)
        )
    earlier.append(Narrowed(narrowing, culprit))
    return earlier[-1]


def every_kernel(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """Probes of single nodes may find what the bisection did not."""
    return every_node(bench, [target for target in targets if _fails_on_a_kernel(bench, target)])


def other_lowerings(bench: Workbench, targets: Targets) -> Iterator[Attempt]:
    """A node may fail only on the values that it meets here, and its first lowering may fail on them too."""
    for target in targets:
        failure, culprit = bench.result_in(target).failure, target.narrowed and target.narrowed.culprit
        if failure is None or not culprit or len(culprit.nodes) > _BLAMED_PER_CULPRIT or culprit.nodes[-1].removed:
            continue
        node, part = culprit.nodes[-1], dataclasses.replace(failure, inner_values=culprit.results)
        for in_vain in range(1, _LOWERINGS_PER_CULPRIT):
            blame = partial(_blame_again, bench, target, _nodes_like(node), culprit.failure, in_vain)
            yield Attempt((node, in_vain), [target], blame, part=part)


def _blame_again(bench: Workbench, target: TargetState, nodes: Sequence[Node], failure: Failure, in_vain: int) -> bool:
    assert target.blamed is not None
    target.blamed.in_vain |= dict.fromkeys(nodes, in_vain)
    return _blame(bench, target, nodes, failure)


def _fails_on_a_kernel(bench: Workbench, target: TargetState) -> bool:
    narrowed, failure = target.narrowed, bench.result_in(target).failure
    if failure is not None and failure.is_from_float16:
        return False
    if narrowed is None or (narrowed.culprit is None and not narrowed.narrowing.is_too_dear):
        return True
    if narrowed.culprit is not None and narrowed.culprit.nodes[-1].bodies:
        # A bisection does not look into bodies.
        return True
    failure = narrowed.culprit.failure if narrowed.culprit else failure
    return failure is not None and failure.kind is FailureKind.WRONG_VALUES


def _wrong_value(failure: Failure) -> Hashable:
    mismatch = failure.mismatch
    return failure.sample, mismatch and (mismatch.index, mismatch.largest)


def _nodes_like(node: Node) -> list[Node]:
    """Those of the same operator on the same types and shapes, as the layers of a network have."""

    def form(each: Node) -> object:
        return [(str(value.fact), value.producer and value.producer.op) for value in each.inputs]

    return [other for other in node.scope if other.op == node.op and form(other) == form(node)]


def _suspects(culprit: Culprit | None, named: Node | None) -> list[Node]:
    """The likeliest first: a runtime's own kernels and fusions fail more often than plain arithmetic and reshapes."""
    nodes = culprit.nodes[::-1] if culprit else []
    is_plain = [has_trait(node.op, Trait.ELEMENTWISE | Trait.MOVES_ELEMENTS) for node in nodes]
    kernels = [node for node, plain in zip(nodes, is_plain) if not plain and node.outputs[0].fact.value is None]
    ordered = dict.fromkeys(
        filter(None, [*kernels[:1], *nodes[:1], named, *nodes[1:_BLAMED_PER_CULPRIT], *kernels[1:2]])
    )
    return list(ordered)

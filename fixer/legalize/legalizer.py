"""The rule that acts for the lowerings: it finds the nodes that a demand objects to, and has them replaced."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

from .. import limits
from ..building import older
from ..graph import convert, dtypes, schemas
from ..graph.edit import Edit
from ..graph.view import Node, Place
from ..judge import wording
from ..judge.failures import Failure
from ..options import Options
from ..rewriter import registry
from ..rewriter.banned_types import banned_types
from ..rewriter.context import Context
from ..rewriter.rule import BaseRule, Phase, Problem, Repair, Rule
from ..runtimes.complaints import FailureKind
from .demands import AtOpset, Blamed, Demand, Insistence, Valid, exceeds
from .lowering import Lowering
from .search import Allowance, Objection, Obstacles, Plan, Search, Toolbox
from .tail import REST_ADVICE, is_in_the_tail

# Before this a Constant holds only floats, so no lowering is tried.
_OLDEST_WITH_INTEGERS = 9
# From here on a Slice takes inputs, which nearly every lowering needs.
_OLDEST_FOR_LOWERING = 11
_ROOMY_OPSET = 17
_SHOWN_OPERATORS = 6


@dataclass(frozen=True)
class Unresolved:
    """An objection that no lowering met, and that is left to the run of the whole model."""

    failure: Failure
    problem: Problem
    """With the repair that `--unsafe` would allow, if there is one."""
    conflicting_target: str = ""
    """Another target, which objects to what would suit this one."""


class Legalizer(Rule):
    """It also replaces an exporter's leftovers, which no opset has."""

    name = "legalizer"
    # After every rule but the refusal of broken nodes.
    order = Phase.REFUSAL - 1
    faults = (None, "operator")

    def __init__(self, options: Options, demands: Sequence[Demand]) -> None:
        self._options = options
        self._at_opset, self._valid = AtOpset(), Valid()
        self.demands = list(demands)
        self.unresolved: dict[Node, Unresolved] = {}
        self.miscomputed: set[Place] = set()
        """The nodes that a target gets wrong alone."""
        self._stay_illegal: dict[Node | None, Objection] = {}
        self._spent: dict[Node, frozenset[str]] = {}
        self._sweeps: dict[Place, set[int]] = {}
        """For each of the user's nodes, the sweeps in which it or what stands for it was lowered."""

    @cached_property
    def _toolbox(self) -> Toolbox:
        lowerings = cast(list[Lowering], registry.chosen_lowerings(self._options))
        return Toolbox(lowerings, self.demands, self._objection, self._spent, frozenset(banned_types(self._options)))

    def match(self, node: Node, context: Context) -> Problem | None:
        awaits_conversion = node.read_as and node.domain not in context.model.opset_limits
        is_leftover = not node.domain and not schemas.history(node.op, node.domain)
        if awaits_conversion or (node.fault and not is_leftover):
            return None
        objection = self._objection(node)
        if objection is None:
            return self._restated(node) if node.read_as else self._absorbing(node, context)
        demand, failure = objection
        is_left_to_the_run = demand.insistence is Insistence.LEAVES_TO_THE_RUN
        if is_left_to_the_run and node in self.unresolved and self.unresolved[node].failure == failure:
            return None
        problem, obstacles = self._lowered(node, context, demand, failure)
        if problem.repair is not None and (context.unsafe or not problem.repair.unsafe):
            return problem
        self._stay_illegal[node] = objection
        if is_left_to_the_run:
            self.unresolved[node] = Unresolved(failure, problem, self._conflicting_target(demand, obstacles))
        return None if is_left_to_the_run or demand is self._valid else problem

    def _restated(self, node: Node) -> Problem:
        repair = Repair("write it as that opset has it", lambda edit: older.restate(edit, node))
        return Problem(f"the model goes to opset {node.scope.root.opsets.get(node.domain)}", repair, by=self._at_opset)

    def _absorbing(self, node: Node, context: Context) -> Problem | None:
        """A legal node is lowered where that does away with an earlier one that stays illegal."""
        for lowering in self._toolbox.lowerings if self._stay_illegal else ():
            find = type(lowering).absorbs
            earlier = find(node) if find and lowering.suits(node) else None
            if earlier in self._stay_illegal:
                demand, failure = self._stay_illegal[earlier]
                toolbox = dataclasses.replace(
                    self._toolbox, lowerings=[lowering, *(o for o in self._toolbox.lowerings if not o.suits(node))]
                )
                if plan := Search(toolbox, context, node, failure, Allowance(), retypes_first=False).plan():
                    return self._planned(node, failure, plan, demand)
        return None

    def _objection(self, node: Node) -> Objection | None:
        for demand in (self._valid, self._at_opset, *self.demands):
            if self._is_ready_for(demand, node) and (failure := demand.objection(node)):
                return demand, failure
        return None

    def _is_ready_for(self, demand: Demand, node: Node) -> bool:
        """A runtime sees a node only in the model's opset and ranks, and a body once its nodes are legal."""
        if not demand.runtime_name:
            return True
        if exceeds(node, node.scope.model.max_rank):
            return False
        runs_bodies = demand.insistence is Insistence.LEAVES_TO_THE_RUN
        return not node.read_as and not (runs_bodies and self._awaits_inner_nodes(node))

    def _awaits_inner_nodes(self, node: Node) -> bool:
        if any(body.guard == 0 for body in node.bodies):
            return False
        inner = (each for body in node.bodies for each in body)
        return any(each not in self.unresolved and (each.read_as or self._objection(each)) for each in inner)

    def _lowered(self, node: Node, context: Context, demand: Demand, failure: Failure) -> tuple[Problem, Obstacles]:
        """A lowering, else a newer opset in which one may be found, else a refusal."""
        may_rise = "" not in context.model.opset_limits
        is_too_old = node.scope.root.opsets.get("", _ROOMY_OPSET) < _OLDEST_WITH_INTEGERS
        # Another rule may keep undoing what the lowerings write.
        sweeps = self._sweeps.setdefault(node.place, set())
        is_hopeless = is_too_old or (bool(node.made_by) and len(sweeps) >= limits.LOWERING_DEPTH)
        plan, obstacles = (None, Obstacles()) if is_hopeless else self._plan(node, context, demand, failure, may_rise)
        if plan is not None:
            sweeps.add(context.number)
            return self._planned(node, failure, plan, demand), obstacles
        needs_newer_opset = may_rise and (is_too_old or self._at_opset in obstacles.demands)
        if needs_newer_opset and (rise := self._newer_opset(node, context, failure, obstacles)):
            return rise, obstacles
        why = list(obstacles.reasons)[:2]
        if other := self._conflicting_target(demand, obstacles):
            why.append(wording.of_conflict(demand.runtime_name, other))
        message = wording.of_failure(failure) + (f" ({'; '.join(why)})" if why else "")
        is_note = demand.insistence is Insistence.NOTES
        is_cut_off = demand.insistence is Insistence.REFUSES and demand is not self._valid and is_in_the_tail(node)
        advice = f"{demand.advice}; {REST_ADVICE}" if is_cut_off else demand.advice
        return Problem(message, advice=advice, note=is_note, by=_Named(demand.name)), obstacles

    def _plan(
        self, node: Node, context: Context, demand: Demand, failure: Failure, may_rise: bool
    ) -> tuple[Plan | None, Obstacles]:
        """Each resort is tried only where the first search came upon it. The obstacles are those of the safe ones."""
        is_usual_type = isinstance(demand, Blamed) and all(value.fact.dtype == dtypes.FLOAT for value in node.inputs)
        # A wider type would mostly just move wrong values further out.
        retypes_first = failure.kind is not FailureKind.WRONG_VALUES and not is_usual_type
        in_vain = demand.in_vain.get(node, 0) if isinstance(demand, Blamed) else 0
        search = partial(
            Search, self._toolbox, context, node, failure, retypes_first=retypes_first, passes_over=in_vain
        )
        plain = search(Allowance())
        plan, obstacles = plain.plan(), plain.obstacles
        if plan or (may_rise and self._at_opset in obstacles.demands):
            return plan, obstacles
        is_about_context = isinstance(demand, Blamed) and failure.kind is not FailureKind.WRONG_VALUES
        may_use_doubles = not is_about_context and not context.has_float16_target
        resorts = {
            Allowance(doubles=True): obstacles.needs_doubles and may_use_doubles,
            Allowance(unsafe=True): obstacles.has_unsafe_lowering,
            # Narrowing may still find the one to blame among them.
            Allowance(failing_together=True): obstacles.failed_jointly,
        }
        for attempt in (search(allowance) for allowance, may_help in resorts.items() if may_help):
            if (plan := attempt.plan()) or (may_rise and self._at_opset in attempt.obstacles.demands):
                break
        return plan, obstacles

    def _newer_opset(self, node: Node, context: Context, failure: Failure, obstacles: Obstacles) -> Problem | None:
        has_own_lowering = any(lowering.operators and lowering.suits(node) for lowering in self._toolbox.lowerings)
        if not has_own_lowering and (node.schema is None or node.fault):
            return None
        opset = node.scope.root.opsets.get("", _ROOMY_OPSET)
        if opset < _ROOMY_OPSET:
            enough = _OLDEST_FOR_LOWERING if opset < _OLDEST_FOR_LOWERING else _ROOMY_OPSET
        else:
            enough = obstacles.needed_opset
        wanted = context.newest_opset(at_most=enough)
        if wanted <= opset or context.opset_obstacle(wanted):
            return None
        repair = Repair(f"use opset {wanted}, which can replace it", partial(_rise, node, wanted))
        return Problem(wording.of_failure(failure), repair, by=self._at_opset)

    def _conflicting_target(self, demand: Demand, obstacles: Obstacles) -> str:
        others = (other.runtime_name for other in obstacles.demands if other.runtime_name != demand.runtime_name)
        return next((name for name in others if demand.runtime_name and name in self._options.targets), "")

    def _planned(self, node: Node, failure: Failure, plan: Plan, demand: Demand) -> Problem:
        first = plan.lowerings[0]
        if failure.kind is FailureKind.WRONG_VALUES and not isinstance(demand, Blamed):
            self.miscomputed.add(node.place)
        for made, _ in plan.nodes:
            if made.op == node.op and not first.recurses and not node.function:
                self._spent[made] = self._spent.get(node, frozenset()) | {first.name}
        caution = next((lowering.unsafe for lowering in plan.lowerings if lowering.unsafe), "")
        error = max(lowering.error for lowering in plan.lowerings)
        narrows = bool(caution) and demand.computes_in_float32 and not error
        meaning = first.meaning and partial(first.meaning, _frozen(node))
        apply = partial(plan.apply, node)
        for made, _ in plan.nodes if caution else ():
            made.is_narrowed = any(value.fact.dtype == dtypes.INT32 for value in made.outputs)
        repair = Repair(
            _summary(node, plan) + _price(plan),
            apply,
            "" if narrows else caution,
            meaning=meaning,
            narrows=narrows,
            error=error,
        )
        return Problem(wording.of_failure(failure), repair, note=demand.insistence is Insistence.NOTES, by=first)


def in_order(rules: Iterable[BaseRule]) -> list[BaseRule]:
    return sorted(rules, key=lambda rule: (rule.order, isinstance(rule, Legalizer), rule.name))


def _summary(node: Node, plan: Plan) -> str:
    if plan.lowerings[0].retypes:
        own = {0, *(value.fact.dtype for value in node.inputs)}
        used = (value.fact.dtype for made, inputs in plan.nodes if made.op == node.op for value in inputs)
        if other := next((dtype for dtype in used if dtype not in own), None):
            return f"compute in {dtypes.name(other)}"
    operators = list(dict.fromkeys(made.op for made, _ in plan.nodes if made.op != "Constant"))
    if not operators:
        return "use its value"
    return f"write it with {', '.join(operators[:_SHOWN_OPERATORS])}{', ...' * (len(operators) > _SHOWN_OPERATORS)}"


def _price(plan: Plan) -> str:
    doubles = "; it computes in double, as nothing else is exact" if plan.adds_doubles else ""
    return doubles + (f"; that takes memory for {plan.outgrowing.fact}" if plan.outgrowing else "")


class _Named(BaseRule):
    def __init__(self, name: str) -> None:
        self.name = name  # type: ignore[misc]


@dataclass(frozen=True)
class _Attributes:
    """What a meaning may read of its node, which is gone when the meaning is used."""

    op: str
    attrs: dict[str, Any]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs.get(name, default)


def _frozen(node: Node) -> _Attributes:
    names = {*node.attrs, *(node.schema.attributes if node.schema else ())}
    return _Attributes(node.op, {name: value for name in names if (value := node.attr(name)) is not None})


def _rise(node: Node, opset: int, edit: Edit) -> None:
    if node.domain or node.schema is None:
        edit.require_opset(opset)
        edit.touch(node)
        node.read_as = node.opset
    else:
        convert.lift(edit, node, opset)

"""Replaces each illegal node by the first lowering whose own nodes are legal, and undoes the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, cast

from .. import limits
from ..errors import Inapplicable
from ..graph import convert, dtypes, schemas
from ..graph.edit import Edit
from ..graph.view import Node, Value
from ..options import Options
from ..rewriter import registry
from ..rewriter.context import Context
from ..rewriter.repairs import guarded
from ..rewriter.rule import BaseRule, Phase, Problem, Repair, Rule
from . import older
from .builder import Builder
from .demands import Blamed, Demand, Miscomputed
from .lowering import Lowering

# From here on a Constant holds integers and a Slice takes inputs, which nearly every lowering needs.
_OLDEST_FOR_LOWERING = 11
_ROOMY_OPSET = 17


class AtOpset(Demand, BaseRule):
    """The model is written at another opset than it has, as `--opset` or a target demands.

    A node keeps its operator wherever the older or newer opset can say it. Any other is lowered, or refused.

        before: y = ReduceMean(x, {1}), at opset 18
        after:  y = ReduceMean<axes = [1]>(x), at opset 11

    Safety: safe. Below opset 14 a Reshape cannot be given a size of 0, so such a model may stop on an empty input.
    """

    name = "opset"  # type: ignore[misc]
    advice = "choose a later opset, or export the node in another way"

    def objection(self, node: Node) -> str | None:
        opset = node.scope.root.opsets.get(node.domain, 0)
        try:
            if node.read_as > opset:
                older.form_at(node, opset)
            return convert.node_obstacle(node, opset) if node.read_as else None
        except Inapplicable as reason:
            return str(reason)


class _Broken(Demand):
    name = "broken-node"

    def objection(self, node: Node) -> str | None:
        return node.fault.message if node.fault else None


@dataclass
class _Plan:
    """The nodes of a lowering that succeeded, taken out of the graph until the repair is applied."""

    lowerings: list[Lowering]
    nodes: list[tuple[Node, list[Value]]]
    results: list[Value]

    def apply(self, node: Node, edit: Edit) -> None:
        edit.before(node)
        for made, inputs in self.nodes:
            made.inputs.extend(inputs)
            edit.adopt(made)
        edit.replace(node, *self.results)


@dataclass
class _Search:
    """The attempts for one node of the model."""

    edit: Edit
    allows_unsafe: bool
    budget: int = limits.LOWERINGS_PER_NODE
    reasons: dict[str, None] = field(default_factory=dict)
    blockers: dict[Demand, None] = field(default_factory=dict)
    needed_opset: int = _ROOMY_OPSET
    retypes_first: bool = True
    tries_jointly: bool = True
    failed_jointly: bool = False


class Legalizer(Rule):
    """A rule that acts for the lowerings. It also replaces an exporter's leftovers, which no opset has."""

    name = "legalizer"
    order = Phase.LAST_RESORT
    faults = (None, "operator")

    def __init__(self, options: Options, demands: Sequence[Demand]) -> None:
        self._options = options
        self._opset, self._broken = AtOpset(), _Broken()
        self.demands = list(demands)
        self.left: dict[Node, Problem] = {}
        """The nodes that a demand which is not firm objects to, and that nothing replaced."""
        self.has_lowered = False
        self._tried_on: dict[Node, frozenset[str]] = {}
        """For a node that a lowering wrote, the lowerings that led to it. They would only write it again."""

    @cached_property
    def _lowerings(self) -> list[Lowering]:
        return cast(list[Lowering], registry.chosen_lowerings(self._options))

    def match(self, node: Node, context: Context) -> Problem | None:
        is_converting = node.domain in context.model.opset_limits
        if node.read_as and not is_converting:
            return None
        if node.fault and (schemas.history(node.op, node.domain) or node.domain):
            return None
        found = self._objection(node)
        if found is None:
            repair = Repair("write it as that opset has it", lambda edit: older.restate(edit, node))
            opset = node.scope.root.opsets.get(node.domain)
            return Problem(f"the model goes to opset {opset}", repair, by=self._opset) if node.read_as else None
        if node in self.left and not found[0].is_firm and self.left[node].message.startswith(found[1]):
            return None
        problem = self._lowered(node, context, *found)
        if problem.repair is not None and (context.unsafe or not problem.repair.unsafe):
            self.has_lowered = True
            return problem
        if found[0] is self._broken:
            return None
        if found[0].is_firm:
            return problem
        self.left[node] = problem
        return None

    def _objection(self, node: Node) -> tuple[Demand, str] | None:
        is_written = not node.read_as
        for demand in (self._broken, self._opset, *self.demands):
            # A runtime sees a node only in the model's opset, and a body only once its nodes are legal.
            if demand.owner and (not is_written or (not demand.is_firm and self._awaits_inner_nodes(node))):
                continue
            if reason := demand.objection(node):
                return demand, reason
        return None

    def _awaits_inner_nodes(self, node: Node) -> bool:
        if any(body.guard == 0 for body in node.bodies):
            return False
        inner = (each for body in node.bodies for each in body)
        return any(each not in self.left and (each.read_as or self._objection(each)) for each in inner)

    def _lowered(self, node: Node, context: Context, demand: Demand, reason: str) -> Problem:
        opset = node.scope.root.opsets.get("", _ROOMY_OPSET)
        may_rise = "" not in context.model.opset_limits
        searches: list[_Search] = []
        is_usual = isinstance(demand, Blamed) and all(value.fact.dtype == dtypes.FLOAT for value in node.inputs)
        blames_type = not isinstance(reason, Miscomputed) and not is_usual
        # Nodes that are legal alone and fail together are the last resort. Narrowing may still find the one to blame.
        for allows_unsafe, jointly in ((False, True), (True, True), (False, False)) if opset >= 9 else ():
            if not jointly and not any(search.failed_jointly for search in searches):
                break
            edit = Edit(context.model, "", node, lambda _: None)
            edit.infer = context.infer
            searches.append(search := _Search(edit, allows_unsafe, retypes_first=blames_type, tries_jointly=jointly))
            if (used := self._search(node, demand, search, ())) is not None:
                return self._problem(node, reason, self._taken_out(node, search, *used), demand)
            if may_rise and self._opset in search.blockers:
                break
        if may_rise and (not searches or self._opset in searches[0].blockers) and self._has_lowering(node):
            roomy = _ROOMY_OPSET if opset < _ROOMY_OPSET or not searches else searches[0].needed_opset
            wanted = context.newest_opset(at_most=_OLDEST_FOR_LOWERING if opset < _OLDEST_FOR_LOWERING else roomy)
            if wanted > opset and not context.opset_obstacle(wanted):
                repair = Repair(f"use opset {wanted}, which can replace it", partial(_rise, node, wanted))
                return Problem(reason, repair, by=self._opset)
        others = [
            each.owner for search in searches[:1] for each in search.blockers if each.owner not in ("", demand.owner)
        ]
        others = [owner for owner in others if demand.owner and owner in self._options.targets]
        why = [text for search in searches[:1] for text in search.reasons if text][:2]
        why += [f"the targets {demand.owner} and {others[0]} conflict here"] if others else []
        message = reason + (f" ({'; '.join(why)})" if why else "")
        return Problem(message, advice=demand.advice, note=demand.is_wished, by=_Named(demand.name))

    def _has_lowering(self, node: Node) -> bool:
        return any(lowering.operators and lowering.suits(node) for lowering in self._lowerings) or (
            node.schema is not None and node.fault is None
        )

    def _problem(self, node: Node, reason: str, plan: _Plan, demand: Demand) -> Problem:
        first = plan.lowerings[0]
        narrows = demand.computes_in_float32 and any(lowering.unsafe for lowering in plan.lowerings)
        caution = "" if narrows else next((lowering.unsafe for lowering in plan.lowerings if lowering.unsafe), "")
        operators = list(dict.fromkeys(made.op for made, _ in plan.nodes if made.op != "Constant"))
        summary = (
            f"write it with {', '.join(operators[:6])}{', ...' * (len(operators) > 6)}"
            if operators
            else "use its value"
        )
        if first.retypes:
            kinds = (value.fact.dtype for made, inputs in plan.nodes if made.op == node.op for value in inputs)
            own = {value.fact.dtype for value in node.inputs}
            summary = next((f"compute in {dtypes.name(kind)}" for kind in kinds if kind and kind not in own), summary)
        meaning = first.meaning and partial(first.meaning, _frozen(node))
        repair = Repair(summary, partial(plan.apply, node), caution, meaning=meaning, narrows=narrows)
        return Problem(reason, repair, note=demand.is_wished, by=first)

    def _attempts(self, node: Node, search: _Search) -> Iterator[tuple[Lowering, tuple[Any, ...], bool]]:
        """Each lowering with its variant, and whether its nodes may be lowered in turn."""
        spent = self._tried_on.get(node, ())
        suited = [lowering for lowering in self._lowerings if lowering.suits(node) and lowering.name not in spent]
        # Another type alone is the smallest change, so it comes first.
        first = [(lowering, False) for lowering in suited if lowering.retypes and search.retypes_first]
        for lowering, is_deep in (*first, *((lowering, True) for lowering in suited)):
            for arguments in [(variant,) for variant in lowering.variants] or [()]:
                yield lowering, arguments, is_deep

    def _search(
        self, node: Node, demand: Demand, search: _Search, above: tuple[tuple[Lowering, str], ...]
    ) -> tuple[list[Lowering], list[Value], Node | None] | None:
        """Put legal nodes before the node. Returns the lowerings, their results, and what precedes them."""
        for lowering, arguments, is_deep in self._attempts(node, search) if len(above) < limits.LOWERING_DEPTH else ():
            is_circle = (lowering, node.op) in above and not lowering.recurses
            if is_circle or (lowering.unsafe and not search.allows_unsafe) or search.budget <= 0:
                continue
            start, weights = node.previous, len(node.scope.root.weights)
            try:
                results = guarded(lowering, node, self._written, lowering, node, search.edit, arguments)
                search.budget -= not above[1:]
                used = self._legalized(node, start, results, search, (*above, (lowering, node.op)), is_deep=is_deep)
            except Inapplicable as reason:
                search.reasons.update({} if above or lowering.retypes else {str(reason): None})
                for made in reversed(_between(start, node)):
                    search.edit.remove(made)
                del node.scope.root.weights[weights:]
            else:
                return [lowering, *used], results, start
        return None

    def _written(self, lowering: Lowering, node: Node, edit: Edit, arguments: tuple[Any, ...]) -> list[Value]:
        edit.rule = lowering.name
        found = type(lowering).write(Builder(edit, node), node, *arguments)
        results = [found] if isinstance(found, Value) else list(found)
        results += [None] * (len(node.outputs) - len(results))
        for output, result in zip(node.outputs, results):
            if not result and (output.outputs or output.exports):
                raise Inapplicable(f"nothing else gives its output {output.name!r}")
        return [result or Value("", node.scope) for result in results[: len(node.outputs)]]

    def _legalized(
        self,
        node: Node,
        start: Node | None,
        results: list[Value],
        search: _Search,
        above: tuple[tuple[Lowering, str], ...],
        *,
        is_deep: bool,
    ) -> list[Lowering]:
        """Make the nodes between `start` and `node` legal, or raise Inapplicable."""
        edit, used, given = search.edit, list[Lowering](), [value for value in results if value]
        _prune(edit, _between(start, node), given)
        for value in given:
            # This keeps a result from being taken for an inner value that may change its name.
            value.exports += 1
        try:
            for made in _between(start, node):
                edit.infer(made)
                if (found := self._objection(made)) is None:
                    used += self._restated_inside(made, search, above)
                    continue
                inner = self._search(made, found[0], search, above) if is_deep else None
                if inner is None:
                    search.blockers.update({found[0]: None} if is_deep else {})
                    search.needed_opset = max(search.needed_opset, made.read_as)
                    raise Inapplicable(
                        "" if made.op == node.op else f"{above[-1][0].name} needs {made.op}, and {found[1]}"
                    )
                used += inner[0]
                edit.before(made).replace(made, *inner[1])
            _prune(edit, _between(start, node), given)
            nodes = _between(start, node)
            for made in nodes:
                edit.infer(made)
            is_whole = len(above) == 1 and len(nodes) > 1 and not any(made.bodies for made in nodes)
            for demand in self.demands if is_whole and search.tries_jointly else ():
                if reason := demand.joint_objection(nodes, given):
                    search.blockers[demand] = None
                    search.failed_jointly |= node.op not in (made.op for made in nodes)
                    raise Inapplicable(f"after {above[-1][0].name}, {reason}")
        finally:
            for value in given:
                value.exports -= 1
        return used

    def _restated_inside(self, node: Node, search: _Search, above: tuple[tuple[Lowering, str], ...]) -> list[Lowering]:
        """Write the nodes in a new node's bodies in the model's opset, so that the rewrite can run."""
        used = []
        for inner in [each for body in node.bodies for each in body]:
            if inner.read_as:
                older.restate_if_possible(search.edit, inner)
            if not inner.read_as:
                used += self._restated_inside(inner, search, above)
            elif (found := self._search(inner, self._opset, search, above)) is None:
                raise Inapplicable(f"{above[-1][0].name} needs {inner.op}, which this opset cannot say")
            else:
                used += found[0]
                search.edit.before(inner).replace(inner, *found[1])
        return used

    def _taken_out(
        self, node: Node, search: _Search, used: list[Lowering], results: list[Value], start: Node | None
    ) -> _Plan:
        nodes = [(made, list(made.inputs)) for made in _between(start, node)]
        for made, _ in nodes:
            made.made_by = used[0].name
            if made.op == node.op and not used[0].recurses and not node.function:
                self._tried_on[made] = self._tried_on.get(node, frozenset()) | {used[0].name}
            made.inputs.clear()
            made.scope.unlink(made)
        return _Plan(used, nodes, results)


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


def _between(start: Node | None, end: Node) -> list[Node]:
    nodes, node = [], start.following if start else end.scope.first
    while node is not None and node is not end:
        nodes.append(node)
        node = node.following
    return nodes


def _prune(edit: Edit, nodes: Sequence[Node], results: Sequence[Value]) -> None:
    for node in reversed(nodes):
        if not any(value.outputs or value.exports or value in results for value in node.outputs):
            edit.remove(node)

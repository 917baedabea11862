"""Turns a rule's problem into a finding, applies its repair where that is allowed, and records the rewrite."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from ..errors import FixerError, Inapplicable, RuleError
from ..graph import schemas
from ..graph.change import Change
from ..graph.edit import Edit
from ..graph.snapshots import Snapshot, snapshot
from ..graph.view import Model, Node, Scope
from ..results import Finding
from ..sizes.conditions import Condition
from ..text import one_line
from .rewrites import Draft, Rewrite, cut
from .rule import BaseRule, Magnitudes, Meaning, ModelRule, Problem, Repair

_T = TypeVar("_T")
_PARAMETER_ELEMENTS = 16


def guarded(rule: BaseRule, node: Node | None, work: Callable[..., _T], *arguments: object) -> _T:
    try:
        return work(*arguments)
    except (FixerError, RecursionError, Inapplicable):
        raise
    except Exception as error:
        place = f" at node {node.label!r}" if node else ""
        origin = type(rule).__module__
        raise RuleError(f"the rule {rule.name!r} of {origin} raised{place}: {one_line(repr(error))}") from error


class Ledger:
    """The repairs of a run, and the findings that the latest sweep left open."""

    def __init__(self, model: Model, *, unsafe: bool, keeps_regions: bool) -> None:
        self._model = model
        self._unsafe = unsafe
        self._keeps_regions = keeps_regions
        self._waiting: list[Draft] = []
        self._latest: dict[Node, Draft] = {}
        self._rewrites: dict[Draft, Rewrite | None] = {}
        self.repaired: list[Finding] = []
        self.open: dict[Finding, None] = {}
        self.same_results_if: list[Condition] = []
        self.has_lowerings = self.is_requantized = False
        self.precision = 0
        self.holds_up_to: dict[str, float] = {}
        self.fitted_to = Magnitudes.ANY
        self.approximated: set[str] = set()
        self.checked_on_the_whole = 0
        """How many repairs change nodes in a way that no region shows."""
        self.wanted_opsets: dict[str, tuple[int, BaseRule]] = {}
        self.infer: Callable[[Node], None] = lambda _: None
        self.conditions: Iterable[Condition] = ()

    def may_repair(self, problem: Problem) -> bool:
        return problem.repair is not None and (self._unsafe or not problem.repair.unsafe)

    def leave(self, rule: BaseRule, problem: Problem, node: Node | None) -> None:
        self.open[self.finding_for(rule, problem, node)] = None

    def finding_for(self, rule: BaseRule, problem: Problem, node: Node | None) -> Finding:
        """The finding for a problem that is not repaired."""
        name, place, repair = (problem.by or rule).name, _place(problem, node), problem.repair
        if repair is None:
            advice = problem.advice or "correct the model where it was exported"
            return Finding(name, "note" if problem.note else "refused", problem.message, advice, *place)
        action = f"pass --unsafe to {repair.summary}"
        return Finding(name, "note" if problem.note else "unsafe", problem.message, action, *place, repair.unsafe)

    def apply(self, rule: BaseRule, problem: Problem, matched: Node | None) -> Edit:
        repair, node, rule = problem.repair, problem.node or matched, problem.by or rule
        assert repair is not None
        place = _place(problem, node)
        fault = next((each.fault for each in (matched, node) if each and each.fault), None)
        if node and fault and fault.kind == "type":
            node.was_mistyped = True
        opsets = {root: root.opsets for root in self._model.roots} if self._keeps_regions else {}
        if node and repair.error:
            self.approximated.update(value.name for value in node.outputs)
        edit, before, after = self._edited(rule, repair, node)
        change = Change(tuple(before.values()), tuple(after.values()), tuple(edit.declarations), tuple(edit.constants))
        finding = Finding(rule.name, "repaired", problem.message, repair.summary, *place, repair.unsafe, change)
        self._note(rule, repair, finding, edit)
        if self._keeps_regions and repair.meaning is not Meaning.WHOLE_MODEL:
            faults = frozenset([fault.kind] if fault else [])
            whole = Draft(finding, repair, [], [], node, faults, edit.swapped_results, frozenset(edit.unread))
            whole.is_lowering = rule.is_lowering
            whole.is_for_a_demand = rule.is_workaround or rule.is_lowering
            for draft in (*_parts(whole, edit, before, after), *_restamped(whole, edit, opsets)):
                self._record(draft, is_inferred=not (isinstance(rule, ModelRule) and rule.stage == "structure"))
        return edit

    def _edited(
        self, rule: BaseRule, repair: Repair, node: Node | None
    ) -> tuple[Edit, dict[Node, Snapshot], dict[Node, Snapshot]]:
        """Apply the repair. Returns the edit, and the touched nodes before it and after it."""
        before: dict[Node, Snapshot] = {}
        unchanged = snapshot(node) if node and self._keeps_regions else None
        edit = Edit(self._model, rule.name, node, lambda old: before.update({old: snapshot(old)}))
        edit.infer = self.infer
        guarded(rule, node, repair.apply, edit)
        if node and unchanged and (node in edit.touched or snapshot(node).serialized != unchanged.serialized):
            # A rule may have changed the node before, or without, saying so.
            edit.touch(node)
            before[node] = unchanged
        edit.finish()
        after = guarded(rule, node, lambda: {each: snapshot(each) for each in edit.touched if not each.removed})
        return edit, before, after

    def _note(self, rule: BaseRule, repair: Repair, finding: Finding, edit: Edit) -> None:
        self.repaired.append(finding)
        self.same_results_if += repair.same_results_if
        self.fitted_to |= repair.fitted_to
        self.has_lowerings |= rule.is_lowering
        self.holds_up_to |= {value.name: most for value, most in repair.holds_up_to.items()}
        self.checked_on_the_whole += repair.meaning is Meaning.WHOLE_MODEL and bool(edit.made or edit.constants)
        for domain, opset in edit.wanted_opsets.items():
            if domain not in self.wanted_opsets or opset > self.wanted_opsets[domain][0]:
                self.wanted_opsets[domain] = opset, rule

    def _record(self, draft: Draft, *, is_inferred: bool) -> None:
        earlier = self._latest.get(draft.matched) if draft.matched and draft.faults else None
        if earlier is not None and (earlier in self._rewrites or earlier in self._waiting):
            # The earlier rewrite left this node broken, so alone it cannot run.
            self._rewrites.pop(earlier, None)
            self._waiting = [other for other in self._waiting if other is not earlier]
            draft = earlier.followed_by(draft) if earlier.faults or earlier.matched else draft
        self._latest.update({node.node: draft for node in draft.after})
        if is_inferred:
            self._rewrites[draft] = cut(draft, self._model, self.conditions)
        else:
            self._waiting.append(draft)

    def settle(self) -> None:
        """Cut out the rewrites that were made before anything was inferred."""
        waiting, self._waiting = self._waiting, []
        self._rewrites.update({draft: cut(draft, self._model, self.conditions) for draft in waiting})

    @property
    def has_unchecked_rewrites(self) -> bool:
        return any(self._rewrites.values())

    def distinct_rewrites(self) -> list[Rewrite]:
        """One of each kind, with the number of its like."""
        kinds: dict[Hashable, Rewrite] = {}
        outlines: dict[Hashable, Rewrite] = {}
        for rewrite in filter(None, self._rewrites.values()):
            sizes = not rewrite.only_restates
            first = kinds.setdefault(rewrite.signature(sizes=sizes), rewrite)
            first.count += first is not rewrite
            outline = rewrite.signature(contents_up_to=_PARAMETER_ELEMENTS, sizes=False)
            rewrite.is_repeat = outlines.setdefault(outline, rewrite) is not rewrite
        self._rewrites = {}
        return list(kinds.values())


def _parts(
    whole: Draft, edit: Edit, before: Mapping[Node, Snapshot], after: Mapping[Node, Snapshot]
) -> Iterator[Draft]:
    """One draft for each part of the edit and each scope. A node's snapshot covers its bodies."""
    touched = list(edit.touched)
    order = {node: index for index, node in enumerate(touched)}

    def is_covered(scope: Scope, index: int) -> bool:
        owner = scope.owner
        return owner is not None and (order.get(owner, index) < index or is_covered(owner.scope, index))

    for start, end in itertools.pairwise([0, *edit.part_ends, len(touched)]):
        drafts: dict[Scope, Draft] = {}
        for index, node in enumerate(touched[start:end], start):
            for side, snapshots in (("before", before), ("after", after)):
                taken = snapshots.get(node)
                if taken is not None and not is_covered(taken.scope, index if edit.part_ends == [] else start):
                    draft = drafts.setdefault(taken.scope, dataclasses.replace(whole, before=[], after=[]))
                    getattr(draft, side).append(taken)
        yield from drafts.values()
    if whole.swapped and not touched:
        yield whole


def _restamped(whole: Draft, edit: Edit, opsets: Mapping[Scope, Mapping[str, int]]) -> Iterator[Draft]:
    """A node that stays as it is written may still mean something else under another import."""
    for root, old in opsets.items():
        for node in (node for scope in (root.nested() if old != root.opsets else ()) for node in scope):
            was, now = schemas.find(node.op, node.domain, old.get(node.domain, 0)), node.schema
            is_plain = node not in edit.touched and node not in edit.converted and not node.fault and not node.read_as
            awaits_its_bodies = any(each.read_as for body in node.bodies for inner in body.nested() for each in inner)
            if was and now and is_plain and not awaits_its_bodies and not was.deprecated and schemas.differ(was, now):
                taken = snapshot(node)
                earlier = dataclasses.replace(taken, opsets=old)
                yield dataclasses.replace(whole, before=[earlier], after=[taken], matched=None, faults=frozenset())


def _place(problem: Problem, node: Node | None) -> tuple[str, str, str]:
    node = problem.node or node
    if node is not None:
        return node.place
    return problem.subject, "", problem.scope.path if problem.scope else ""

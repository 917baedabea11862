"""Turns a rule's problem into a finding, and applies its repair where that is allowed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..errors import FixerError, RuleError
from ..graph.edit import Edit
from ..graph.view import Model, Node
from ..results import Finding
from ..sizes.conditions import Condition
from ..text import one_line
from .rule import BaseRule, Problem
from .snapshots import Change, Snapshot, snapshot

_T = TypeVar("_T")


def guarded(rule: BaseRule, node: Node | None, work: Callable[..., _T], *arguments: object) -> _T:
    try:
        return work(*arguments)
    except (FixerError, RecursionError):
        raise
    except Exception as error:
        place = f" at node {node.label!r}" if node else ""
        origin = type(rule).__module__
        raise RuleError(f"the rule {rule.name!r} of {origin} raised{place}: {one_line(repr(error))}") from error


class Ledger:
    """The repairs of a run, and the findings that the latest sweep left open."""

    def __init__(self, model: Model, *, unsafe: bool) -> None:
        self._model = model
        self._unsafe = unsafe
        self.repaired: list[Finding] = []
        self.open: dict[Finding, None] = {}
        self.same_results_if: list[Condition] = []
        self.wanted_opsets: dict[str, tuple[int, BaseRule]] = {}

    def may_repair(self, problem: Problem) -> bool:
        return problem.repair is not None and (self._unsafe or not problem.repair.unsafe)

    def leave(self, rule: BaseRule, problem: Problem, node: Node | None) -> None:
        place, repair = _place(problem, node), problem.repair
        if repair is None:
            advice = problem.advice or "correct the model where it was exported"
            finding = Finding(rule.name, "note" if problem.note else "refused", problem.message, advice, *place)
        else:
            action = f"pass --unsafe to {repair.summary}"
            finding = Finding(
                rule.name, "note" if problem.note else "unsafe", problem.message, action, *place, repair.unsafe
            )
        self.open[finding] = None

    def apply(self, rule: BaseRule, problem: Problem, node: Node | None) -> Edit:
        repair, node = problem.repair, problem.node or node
        assert repair is not None
        place = _place(problem, node)
        before: list[Snapshot] = []
        edit = Edit(self._model, rule.name, node, lambda old: before.append(snapshot(old, before=True)))
        guarded(rule, node, repair.apply, edit)
        edit.finish()
        after = guarded(rule, node, lambda: tuple([snapshot(n, before=False) for n in edit.touched if not n.removed]))
        change = Change(tuple(before), after, tuple(edit.declarations), tuple(edit.constants))
        self.repaired.append(
            Finding(rule.name, "repaired", problem.message, repair.summary, *place, repair.unsafe, change)
        )
        self.same_results_if += repair.same_results_if
        for domain, opset in edit.wanted_opsets.items():
            if domain not in self.wanted_opsets or opset > self.wanted_opsets[domain][0]:
                self.wanted_opsets[domain] = opset, rule
        return edit


def _place(problem: Problem, node: Node | None) -> tuple[str, str, str]:
    node = problem.node or node
    if node is not None:
        return node.label, node.op, node.scope.path
    return problem.subject, "", problem.scope.path if problem.scope else ""

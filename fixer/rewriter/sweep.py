"""One walk over all nodes: infer each, let the rules repair it, and infer again from what they touched."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

from .. import limits
from ..graph.edit import Edit
from ..graph.facts import UNKNOWN
from ..graph.view import FaultKind, Node, Scope
from ..inference.walker import Inference
from .context import Context
from .functions import Copies
from .repairs import Ledger, guarded
from .rule import Problem, Rule

_NODES_PER_UPDATE = 500


class _SharedFunction(Exception):
    """A repair is due in a function that other calls use too."""

    def __init__(self, call: Node) -> None:
        self.call = call


class Sweep:
    def __init__(
        self, inference: Inference, rules: Sequence[Rule], context: Context, ledger: Ledger, copies: Copies
    ) -> None:
        self._inference = inference
        self._rules = rules
        self._context = context
        self._ledger = ledger
        self._copies = copies
        self._candidates: dict[tuple[str, FaultKind | None], list[Rule]] = {}
        self._origins: dict[Node, Node] = {}
        self._repairs: Counter[Node] = Counter()
        self._entered: set[Scope] = set()
        self.faulty: dict[Node, None] = {}

    def run(self, progress: Callable[[float], None]) -> None:
        model = self._inference.model
        self._ledger.infer, self._ledger.conditions = self._inference.infer, self._context.conditions
        self._progress: Callable[[int], None] = lambda done: progress(min(done / max(model.calls.total(), 1), 1))
        self._inference.start()
        self._scope(model.main, certain=True)
        for function in list(model.function_scopes):
            if function not in self._entered:
                self._inference.bind(None, function)
                self._inference.enter(function, [UNKNOWN] * len(function.inputs))
                self._scope(function, certain=False)

    def _scope(self, scope: Scope, *, certain: bool) -> Edit | None:
        """Return early with an edit that reaches outside the scope."""
        done: dict[Node, int] = {}
        node = scope.first
        while node is not None:
            repairs = len(self._ledger.repaired)
            self._inference.infer(node)
            edit = self._turn(node) or self._inside(node, certain=certain)
            if edit is not None:
                if any(scope.holder(touched) is None for touched in edit.touched):
                    return edit
                last = _rewind(scope, done, edit)
                node = scope.first if last is None else last.following
            elif repairs == len(self._ledger.repaired):
                self._keep(node, certain=certain)
                if len(done) % _NODES_PER_UPDATE == 0 and scope is scope.model.main:
                    self._progress(len(done))
                done[node] = len(done)
                node = node.following
        if scope.root.is_function:
            if scope not in self._entered:
                scope.visits = []
            scope.visits.append({p.value: p.value.fact for p in (*scope.inputs, *scope.outputs, *scope.annotations)})
            self._entered.add(scope)
        return None

    def _keep(self, node: Node, *, certain: bool) -> None:
        if node.fault is not None:
            self.faulty[node] = None
        if node.conditions and not node.scope.is_dead:
            known = self._context.conditions
            for condition in node.conditions:
                if certain and condition in known:
                    # The key may be the uncertain twin.
                    known[condition] = known.pop(condition)
                known.setdefault(condition if certain else dataclasses.replace(condition, certain=False), node)

    def _turn(self, node: Node) -> Edit | None:
        kind = node.fault.kind if node.fault else None
        rules = self._candidates.get((node.op, kind))
        if rules is None:
            rules = self._candidates[node.op, kind] = [
                rule
                for rule in self._rules
                if node.op in (rule.operators or [node.op]) and kind in (rule.faults or [kind])
            ]
        for rule in rules:
            if (rule.operators or rule.pattern) and not rule.suits(node):
                continue
            problem = guarded(rule, node, rule.match, node, self._context)
            if problem is None:
                continue
            origin = self._origins.get(node, node)
            if self._ledger.may_repair(problem) and self._repairs[origin] >= limits.REPAIRS_PER_NODE:
                problem = Problem(f"{problem.message}; repairs here keep calling for more repairs")
            if self._ledger.may_repair(problem):
                if shared := next(filter(self._copies.is_shared, self._inference.frames), None):
                    raise _SharedFunction(shared)
                self._repairs[origin] += 1
                edit = self._ledger.apply(rule, problem, node)
                self._origins.update(dict.fromkeys(edit.made, origin))
                return edit
            self._ledger.leave(rule, problem, node)
            if not problem.note:
                break
        return None

    def _inside(self, node: Node, *, certain: bool) -> Edit | None:
        """Sweep the node's bodies or its function. Inferring the node has given their inputs their facts."""
        for body in node.bodies if node.attrs else ():
            self._inference.enter(body, ())
            if (edit := self._scope(body, certain=certain and body.guard == 1)) is not None:
                return edit
        function = node.function
        if function is not None:
            frames = self._inference.frames
            self._inference.frames += (node,)
            try:
                self._scope(function, certain=certain)
            except _SharedFunction as shared:
                if shared.call is not node:
                    raise
                self._copies.separate(node)
                return Edit(self._inference.model, "", node, lambda _: None)
            finally:
                self._inference.frames = frames
        return None


def _rewind(scope: Scope, done: dict[Node, int], edit: Edit) -> Node | None:
    """Forget the nodes from the first touched one on, and return the last that stands."""
    keep = len(done)
    for touched in edit.touched:
        holder = scope.holder(touched)
        if holder in done:
            keep = min(keep, done[holder])
        elif holder is not None and holder.previous is None:
            keep = 0
        elif holder is not None and holder.previous in done:
            keep = min(keep, done[holder.previous] + 1)
    while len(done) > keep:
        done.popitem()
    return next(reversed(done), None)

"""The legalize phase: it begins with the whole model, and changes nothing that its demands already take."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from functools import partial

import onnx

from .. import limits
from ..graph import schemas
from ..graph.build import build
from ..graph.commit import commit
from ..graph.view import Node
from ..options import Options
from ..rewriter.context import Context
from ..rewriter.mend import Rewriter
from ..rewriter.repairs import guarded
from ..rewriter.rule import BaseRule, ModelRule, Problem, Rule
from ..runtimes.runtime import Runtime, Runtimes
from ..verify import trouble
from ..verify.bench import Bench
from ..verify.trouble import Trial, Trouble
from . import stamps
from .demands import Blamed, Declared, Demand, Without
from .legalizer import AtOpset, Legalizer
from .narrowing import Failure, Narrowing
from .tried import Tried


def baseline_demands(options: Options, runtimes: Runtimes) -> list[Demand]:
    """A model must run in the baseline's runtime before anything can be compared, so its demand comes first."""
    name = runtimes.baseline.name
    is_wished = name not in options.targets or runtimes.baseline.target.refusal in options.ignore
    return [Declared(runtimes.baseline, is_firm=True, is_wished=is_wished)] if name in options.rule_targets else []


class Fitting:
    def __init__(self, bench: Bench, rewriter: Rewriter, rules: Sequence[BaseRule]) -> None:
        self._bench, self._rewriter, self._rules = bench, rewriter, rules
        self._model, self._options = rewriter.model, bench.options
        self.legalizer = Legalizer(self._options, baseline_demands(self._options, bench.runtimes))
        self.runtimes = [bench.runtimes.of(name) for name in self._options.runtime_targets]
        self.troubled: set[Runtime] = set()
        """The targets whose workarounds are on."""
        self.failures: dict[Runtime, tuple[Narrowing, Failure | None]] = {}
        self._tried: dict[Runtime, Tried] = {}
        self._blamed: dict[Runtime, Blamed] = {}
        self._miscomputed: dict[Runtime, list[Trouble]] = {}
        self.given_up: set[Runtime] = set()
        """The targets whose failure was found before lowerings that did not help."""
        self._attempts: dict[tuple[Runtime, str], list[tuple[Narrowing, Failure | None]]] = {}
        self._domains = {domain for root in self._model.roots for domain in root.opsets if self._uses(domain)}

    def _uses(self, domain: str) -> bool:
        return any(count for (own, _, _), count in self._model.calls.items() if own == domain)

    def run(self) -> None:
        options, bench = self._options, self._bench
        self._domains |= set(options.without)
        is_due = bool(options.opset or options.without or options.only_operators is not None)
        if options.without or options.only_operators is not None:
            self.legalizer.demands.insert(0, Without(options, self._model))
        if options.opset:
            self._apply(stamps.to_opset(self._model, "", options.opset, f"opset {options.opset} is asked for"))
        for runtime in self.runtimes:
            if runtime is not bench.runtimes.baseline and (options.verify == "static" or not runtime.is_installed):
                is_due = True
                self._take_up(runtime)
            elif self.can_try(runtime) and any(
                self._model.calls[d, op, ""] for d in self._domains for op in runtime.target.suspects
            ):
                is_due = True
                self._start_trying()
        if is_due:
            self._mend()
        for _ in range(limits.NARROWING_ROUNDS):
            if bench.outcome.is_refused or not self._improve():
                return

    def can_try(self, runtime: Runtime) -> bool:
        return self._options.verify != "static" and runtime.is_installed

    def trial(self, runtime: Runtime) -> Trial:
        bench = self._bench
        found = trouble.trial(bench, runtime, load_only=not bench.may_run)
        is_doubted = runtime not in self.troubled and not found.troubles and runtime is not bench.runtimes.baseline
        if not bench.may_run and is_doubted and self._has_known_quirk(runtime):
            # Whether `fix` would change this model is a question that only a run answers.
            bench.may_run = True
            found = trouble.trial(bench, runtime, load_only=False)
        return found

    def _has_known_quirk(self, runtime: Runtime) -> bool:
        context: Context = self._bench.outcome.context
        rules = self._workarounds([runtime])
        for node in self._model.nodes():
            if runtime.target.objection(node, runtime):
                return True
            for rule in rules:
                if isinstance(rule, Rule) and rule.suits(node) and guarded(rule, node, rule.match, node, context):
                    return True
        return any(next(iter(rule.scan(self._model, context)), None) for rule in rules if isinstance(rule, ModelRule))

    def _improve(self) -> bool:
        """One more step for the targets that fail. Whether the model changed."""
        trials = {r: self.trial(r) for r in self.runtimes if self.can_try(r)}
        failing = {runtime: trial for runtime, trial in trials.items() if trial.troubles}
        failing = failing or {r: trial for r, trial in trials.items() if self._still_miscomputes(trial)}
        if not failing:
            return False
        self._start_trying()
        fresh = [runtime for runtime, trial in failing.items() if runtime not in self.troubled and trial.fails]
        for runtime in fresh:
            self._take_up(runtime)
        if fresh and self._mend():
            return True
        # Trying every node alone takes long, so it waits until the workarounds have not been enough.
        untried = [self._tried[r] for r, trial in failing.items() if trial.fails and not self._tried[r].tries_all]
        for tried in untried:
            tried.tries_all = True
        if untried and self._mend():
            return True
        self.failures, self.given_up = {}, set()
        for runtime, trial in failing.items():
            assert trial.worst is not None
            # A lowering that left the very same wrong value was no help, and a large model affords few such rounds.
            attempts = self._attempts.setdefault((runtime, trial.worst.cause), [])
            spent = len(attempts) * len(self._bench.region.nodes)
            if trial.worst.verb == "compute" and spent > limits.NODES_NARROWED_IN_VAIN:
                self.failures[runtime] = attempts[0]
                self.given_up.add(runtime)
                continue
            narrowing = Narrowing(self._bench, runtime, trial.worst, trial.worst.values)
            named = self._bench.node_named(trial.worst.node)
            failure = narrowing.failure(named if named and self._blocks(named, runtime) else None)
            if failure is not None and trial.worst.verb == "compute":
                names = tuple(value.name for value in failure.nodes[-1].outputs if value)
                self._miscomputed.setdefault(runtime, []).append(
                    dataclasses.replace(trial.worst, cause=failure.cause, values=names)
                )
            self.failures[runtime] = narrowing, failure
            attempts.append((narrowing, failure))
            for node in self._suspects(failure, named):
                if node not in self._blamed[runtime].nodes:
                    self._blamed[runtime].nodes[node] = failure.cause if failure else trial.worst.cause
                    if self._mend() or self._bench.outcome.is_refused:
                        return True
        return False

    def _still_miscomputes(self, trial: Trial) -> bool:
        """What follows a wrong value may hide it on our inputs, so each one that was seen is looked at again."""
        for seen in self._miscomputed.get(trial.runtime, ()):
            remains = self._bench.region.facts.keys() >= set(seen.values)
            if remains and Narrowing(self._bench, trial.runtime, seen, seen.values).fails():
                trial.troubles.append(seen)
                return True
        return False

    def _blocks(self, node: Node, runtime: Runtime) -> bool:
        """Whether the node fails alone and has no lowering. Mending others is then in vain."""
        return node in self.legalizer.left and bool(self._tried[runtime].objection(node))

    def _suspects(self, failure: Failure | None, named: Node | None) -> Iterable[Node]:
        if failure is not None and failure.is_drift:
            return ()
        nodes = failure.nodes[::-1][:4] if failure else []
        return dict.fromkeys([*nodes[:1], *([named] if named else []), *nodes[1:]])

    def _start_trying(self) -> None:
        """What replaces a node must run in every target, and in the baseline where the model did."""
        bench = self._bench
        keeps_running = bench.may_run and bench.runtimes.baseline.is_installed
        for runtime in dict.fromkeys([*self.runtimes, *[bench.runtimes.baseline] * keeps_running]):
            if runtime not in self._tried and self.can_try(runtime):
                self._tried[runtime] = Tried(bench, runtime, partial(self._prepared, runtime))
                self._blamed[runtime] = Blamed(runtime)
                self.legalizer.demands += [self._blamed[runtime], self._tried[runtime]]

    def _take_up(self, runtime: Runtime) -> None:
        """Turn on what the target declares, and come down to its limits."""
        self.troubled.add(runtime)
        if runtime is not self._bench.runtimes.baseline:
            self.legalizer.demands.insert(0, Declared(runtime, is_firm=False))
        for domain in ("", schemas.ML):
            declared = max(root.opsets.get(domain, 0) for root in self._model.roots)
            if (
                declared
                and (newest := runtime.newest_opset(domain, declared)) < declared
                and (domain or not self._options.opset)
            ):
                self._apply(stamps.to_opset(self._model, domain, newest, f"{runtime} stops at {newest}"))
        if (newest := runtime.newest_ir_version(self._model.proto.ir_version)) < self._model.proto.ir_version:
            self._apply(stamps.to_ir_version(self._model, newest, f"{runtime} stops at {newest}"))

    def _workarounds(self, runtimes: Iterable[Runtime]) -> list[BaseRule]:
        names = {runtime.name for runtime in runtimes}
        return [rule for rule in self._rules if rule.is_workaround and rule.target in names]

    def _prepared(self, runtime: Runtime, proto: onnx.ModelProto) -> onnx.ModelProto:
        if not (rules := self._workarounds([runtime])):
            return proto
        model = build(proto, self._bench.stored.filled)
        model.opset_limits = dict(self._model.opset_limits)
        options = dataclasses.replace(self._options, verify="static")
        return commit(model) if Rewriter(model, options, self._bench.runtimes).mend(rules).repairs else proto

    def _apply(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._rewriter.ledger.apply(AtOpset(), problem, None)

    def _mend(self) -> bool:
        """The rules for declarations stay on, as lowerings change what inference knows."""
        bench = self._bench
        general = [r for r in self._rules if not r.is_workaround and getattr(r, "stage", "facts") == "facts"]
        kept = [r for r in general if isinstance(r, ModelRule) or r.name == "broken-node" or r.target != "spec"]
        rules = sorted([*kept, *self._workarounds(self.troubled), self.legalizer], key=lambda r: (r.order, r.name))
        outcome = self._rewriter.mend(rules, keeps_notes=True)
        count = len(self._rewriter.ledger.repaired)
        self._apply(stamps.without_imports(self._model, self._domains))
        if self._options.opset and not outcome.is_refused:
            lowest = stamps.lowest_ir_version(self._model)
            lowest = min([lowest, *(runtime.newest_ir_version(lowest) for runtime in self.troubled)])
            self._apply(stamps.to_ir_version(self._model, lowest, f"{lowest} is the lowest that holds the model"))
        added = self._rewriter.ledger.repaired[count:]
        bench.has_lowered |= self.legalizer.has_lowered
        return bench.update(dataclasses.replace(outcome, findings=(*outcome.findings, *added)))

"""The model under its demands: it sweeps with them, knows how each target does, and can take a step back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import onnx

from ..graph import schemas
from ..graph.build import build
from ..graph.commit import commit
from ..graph.view import Node
from ..inference.operators import Trait, has_trait
from ..judge.failures import Failure, Step
from ..judge.inputs.ports import ports_of
from ..options import Options
from ..rewriter.banned_types import banned_types
from ..rewriter.mend import Rewriter
from ..rewriter.repairs import guarded
from ..rewriter.rule import BaseRule, ModelRule, Phase, Problem, Rule, RunRule
from ..running.candidate import Candidate, fed_values
from ..runtimes.complaints import FailureKind
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Runtime
from ..runtimes.targets import SPEC
from ..verify.observing import Observations
from ..verify.target_runs import TargetRun
from . import emulation, stamps
from .demands import AtOpset, Blamed, Declared, Demand, Insistence, WithinRank, Without, exceeds
from .legalizer import Legalizer, in_order
from .misfits import in_ordinary_use
from .narrowing import Narrowing
from .probing import Probe, has_suspects
from .target_state import TargetState
from .without_types import WithoutTypes

_SMALL_MODEL = 100


def baseline_demands(options: Options, runtimes: Runtimes) -> list[Demand]:
    """A model must run in the baseline's runtime before anything can be compared, so its demand comes first."""
    baseline = runtimes.baseline
    if baseline.name not in options.rule_targets:
        return []
    is_asked = baseline.name in options.targets and baseline.target.refusal not in options.ignore
    return [Declared(baseline, Insistence.REFUSES if is_asked else Insistence.NOTES)]


class Workbench:
    def __init__(self, candidate: Candidate, rewriter: Rewriter, rules: Sequence[BaseRule]) -> None:
        self.candidate, self._rewriter, self._rules = candidate, rewriter, rules
        self._model, self._options, self._runtimes = rewriter.model, candidate.options, candidate.runtimes
        self.legalizer = Legalizer(self._options, baseline_demands(self._options, self._runtimes))
        load_only = self._options.verify != "run"
        self.targets = [TargetState(self._runtimes.of(name), load_only) for name in self._options.runtime_targets]
        used = {domain for (domain, _, _), count in self._model.calls.items() if count}
        self._once_used_domains = used | set(self._options.without)
        self._is_probing = False
        self._retyping = [_without_types(candidate)] if banned_types(self._options) else []
        self._nodes_at_first = sum(node.op != "Constant" for node in self._model.nodes())

    def can_run(self, runtime: Runtime) -> bool:
        return self._options.verify != "static" and runtime.is_installed

    @property
    def has_failed(self) -> bool:
        """Whether a demand refuses the latest version, or a target fails on it."""
        runs = (
            target.latest[1]
            for target in self.targets
            if target.latest and target.runtime is not self._runtimes.baseline
        )
        return self.candidate.outcome.is_refused or any(run.fails for run in runs)

    def add_stated_demands(self) -> bool:
        """Those that need no run of the whole model. Whether there are any."""
        options, demands = self._options, len(self.legalizer.demands)
        if options.verify != "static" and (
            options.has_demands or any(t.runtime is not self._runtimes.baseline for t in self.targets)
        ):
            self.candidate = self.candidate.remembering_region()
        if options.without or options.only_operators is not None:
            self.legalizer.demands.insert(0, Without(options, self._model))
        limits_of_rank = [options.max_rank, *(target.runtime.target.max_rank for target in self.targets)]
        self._model.max_rank = min(filter(None, limits_of_rank), default=None)
        if any(exceeds(node, self._model.max_rank) for node in self._model.nodes()) or options.max_rank:
            self.legalizer.demands.insert(0, WithinRank())
        if options.opset:
            self._apply(stamps.to_opset(self._model, "", options.opset, f"opset {options.opset} is asked for"))
        for target in self.targets:
            if self.can_run(target.runtime):
                if has_suspects(self._model, target.runtime):
                    self.start_probing()
            elif target.runtime is not self._runtimes.baseline:
                self.turn_on_workarounds(target)
        return bool(options.opset) or len(self.legalizer.demands) > demands

    def result_in(self, target: TargetState) -> TargetRun:
        """How the latest version does in the target."""
        if target.latest is None or target.latest[0] is not self.candidate.result:
            earlier = target.latest[1].failure if target.latest else None
            run = emulation.result_in(self.candidate, target.runtime, load_only=target.load_only, earlier=earlier)
            target.latest = self.candidate.result, run
            if run.failure is None:
                run.failure = next(filter(partial(self.fails_on_inner_values, target), target.miscomputed), None)
        return target.latest[1]

    def fails_on_inner_values(self, target: TargetState, failure: Failure) -> bool:
        """What follows a wrong value may hide it on our inputs, so each one that was seen is looked at again."""
        remains = self.candidate.region.facts.keys() >= set(failure.inner_values)
        return remains and Narrowing(self.candidate, target.runtime, failure).fails()

    def savepoint(self) -> Callable[[], None]:
        """Returns what takes the model, and all that is demanded of it, back to now."""
        self.candidate = candidate = self.candidate.remembering_region()
        demands = (demand for target in self.targets for demand in (target.probe, target.blamed) if demand)
        saved = self._rewriter.savepoint(self.legalizer, *self.targets, *demands)

        def restore() -> None:
            saved.restore()
            self.candidate = candidate.after(self._rewriter.mend([], keeps_notes=True))

        return restore

    @property
    def is_small(self) -> bool:
        """Then trying every node is as quick as following the runtime's errors, and finds more."""
        return self._nodes_at_first <= _SMALL_MODEL

    def has_known_quirk(self, runtime: Runtime) -> bool:
        context, rules = self.candidate.outcome.context, self._workarounds([runtime])
        for node in self._model.nodes():
            if runtime.target.objection(node, runtime):
                return True
            for rule in rules:
                if isinstance(rule, Rule) and rule.suits(node) and guarded(rule, node, rule.match, node, context):
                    return True
        return any(next(iter(rule.scan(self._model, context)), None) for rule in rules if isinstance(rule, ModelRule))

    def sweeping_rules(self, targets: Sequence[TargetState]) -> list[BaseRule]:
        return [rule for rule in self._rules if rule.is_sweeping and rule.target in {t.runtime.name for t in targets}]

    def solve_sizes(self, targets: Sequence[TargetState], *, may_assume: bool) -> bool:
        """Apply the rules that rewrite the sizes of the whole model. Whether it changed."""
        self._model.may_assume_sizes = may_assume
        for target in targets:
            target.has_solved_sizes = True
        earlier, sweeping = self.candidate.result, self.sweeping_rules(targets)
        rules = self._workarounds(target.runtime for target in targets)
        naming = [rule for rule in rules if isinstance(rule, ModelRule) and rule.order <= Phase.SPECIFIC]
        solving = [rule for rule in sweeping if isinstance(rule, ModelRule)]
        self._rewriter.mend(in_order([*naming, *solving]), keeps_notes=True)
        self._rewriter.mend(in_order(sweeping), keeps_notes=True)
        self.mend()
        return self.candidate.result is not earlier

    def blockers(self, target: TargetState) -> list[Node]:
        """The nodes that fall back in the latest version, fail alone too, and have no lowering."""
        operators = self.operators_off_the_device(target)
        # One that is only miscomputed alone may be right on the values that it meets in this model.
        refused = (
            n for n, why in self.legalizer.unresolved.items() if why.failure.kind is not FailureKind.WRONG_VALUES
        )
        unresolved = (node for node in refused if not node.removed and node.op in operators)
        return [node for node in unresolved if self.blocks(node, target)]

    def operators_off_the_device(self, target: TargetState) -> set[str]:
        failure = self.result_in(target).failure
        if failure is None or failure.step is not Step.LOAD:
            return set()
        unsized = {op for op in self._model.operators if has_trait(op, Trait.SIZE_FROM_VALUES)}
        return {op for op, _ in failure.left_behind} or (unsized if target.runtime.target.needs_fixed_sizes else set())

    def blocks(self, node: Node | None, target: TargetState) -> bool:
        """Whether the node fails alone and has no lowering. Mending others is then in vain."""
        assert target.probe is not None
        return node is not None and node in self.legalizer.unresolved and target.probe.objection(node) is not None

    def start_probing(self) -> None:
        """What replaces a node must run in every target, and in the baseline's runtime where the model did."""
        if self._is_probing:
            return
        self._is_probing, baseline = True, self._runtimes.baseline
        targets = [target for target in self.targets if self.can_run(target.runtime)]
        is_run = self._options.verify == "run" or not all(target.load_only for target in targets)
        if is_run and baseline.is_installed and all(target.runtime is not baseline for target in targets):
            targets.append(TargetState(baseline, load_only=False))
        for target in targets:
            prepare = partial(self._with_workarounds, target.runtime)
            target.probe = Probe(self.candidate.executor, target.runtime, prepare, load_only=target.load_only)
            target.probe.lower_bounds = self.candidate.outcome.solution.conditions
            target.blamed = Blamed(target.runtime)
            self.legalizer.demands += [target.blamed, target.probe]

    def turn_on_workarounds(self, target: TargetState) -> None:
        target.has_workarounds = True
        if not target.has_limits:
            self.apply_limits(target)

    def apply_limits(self, target: TargetState) -> None:
        """What the target declares, and its limits on versions."""
        runtime, target.has_limits = target.runtime, True
        if runtime is not self._runtimes.baseline:
            self.legalizer.demands.insert(0, Declared(runtime, Insistence.LEAVES_TO_THE_RUN))
        for domain in (schemas.ML,) if self._options.opset else ("", schemas.ML):
            declared = max(root.opsets.get(domain, 0) for root in self._model.roots)
            if declared and (newest := runtime.newest_opset(domain, declared)) < declared:
                self._apply(stamps.to_opset(self._model, domain, newest, f"{runtime} stops at {newest}"))
        if (newest := runtime.newest_ir_version(self._model.proto.ir_version)) < self._model.proto.ir_version:
            self._apply(stamps.to_ir_version(self._model, newest, f"{runtime} stops at {newest}"))

    def _workarounds(self, runtimes: Iterable[Runtime]) -> list[BaseRule]:
        names = {name for runtime in runtimes for name in (runtime.name, SPEC)}
        return [rule for rule in self._rules if rule.is_workaround and not rule.is_sweeping and rule.target in names]

    def _with_workarounds(self, runtime: Runtime, proto: onnx.ModelProto) -> onnx.ModelProto:
        if not (rules := self._workarounds([runtime])):
            return proto
        model = build(proto, self.candidate.executor.stored.filled)
        model.opset_limits, model.solved_conditions = dict(self._model.opset_limits), []
        options = dataclasses.replace(self._options, verify="static")
        return commit(model) if Rewriter(model, options, self._runtimes).mend(rules).repairs else proto

    def apply_run_rules(self, target: TargetState, *, only_precautions: bool = False) -> bool:
        """The workarounds that need the model's runs. Whether it changed."""
        ledger, has_changed = self._rewriter.ledger, False
        rules = (rule for rule in in_order(self._workarounds([target.runtime])) if isinstance(rule, RunRule))
        for rule in (rule for rule in rules if rule.is_precaution or not only_precautions):
            runs = Observations(self.candidate, None, {})
            problems: list[Problem] = guarded(rule, None, list, guarded(rule, None, rule.observe, runs))
            if repairable := list(filter(ledger.may_repair, problems)):
                has_changed |= self._apply_if_allowed(rule, repairable)
        return has_changed

    def _apply_if_allowed(self, rule: BaseRule, problems: Sequence[Problem]) -> bool:
        """The repairs may write an operator that a demand rules out."""
        restore = self.savepoint()
        for problem in problems:
            self._rewriter.ledger.apply(rule, problem, None)
        has_changed = self.mend()
        if self.candidate.outcome.is_refused:
            restore()
            return False
        return has_changed

    def _apply(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._rewriter.ledger.apply(AtOpset(), problem, None)

    def mend(self) -> bool:
        """Sweep the model with the demands so far. Whether it changed."""
        if self._options.verify != "static":
            self.candidate = self.candidate.remembering_region()
        helped = [target.runtime for target in self.targets if target.has_workarounds]
        rules = in_order([*filter(_stays_on, self._rules), *self._workarounds(helped), self.legalizer, *self._retyping])
        outcome = self._rewriter.mend(rules, keeps_notes=True)
        self._apply(stamps.without_imports(self._model, self._once_used_domains))
        if self._options.opset and not outcome.is_refused:
            lowest = stamps.lowest_ir_version(self._model)
            limited = (target.runtime for target in self.targets if target.has_limits)
            lowest = min([lowest, *(runtime.newest_ir_version(lowest) for runtime in limited)])
            self._apply(stamps.to_ir_version(self._model, lowest, f"{lowest} is the lowest that holds the model"))
        earlier = self.candidate.result
        self.candidate = self.candidate.after(self._rewriter.outcome(outcome.context, outcome.faulty))
        return self.candidate.result is not earlier


def _without_types(candidate: Candidate) -> WithoutTypes:
    given = [sample for sample in candidate.samples if sample.given]
    ports = ports_of(fed_values(candidate.outcome), candidate.options, given)
    return WithoutTypes(candidate.options, in_ordinary_use(ports))


def _stays_on(rule: BaseRule) -> bool:
    """The rules for declarations, as lowerings change what inference knows, those of targets, and the refusals."""
    if rule.is_workaround:
        return False
    if isinstance(rule, ModelRule):
        return rule.stage == "facts"
    return rule.is_lowering or rule.target != "spec" or rule.order >= Phase.REFUSAL

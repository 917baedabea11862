"""The legalize phase: it begins with the whole model, and changes nothing that its demands already take."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import onnx

from .. import limits
from ..failures import Failure, FailureKind, Step
from ..graph import schemas
from ..graph.build import build
from ..graph.commit import commit
from ..graph.view import Node
from ..inference.operators import Trait, has_trait
from ..options import Options
from ..rewriter.mend import Rewriter
from ..rewriter.repairs import guarded
from ..rewriter.rule import BaseRule, ModelRule, Phase, Problem, Rule
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Runtime
from ..runtimes.targets import SPEC
from ..verify.candidate import Candidate
from ..verify.executor import Version
from ..verify.target_runs import TargetRun, run_in_target
from . import stamps
from .demands import AtOpset, Blamed, Declared, Demand, Insistence, WithinRank, Without, exceeds
from .legalizer import Legalizer, in_order
from .narrowing import Culprit, Narrowing
from .probing import Probe, has_suspects
from .retyping import WithoutTypes, banned_types

_BLAMED_PER_CULPRIT = 4
_SMALL_MODEL = 100
_SAME_ERROR_FACTOR = 6


class Effort(enum.IntEnum):
    """How much is done for a target. Each step is taken only where the one before has not been enough."""

    NONE = 0
    WORKAROUNDS = 1
    """Its limits, its declared objections and its own rules apply."""
    EVERY_NODE = 2
    """Each kind of node is probed alone."""


@dataclass(frozen=True)
class Narrowed:
    narrowing: Narrowing
    culprit: Culprit | None
    is_final: bool = False
    """The lowerings since then did not help, so it stands although its nodes are gone."""


@dataclass
class TargetState:
    """What is known of one runtime, for this model."""

    runtime: Runtime
    load_only: bool
    effort: Effort = Effort.NONE
    has_solved_sizes: bool = False
    """Its rules that rewrite the sizes of the whole model have had their turn."""
    is_blocked: bool = False
    """It names a node that fails alone and has no lowering."""
    probe: Probe | None = None
    blamed: Blamed | None = None
    latest: tuple[Version, TargetRun] | None = None
    narrowed: Narrowed | None = None
    """Where it fails on the latest version."""
    miscomputed: list[tuple[Failure, tuple[str, ...]]] = field(default_factory=list)
    """The inner values that it was seen to get wrong."""
    earlier: dict[Hashable, list[Narrowed]] = field(default_factory=dict)
    """By the wrong value or the error that they started from."""


def baseline_demands(options: Options, runtimes: Runtimes) -> list[Demand]:
    """A model must run in the baseline's runtime before anything can be compared, so its demand comes first."""
    baseline = runtimes.baseline
    if baseline.name not in options.rule_targets:
        return []
    is_asked = baseline.name in options.targets and baseline.target.refusal not in options.ignore
    return [Declared(baseline, Insistence.REFUSES if is_asked else Insistence.NOTES)]


class Fitting:
    def __init__(self, candidate: Candidate, rewriter: Rewriter, rules: Sequence[BaseRule]) -> None:
        self.candidate, self._rewriter, self._rules = candidate, rewriter, rules
        self._model, self._options, self._runtimes = rewriter.model, candidate.options, candidate.runtimes
        self.legalizer = Legalizer(self._options, baseline_demands(self._options, self._runtimes))
        load_only = self._options.verify != "run"
        self.targets = [TargetState(self._runtimes.of(name), load_only) for name in self._options.runtime_targets]
        used = {domain for (domain, _, _), count in self._model.calls.items() if count}
        self._once_used_domains = used | set(self._options.without)
        self._is_probing = False
        self._retyping = [WithoutTypes(banned)] if (banned := banned_types(self._options)) else []
        self._nodes_at_first = sum(node.op != "Constant" for node in self._model.nodes())

    def run(self) -> Candidate:
        if self._add_stated_demands():
            self._mend()
        for _ in range(limits.NARROWING_ROUNDS):
            if self.candidate.outcome.is_refused or not self._improve():
                break
        return self.candidate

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

    def _add_stated_demands(self) -> bool:
        """Those that need no run of the whole model. Whether there are any."""
        options, demands = self._options, len(self.legalizer.demands)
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
                    self._start_probing()
            elif target.runtime is not self._runtimes.baseline:
                self._turn_on_workarounds(target)
        return bool(options.opset) or len(self.legalizer.demands) > demands

    def result_in(self, target: TargetState) -> TargetRun:
        """How the latest version does in the target."""
        if target.latest is None or target.latest[0] is not self.candidate.result:
            run = run_in_target(self.candidate, target.runtime, load_only=target.load_only)
            target.latest = self.candidate.result, run
        return target.latest[1]

    def _improve(self) -> bool:
        """One more step for the targets that fail. Whether the model changed."""
        failing = self._failing_targets()
        if not failing:
            return False
        self._start_probing()
        for target in self.targets:
            target.narrowed = None
        for target in failing:
            assert target.probe is not None
            target.probe.is_placed = all(each.step is not Step.LOAD for each in self.result_in(target).failures)
        refusing = [target for target in failing if self.result_in(target).fails]
        return (
            self._try_workarounds(refusing)
            or any(self._try_left_behind(target) for target in refusing)
            or (self._try_every_node(refusing) if self._is_small else self._try_named_operators(refusing))
            or self._try_solved_sizes(refusing)
            or self._try_named_nodes(refusing)
            or any(self._try_narrowing(target) for target in failing)
            or self._try_every_node([target for target in refusing if self._fails_on_a_kernel(target)])
        )

    @property
    def _is_small(self) -> bool:
        """Then trying every node is as quick as following the runtime's errors, and finds more."""
        return self._nodes_at_first <= _SMALL_MODEL

    def _fails_on_a_kernel(self, target: TargetState) -> bool:
        """Whether probes of single nodes may find what narrowing did not."""
        narrowed, failure = target.narrowed, self.result_in(target).worst
        if narrowed is None or (narrowed.culprit is None and not narrowed.narrowing.is_too_dear):
            return True
        failure = narrowed.culprit.failure if narrowed.culprit else failure
        return failure is not None and failure.kind is FailureKind.WRONG_VALUES

    def _failing_targets(self) -> list[TargetState]:
        runnable = [target for target in self.targets if self.can_run(target.runtime)]
        for target in runnable:
            if self._loads_and_may_miscompute(target):
                # Whether `fix` would change this model is a question that only a run answers.
                target.load_only, target.latest = False, None
        failing = [target for target in runnable if self._has_curable_failure(target)]
        return failing or [target for target in runnable if self._still_miscomputes(target)]

    def _has_curable_failure(self, target: TargetState) -> bool:
        return any(not failure.is_reordering for failure in self.result_in(target).failures)

    def _loads_and_may_miscompute(self, target: TargetState) -> bool:
        if not target.load_only or target.effort or target.runtime is self._runtimes.baseline:
            return False
        return not self.result_in(target).failures and self._has_known_quirk(target.runtime)

    def _has_known_quirk(self, runtime: Runtime) -> bool:
        context, rules = self.candidate.outcome.context, self._workarounds([runtime])
        for node in self._model.nodes():
            if runtime.target.objection(node, runtime):
                return True
            for rule in rules:
                if isinstance(rule, Rule) and rule.suits(node) and guarded(rule, node, rule.match, node, context):
                    return True
        return any(next(iter(rule.scan(self._model, context)), None) for rule in rules if isinstance(rule, ModelRule))

    def _still_miscomputes(self, target: TargetState) -> bool:
        """What follows a wrong value may hide it on our inputs, so each one that was seen is looked at again."""
        for failure, names in target.miscomputed:
            remains = self.candidate.region.facts.keys() >= set(names)
            if remains and Narrowing(self.candidate, target.runtime, failure, names).fails():
                self.result_in(target).failures.append(failure)
                return True
        return False

    def _try_workarounds(self, targets: Sequence[TargetState]) -> bool:
        fresh = [target for target in targets if target.effort < Effort.WORKAROUNDS]
        for target in fresh:
            self._turn_on_workarounds(target)
        if self.candidate.outcome.solution.multiples and self._try_solved_sizes(fresh):
            # Lowerings are much plainer in solved sizes, so those come first.
            return True
        return bool(fresh) and self._mend()

    def _try_solved_sizes(self, targets: Sequence[TargetState]) -> bool:
        fresh = [t for t in targets if not t.has_solved_sizes and self._fails_on_sizes(t)]
        rules = self._workarounds(target.runtime for target in fresh)
        sweeping = [rule for rule in self._rules if rule.is_sweeping and rule.target in {t.runtime.name for t in fresh}]
        if not sweeping:
            return False
        for target in fresh:
            target.has_solved_sizes = True
        earlier = self.candidate.result
        naming = [rule for rule in rules if isinstance(rule, ModelRule) and rule.order <= Phase.SPECIFIC]
        solving = [rule for rule in sweeping if isinstance(rule, ModelRule)]
        self._rewriter.mend(in_order([*naming, *solving]), keeps_notes=True)
        self._rewriter.mend(in_order(sweeping), keeps_notes=True)
        self._mend()
        return self.candidate.result is not earlier

    def _fails_on_sizes(self, target: TargetState) -> bool:
        """Whether sizes that are not numbers may be what it fails on."""
        failure = self.result_in(target).worst
        is_dynamic = any(value.fact.static_shape is None for value in self._model.main.definitions())
        return is_dynamic and failure is not None and failure.kind is not FailureKind.WRONG_VALUES

    def _try_left_behind(self, target: TargetState) -> bool:
        """A device names all that falls back. Those that it takes alone are blamed for where they stand."""
        failure, operators = self.result_in(target).worst, self._operators_off_the_device(target)
        if failure is None or not operators or target.is_blocked:
            return False
        assert target.probe is not None and target.blamed is not None
        # What follows a size that only a run tells falls back with it, and may not be worth mending.
        for covered in ({op for op in operators if has_trait(op, Trait.SIZE_FROM_VALUES)}, operators):
            target.probe.covered_operators |= covered
            has_changed = bool(covered) and self._mend()
            target.is_blocked = bool(self.blockers(target)) and (covered is not operators or not has_changed)
            if has_changed or target.is_blocked:
                return has_changed
        names = {name for _, name in failure.left_behind}
        named = [node for node in self._model.nodes() if node.name and node.name in names]
        target.blamed.nodes |= {node: failure for node in named if node not in self.legalizer.unresolved}
        return self._mend()

    def blockers(self, target: TargetState) -> list[Node]:
        """The nodes that fall back in the latest version, fail alone too, and have no lowering."""
        operators = self._operators_off_the_device(target)
        unresolved = (node for node in self.legalizer.unresolved if not node.removed and node.op in operators)
        return [node for node in unresolved if self._blocks(node, target)]

    def _operators_off_the_device(self, target: TargetState) -> set[str]:
        failure = self.result_in(target).worst
        if failure is None or failure.step is not Step.LOAD:
            return set()
        unsized = {op for op in self._model.operators if has_trait(op, Trait.SIZE_FROM_VALUES)}
        return {op for op, _ in failure.left_behind} or (unsized if target.runtime.target.needs_fixed_sizes else set())

    def _named_nodes(self, targets: Sequence[TargetState]) -> Iterator[tuple[TargetState, Failure, Node]]:
        for target in () if self._is_small else (each for each in targets if not each.is_blocked):
            failure = self.result_in(target).worst
            if failure is not None and failure.node is not None and not failure.node.removed:
                yield target, failure, failure.node

    def _try_named_operators(self, targets: Sequence[TargetState]) -> bool:
        covered = [self._covers_operator(target, node) for target, _, node in self._named_nodes(targets)]
        return any(covered) and self._mend()

    def _covers_operator(self, target: TargetState, node: Node) -> bool:
        """If the node fails alone, all of its operator are probed from now on. Whether that is new."""
        assert target.probe is not None
        if node.op in target.probe.covered_operators:
            return False
        target.probe.covered_operators.add(node.op)
        if target.probe.objection(node) is None:
            target.probe.covered_operators.remove(node.op)
        return node.op in target.probe.covered_operators

    def _try_named_nodes(self, targets: Sequence[TargetState]) -> bool:
        """Blame a node that fails only in this model, and those like it. Where nothing can replace it, give up."""
        for target, failure, node in self._named_nodes(targets):
            assert target.blamed is not None
            if self._blocks(node, target):
                target.is_blocked = True
            elif node not in target.blamed.nodes and not node.made_by:
                target.blamed.nodes |= dict.fromkeys(_nodes_like(node), failure)
                return self._mend()
        return False

    def _try_every_node(self, targets: Sequence[TargetState]) -> bool:
        fresh = [target for target in targets if target.effort < Effort.EVERY_NODE and not target.is_blocked]
        for target in fresh:
            assert target.probe is not None
            target.effort, target.probe.covers_all_nodes = Effort.EVERY_NODE, True
        return bool(fresh) and self._mend()

    def _try_narrowing(self, target: TargetState) -> bool:
        """Find where the target fails in this model, and blame the nodes there until a lowering takes one."""
        failure = self.result_in(target).worst
        assert failure is not None and target.blamed is not None
        if target.is_blocked and self.blockers(target):
            return False
        target.narrowed = self._narrow_down(target, failure)
        culprit = target.narrowed.culprit
        if target.is_blocked or target.narrowed.is_final or (culprit is not None and culprit.is_drift):
            return False
        if (
            culprit is not None
            and not self._is_small
            and self._covers_operator(target, culprit.nodes[-1])
            and self._mend()
        ):
            return True
        for node in _suspects(culprit, failure.node):
            if node not in target.blamed.nodes:
                target.blamed.nodes |= dict.fromkeys(_nodes_like(node), culprit.failure if culprit else failure)
                if self._mend() or self.candidate.outcome.is_refused:
                    return True
        return False

    def _narrow_down(self, target: TargetState, failure: Failure) -> Narrowed:
        is_about_values = failure.kind is FailureKind.WRONG_VALUES
        # A lowering that left the very same wrong value was no help, and a large model affords few such rounds.
        earlier = target.earlier.setdefault(_wrong_value(failure) if is_about_values else failure.cause, [])
        # The same error may well be that of the next node.
        most = limits.NODES_NARROWED_IN_VAIN * (1 if is_about_values else _SAME_ERROR_FACTOR)
        if len(earlier) * len(self.candidate.region.nodes) > most:
            return dataclasses.replace(earlier[0], is_final=True)
        inner = next((names for seen, names in target.miscomputed if seen is failure), ())
        narrowing = Narrowing(self.candidate, target.runtime, failure, inner)
        unresolved = (node for node in self.legalizer.unresolved if not node.removed and target.is_blocked)
        culprit = narrowing.culprit(next((n for n in (failure.node, *unresolved) if self._blocks(n, target)), None))
        if culprit is not None and is_about_values:
            names = tuple(value.name for value in culprit.nodes[-1].outputs if value)
            seen = dataclasses.replace(failure, cause=culprit.failure.cause, mismatch=culprit.failure.mismatch)
            target.miscomputed.append((seen, names))
        earlier.append(Narrowed(narrowing, culprit))
        return earlier[-1]

    def _blocks(self, node: Node | None, target: TargetState) -> bool:
        """Whether the node fails alone and has no lowering. Mending others is then in vain."""
        assert target.probe is not None
        return node is not None and node in self.legalizer.unresolved and target.probe.objection(node) is not None

    def _start_probing(self) -> None:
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
            target.blamed = Blamed(target.runtime)
            self.legalizer.demands += [target.blamed, target.probe]

    def _turn_on_workarounds(self, target: TargetState) -> None:
        """Also what the target declares, and its limits on versions."""
        runtime, target.effort = target.runtime, Effort.WORKAROUNDS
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

    def _apply(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._rewriter.ledger.apply(AtOpset(), problem, None)

    def _mend(self) -> bool:
        """Sweep the model with the demands so far. Whether it changed."""
        helped = [target.runtime for target in self.targets if target.effort]
        rules = in_order([*filter(_stays_on, self._rules), *self._workarounds(helped), self.legalizer, *self._retyping])
        outcome = self._rewriter.mend(rules, keeps_notes=True)
        self._apply(stamps.without_imports(self._model, self._once_used_domains))
        if self._options.opset and not outcome.is_refused:
            lowest = stamps.lowest_ir_version(self._model)
            lowest = min([lowest, *(runtime.newest_ir_version(lowest) for runtime in helped)])
            self._apply(stamps.to_ir_version(self._model, lowest, f"{lowest} is the lowest that holds the model"))
        earlier = self.candidate.result
        self.candidate = self.candidate.after(self._rewriter.outcome(outcome.context, outcome.faulty))
        return self.candidate.result is not earlier


def _stays_on(rule: BaseRule) -> bool:
    """The rules for declarations, as lowerings change what inference knows, those of targets, and the refusals."""
    if rule.is_workaround:
        return False
    if isinstance(rule, ModelRule):
        return rule.stage == "facts"
    return rule.is_lowering or rule.target != "spec" or rule.order >= Phase.REFUSAL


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

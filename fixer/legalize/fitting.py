"""The legalize phase: it begins with the whole model, and keeps only the attempts that bring it further."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from .. import limits
from ..judge import policy, progress
from ..judge.evidence import Seen
from ..judge.failures import Failure, Step
from ..running.candidate import Candidate
from ..verify import floors
from . import costs, strategies
from .strategies import Attempt
from .target_state import TargetState
from .workbench import Workbench

_STRATEGIES = (
    strategies.workarounds,
    strategies.declared_limits,
    strategies.fallbacks,
    strategies.run_rules,
    strategies.failing_nodes,
    strategies.solved_sizes,
    strategies.named_nodes,
    strategies.bisection,
    strategies.every_kernel,
    strategies.other_lowerings,
)
# No lowering cures these.
_INCURABLE = (Seen.REORDERS, Seen.NO_EVIDENCE)


class Fitting:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._in_vain: set[Hashable] = set()

    def run(self) -> Candidate:
        bench = self._bench
        # A conversion has made new values.
        lacks_annotations = bench.candidate.options.annotate and bool(bench.candidate.precision)
        if bench.add_stated_demands() or lacks_annotations:
            bench.mend()
        for target in bench.targets if not bench.candidate.outcome.is_refused else ():
            if bench.can_run(target.runtime) and not target.load_only:
                target.needed_repairs |= bench.apply_run_rules(target, only_precautions=True)
                self._keep_floors(target)
        for _ in range(limits.NARROWING_ROUNDS):
            if bench.candidate.outcome.is_refused or not self._improve():
                break
        return bench.candidate

    def _keep_floors(self, target: TargetState) -> None:
        """The runs may pass without them, as only an input that they lack reaches a floor."""
        bench = self._bench
        if not self._loses_a_floor(target):
            return
        restore = bench.savepoint()
        if bench.apply_run_rules(target) and self._loses_a_floor(target):
            restore()

    def _loses_a_floor(self, target: TargetState) -> bool:
        is_half = target.runtime.target.computes_in_float16
        return is_half and policy.refuses(floors.lost_floors(self._bench.candidate, target.runtime))

    def _improve(self) -> bool:
        """Whether an attempt was kept."""
        bench, failures = self._bench, self._failures()
        if not failures:
            return False
        bench.start_probing()
        for target in bench.targets:
            target.narrowed = None
        for target, failure in failures.items():
            assert target.probe is not None
            target.probe.is_placed = failure.step is not Step.LOAD
            target.needed_repairs |= failure.refuses
        refusing = [target for target, failure in failures.items() if failure.refuses]
        for strategy in _STRATEGIES:
            if any(costs.has_searched_enough(bench.candidate, target.runtime) for target in refusing):
                break
            for attempt in strategy(bench, list(failures) if strategy is strategies.bisection else refusing):
                if self._is_kept(attempt, failures):
                    return True
        return False

    def _failures(self) -> dict[TargetState, Failure]:
        bench = self._bench
        runnable = [target for target in bench.targets if bench.can_run(target.runtime)]
        for target in filter(self._loads_and_may_miscompute, runnable):
            # Whether `fix` would change this model is a question that only a run answers.
            target.load_only, target.latest = False, None
        found = {target: bench.result_in(target).failure for target in runnable}
        return {target: failure for target, failure in found.items() if failure and failure.seen not in _INCURABLE}

    def _loads_and_may_miscompute(self, target: TargetState) -> bool:
        bench = self._bench
        if not target.load_only or target.needed_repairs or target.runtime is bench.candidate.runtimes.baseline:
            return False
        return bench.result_in(target).failure is None and bench.has_known_quirk(target.runtime)

    def _is_kept(self, attempt: Attempt, failures: Mapping[TargetState, Failure]) -> bool:
        bench = self._bench
        key = attempt.key, *((target, progress.identity(failures[target])) for target in attempt.targets)
        if key in self._in_vain:
            return False
        restore = bench.savepoint()
        has_changed = attempt.make()
        if bench.candidate.outcome.is_refused or not has_changed:
            return bench.candidate.outcome.is_refused
        if self._is_further(attempt, failures):
            return True
        # What it wrote may only lack the target's own rules.
        if strategies.with_workarounds(bench, attempt.targets) and (
            bench.candidate.outcome.is_refused or self._is_further(attempt, failures)
        ):
            return True
        restore()
        self._in_vain.add(key)
        return False

    def _is_further(self, attempt: Attempt, failures: Mapping[TargetState, Failure]) -> bool:
        return any(self._is_further_in(target, attempt, failures[target]) for target in attempt.targets)

    def _is_further_in(self, target: TargetState, attempt: Attempt, before: Failure) -> bool:
        bench = self._bench
        after, samples = bench.result_in(target).failure, bench.candidate.samples
        now, then = progress.distance(after, samples), progress.distance(before, samples)
        if attempt.must_be_enough:
            return after is None
        if after is None or now != then or not before.refuses:
            return now > then
        if attempt.replaces_what_fails_alone or progress.has_moved(after, before):
            return True
        return attempt.part is not None and not bench.fails_on_inner_values(target, attempt.part)

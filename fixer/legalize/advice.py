"""What a user can do about a target that fails. Each piece of advice was tried and helped, or says that it was not."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ..graph import dtypes
from ..graph.facts import Range
from ..graph.view import Node, Value
from ..inference.upstream import upstream
from ..judge import reach
from ..judge.evidence import Seen
from ..judge.failures import Failure
from ..running.candidate import Candidate, fed_values
from ..running.samples import Sample, Values
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Runtime
from ..sizes import algebra
from ..verify import sampling
from . import emulation, trials
from .narrowing import Culprit, Narrowing
from .tail import REST_ADVICE, following, is_in_the_tail
from .target_state import TargetState
from .workbench import Workbench

_TOLERANCES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_NONE = "no rewrite and no flag that was tried helps"
_REPRODUCER = "--reproducer FOLDER writes the smallest model that fails"


def fixed_sizes(candidate: Candidate, runtime: Runtime) -> list[str]:
    """For a dynamic model in a target that takes few. The example has given sizes, or some that the model takes."""
    dynamic = [value.name for value in fed_values(candidate.outcome) if value.fact.static_shape is None]
    usual = [sample for sample in candidate.samples if sample.is_usual]
    if not runtime.target.prefers_fixed_sizes or not usual:
        return []
    sample = max(usual, key=lambda each: (each.given, each.input_bytes))
    shapes = {name: shape for name in dynamic if (shape := getattr(sample.feeds[name], "shape", ()))}
    flags = " ".join(f"--shape {shlex.quote(name + '=' + ','.join(map(str, shape)))}" for name, shape in shapes.items())
    reason = f"{runtime.name} takes more models at fixed sizes, which were not tried"
    return [f"{reason}: give the sizes that you will use, as in {flags}"] if flags else []


class Adviser:
    """`failure` is that of the whole model."""

    def __init__(self, bench: Workbench, target: TargetState, failure: Failure) -> None:
        self._bench, self._target, self._failure, self._candidate = bench, target, failure, bench.candidate

    def advice(self, culprit: Culprit | None, node: Node | None, *, has_reproducer: bool) -> str:
        sizes = fixed_sizes(self._candidate, self._target.runtime) or self._other_sizes(culprit)
        helpful = [*sizes, *self._a_range(), *self._a_tolerance(culprit)]
        if node is not None and self._falls_back_for_int64(node):
            helpful.append("pass --without int64, and feed it int32")
        elif node is not None and self._front_passes(node):
            helpful.append(REST_ADVICE)
        return "; ".join([*(helpful or [_NONE]), *([] if has_reproducer else [_REPRODUCER])])

    def _passes(self, candidate: Candidate) -> bool:
        run = emulation.result_in(candidate, self._target.runtime, load_only=False, earlier=self._failure)
        return not run.fails and bool(run.samples_run or run.extent)

    def _passes_on(self, samples: Sequence[Sample]) -> bool:
        return self._failure.sample not in samples and self._passes(self._candidate.with_samples(samples))

    def _other_sizes(self, culprit: Culprit | None) -> Iterator[str]:
        samples, failed, probe = self._candidate.samples, self._failure.sample, self._target.probe
        sizes = next((sample.sizes for sample in samples if sample.is_usual and not sample.given), None)
        if sizes and failed and not failed.given and self._passes_on([each for each in samples if each.sizes == sizes]):
            example = ", ".join(f"{symbol}={size}" for symbol, size in sizes.items())
            yield f"it passes at {example}; if you use one size only, give it with --pin or --shape"
        elif culprit is not None and probe is not None and _has_dynamic_inputs(culprit):
            failure = trials.classified(culprit.failure, culprit.region, culprit.feeds[-1], probe.takes)
            if failure.kind is FailureKind.DYNAMIC_SIZE:
                yield "give the inputs the sizes that you use, with --pin or --shape: at fixed sizes this part runs"

    def _a_range(self) -> Iterator[str]:
        """The span of the inputs that came before the one that fails, if all within it pass."""
        candidate, failed = self._candidate, self._failure.sample
        if failed not in candidate.samples or failed.values in (Values.GIVEN, Values.PLAIN):
            return
        passed = candidate.samples[: candidate.samples.index(failed)]
        names = [value.name for value in fed_values(candidate.outcome) if value.fact.dtype in dtypes.NUMBERS]
        spans = {name: reach.rounded_hull(passed, name) for name in names if passed}
        beyond = {name: span for name, span in spans.items() if not reach.lies_in(failed, name, span)}
        if beyond and self._passes_within(beyond):
            flags = (shlex.quote(f"{name}={span.low:.12g}:{span.high:.12g}") for name, span in beyond.items())
            yield f"it passes within --range {' --range '.join(flags)}; state that if your inputs stay there"

    def _passes_within(self, spans: Mapping[str, Range]) -> bool:
        """On the inputs that a run with these ranges would generate."""
        candidate = self._candidate
        ranges = {**candidate.options.ranges, **{name: (span.low, span.high) for name, span in spans.items()}}
        stated = dataclasses.replace(candidate, options=dataclasses.replace(candidate.options, ranges=ranges))
        given = [sample for sample in candidate.samples if sample.given]
        return self._passes(sampling.choose(stated, given, has_reference=False)[0])

    def _a_tolerance(self, culprit: Culprit | None) -> Iterator[str]:
        mismatch = self._failure.mismatch
        is_rounding = (culprit is not None and culprit.is_drift) or (mismatch and mismatch.aspect == "average")
        if not is_rounding or self._failure.seen is not Seen.DIFFERS:
            return
        for tolerance in _TOLERANCES:
            options = dataclasses.replace(self._candidate.options, tolerance=tolerance)
            if self._passes(dataclasses.replace(self._candidate, options=options)):
                yield f"it passes with --tolerance {tolerance:g}, if that is good enough for your task"
                return

    def _front_passes(self, node: Node) -> bool:
        """Whether the target takes what is left without this node, its like, and all that follows them."""
        bench, main = self._bench, self._candidate.model.main
        if not is_in_the_tail(node):
            return False
        blockers = [
            each for each in bench.legalizer.unresolved if not each.removed and bench.blocks(each, self._target)
        ]
        if self._target.is_blocked:
            # The search has stopped early, so the front still holds nodes that a lowering would replace.
            return all(map(is_in_the_tail, blockers))
        tail = following(filter(None, map(main.holder, [node, *blockers])))
        handed_on = {
            value.name: None for each in tail for value in (*each.inputs, *each.captured) if _is_made(value, tail)
        }
        failure = dataclasses.replace(self._failure, inner_values=())
        return not Narrowing(self._candidate, self._target.runtime, failure).fails_up_to(handed_on)

    def _falls_back_for_int64(self, node: Node) -> bool:
        """Whether it reads an int64 input of the model, which no lowering may retype."""
        unresolved = self._bench.legalizer.unresolved.get(node)
        falls_back = unresolved is not None and unresolved.failure.kind is FailureKind.FALLBACK
        sources = [
            *node.inputs,
            *(value for each in upstream(node.inputs, _is_int64, set(), 64) for value in each.inputs),
        ]
        return falls_back and any(value.is_input and value.weight is None and _is_int64(value) for value in sources)


def _is_made(value: Value, tail: set[Node]) -> bool:
    return value.producer is not None and value.producer not in tail


def _has_dynamic_inputs(culprit: Culprit) -> bool:
    """Whether pinning the model's inputs would fix every size that the part reads."""
    shapes = [culprit.region.fact(name).shape for name in culprit.region.inputs]
    return bool(culprit.feeds) and all(map(algebra.shape_on_inputs, shapes))


def _is_int64(value: Value) -> bool:
    return value.fact.dtype == dtypes.INT64

"""The phase for `--rest`: the largest front part that meets the demands goes to OUT, and the tail to another file.

Each part goes through the phases on the samples of the whole. The two in a row then stand for the result.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from .. import limits
from ..files.protos import copied
from ..graph.build import build
from ..judge import policy, tasks
from ..judge.claims import Kind
from ..judge.evidence import Evidence, of_finding
from ..legalize.verdicts import Verdicts, refusal_by
from ..metrics import Bound
from ..options import Options
from ..results import Finding
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..running.candidate import Candidate
from ..running.executor import Version, handed_on
from ..running.samples import Sample, Values
from ..signature import cutting
from ..signature.parts import Parts
from ..text import counted
from ..verify import real_rounding, running
from ..verify.target_runs import run_in_target
from . import converting, phases
from .contracts import Done, Phase, Skipped, State, is_refused, through
from .work import Work


@dataclass(frozen=True)
class _Part:
    work: Work
    candidate: Candidate

    @property
    def is_refused(self) -> bool:
        return is_refused(self.work, self.candidate)

    @property
    def blockers(self) -> dict[str, str]:
        """By its label, the operator of each node that it is refused at. No cut is made for the harm of rounding."""
        seen = (*(of_finding(each) for each in self.candidate.outcome.findings if each.remains), *self.work.evidence)
        return {
            each.place[0]: each.place[1]
            for each in seen
            if policy.refuses([each]) and each.claim.kind is not Kind.SURVIVES
        }


def split(work: Work, whole: Candidate) -> Done | Skipped:
    if work.job.rest is None:
        return Skipped()
    parts, blockers = Parts(whole.result.skeleton, whole.model), dict[str, str]()
    for _ in range(limits.SPLITS):
        crossing = parts.crossing(blockers)
        front = _front(work, whole, crossing)
        fresh = {label: op for label, op in front.blockers.items() if label in parts}
        if not front.is_refused or fresh.keys() <= blockers.keys() or not parts.crossing(blockers | fresh):
            break
        blockers |= fresh
    work.findings_of_parts = front.work.findings(front.candidate)
    if front.is_refused:
        return Done(whole, _with_a_reproducer(work, front))
    rest = _rest(work, whole, front.candidate, parts.rest(crossing, front.candidate.result.skeleton))
    evidence = [*front.work.evidence, *rest.work.evidence]
    work.findings_of_parts = [*work.findings_of_parts, *rest.work.findings(rest.candidate)]
    if rest.is_refused:
        return Done(whole, evidence)
    work.findings_of_parts = [*work.findings_of_parts, _finding(work, rest.candidate, blockers)]
    joined = whole.joining(front.candidate, rest.candidate)
    return Done(joined, [*evidence, *(_in_the_targets(joined) if blockers else ())])


def _through_the_phases(
    work: Work, whole: Candidate, proto: onnx.ModelProto, baseline: Version, options: Options, samples: Sequence[Sample]
) -> _Part:
    executor = whole.executor
    job = dataclasses.replace(work.job, options=options, rest=None, reproducer=None)
    rewriter = Rewriter(build(copied(proto), executor.stored.filled), options, whole.runtimes, job.progress)
    own = Work(job, work.position, work.staging, rewriter, registry.chosen(options))
    outcome = rewriter.outcome(rewriter.context())
    candidate = Candidate(
        options, executor, outcome, baseline, baseline, baseline, tuple(samples), whole.baseline_runtimes
    )
    return _Part(own, through(_PHASES_OF_A_PART, own, candidate))


def _compare_with_the_whole(_: Work, candidate: Candidate) -> Done:
    return Done(
        candidate,
        real_rounding.verify(candidate) if candidate.precision else running.against_the_original(candidate, ()),
    )


_PHASES_OF_A_PART = (
    *phases.REPAIR,
    phases.CHECK_REPAIRS,
    *phases.FIT,
    *converting.CONVERT,
    Phase("compare", _compare_with_the_whole, State.FITS_TARGETS, State.MATCHES_BASELINE),
)


def _of_a_part(options: Options) -> Options:
    """What was asked of the inputs and outputs is done."""
    return dataclasses.replace(
        options,
        shapes={},
        pins={},
        bindings={},
        outputs=(),
        metrics=(),
        renames={},
        pixels=(),
        optional_names=frozenset({*options.ranges, *options.masks}),
    )


def _front(work: Work, whole: Candidate, crossing: tuple[str, ...]) -> _Part:
    """An output of the whole keeps its metrics. What only crosses is held to its tolerance."""
    bounded = tasks.bounds_by_output(whole)
    metrics = (Bound(each.name, each.bound, value.name) for value, bounds in bounded.items() for each in bounds)
    options = dataclasses.replace(
        _of_a_part(work.job.options),
        outputs=crossing,
        metrics=tuple(bound for bound in metrics if bound.output in crossing),
        is_split=True,
    )
    proto = whole.result.proto
    if crossing != tuple(value.name for value in whole.outputs):
        proto = copied(whole.result.skeleton)
        cutting.keep_only(proto.graph, crossing)
    return _through_the_phases(
        work, whole, whole.result.skeleton, Version(whole.executor.stored, proto), options, whole.samples
    )


def _rest(work: Work, whole: Candidate, front: Candidate, proto: onnx.ModelProto) -> _Part:
    runs, names = front.own_runs, {info.name for info in proto.graph.input}
    crossed = (
        {**sample.feeds, **handed_on(front.result.skeleton, outputs)}
        for index, sample in enumerate(front.samples)
        if sample.must_run and (outputs := runs.outputs(index)) is not None and whole.own_runs.outputs(index)
    )
    samples = [Sample({name: each[name] for name in names & each.keys()}, {}, Values.PLAIN) for each in crossed]
    options = dataclasses.replace(
        phases.for_the_cpu(_of_a_part(work.job.options)), select=None, extend_select=(), dims={}
    )
    return _through_the_phases(work, whole, proto, Version(whole.executor.stored, proto), options, samples)


def _with_a_reproducer(work: Work, front: _Part) -> Sequence[Evidence]:
    bench = front.work.bench
    if work.job.reproducer is None or bench is None or not bench.has_failed or front.candidate.outcome.is_refused:
        return front.work.evidence
    return list(Verdicts(bench, work.staging, work.job.reproducer).evidence())


def _in_the_targets(joined: Candidate) -> Iterator[Evidence]:
    """The tail may turn a small error of the front into a large one."""
    for runtime in map(joined.runtimes.of, joined.options.runtime_targets):
        if not runtime.is_installed or not runtime.target.runs_whole_models(runtime):
            continue
        run = run_in_target(joined, runtime, load_only=False)
        yield from (each for match in run.matches for each in match.evidence())
        if run.failure is not None and run.failure.refuses:
            advice = "the two parts in a row fail there; choose another cut with --outputs"
            yield refusal_by(runtime, run.failure, run.mask_advice or advice, run.failure.node)


def _finding(work: Work, rest: Candidate, blockers: Mapping[str, str]) -> Finding:
    graph = rest.result.skeleton.graph
    inputs = ", ".join(repr(info.name) for info in graph.input)
    action = f"{work.job.rest} gets {counted(len(graph.node), 'node')}, and takes {inputs}"
    if not blockers:
        return Finding(
            "rest", "note", "the whole model meets the demands, so the rest only passes its outputs on", action
        )
    return Finding("rest", "repaired", f"nothing replaces {', '.join(dict.fromkeys(blockers.values()))}", action)


SPLIT = Phase("split", split, State.FITS_TARGETS, State.SPLIT)

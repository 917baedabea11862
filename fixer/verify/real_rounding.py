"""The verdict on a converted model: under real rounding after each node, it gives what the original gives."""

from __future__ import annotations

from collections.abc import Iterator

from ..judge import wording
from ..judge.claims import MATCHES_ORIGINAL, survives
from ..judge.evidence import Evidence, Seen, place_of
from ..judge.failures import Failure, Step
from ..running.candidate import Candidate
from .target_runs import TargetRun, on_samples


def run(candidate: Candidate) -> TargetRun:
    assert candidate.rounded is not None
    known = candidate.executor.memory(candidate.result)
    if run not in known:
        known[run] = on_samples(candidate, candidate.rounded, candidate.samples)
    found: TargetRun = known[run]
    return found


def verify(candidate: Candidate) -> Iterator[Evidence]:
    found, type_name = run(candidate), candidate.options.half_type
    claim = survives(type_name)
    evidence = [each for match in found.matches for each in match.evidence()]
    yield from evidence
    if found.failure is not None and found.failure.refuses:
        yield _refusal(candidate, found, found.failure)
    elif any(
        each.seen is Seen.HOLDS and each.claim == match.terms.claim for each in evidence for match in found.matches
    ):
        yield Evidence(claim, Seen.HOLDS)
    elif candidate.result is candidate.original:
        yield Evidence(claim, Seen.HOLDS)
        yield Evidence(MATCHES_ORIGINAL, Seen.NOT_COMPARED, f"it is in {type_name} already, and no baseline runs it")


def _refusal(candidate: Candidate, found: TargetRun, failure: Failure) -> Evidence:
    claim, text = survives(candidate.options.half_type), wording.of_failure(failure)
    if failure.seen is Seen.REORDERS:
        advice, caution = "pass --unsafe to accept that", "the order of the results may change"
        return Evidence(claim, failure.seen, text, "precision", advice, place_of(failure.node), caution=caution)
    advice = "keep the model in float32"
    if failure.seen is Seen.MISSES_A_BOUND:
        advice = f"loosen the bound, or {advice}"
    elif failure.step is Step.COMPARE and not (failure.sample and failure.sample.given):
        advice = wording.narrower_advice(failure.sample) or "pass real --inputs, with a --metric for your task"
    elif failure.step is Step.COMPARE:
        advice = f"say with --metric what your task needs, or {advice}"
    node = failure.node or next((v.producer for v in candidate.outputs if repr(v.name) == failure.cause), None)
    return Evidence(
        claim, failure.seen, text, "precision", found.mask_advice or advice, place_of(node), wording.summary_of(failure)
    )

"""The verdict on a converted model: under real rounding after each node, it gives what the original gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..judge import scores, wording
from ..judge.claims import MATCHES_ORIGINAL, survives
from ..judge.elements import is_numeric
from ..judge.evidence import Evidence, Seen, place_of
from ..judge.failures import Failure, Step
from ..judge.inputs.whole import ModelInputs
from ..judge.matching import Wrong
from ..running.candidate import Candidate
from .target_runs import TargetRun, on_samples

_MOST_DRAWS, _AMPLIFYING_SHARE, _MOST_AMPLIFIED = 2, 0.25, 0.15


def run(candidate: Candidate) -> TargetRun:
    assert candidate.rounded is not None
    known = candidate.executor.memory(candidate.result)
    if (key := (run, candidate.samples)) not in known:
        known[key] = on_samples(candidate, candidate.rounded, candidate.samples)
    found: TargetRun = known[key]
    return found


def wrong_in(candidate: Candidate) -> Wrong | None:
    return next((match.wrong for match in run(candidate).matches if match.wrong), None)


def with_other_tokens(candidate: Candidate) -> tuple[Candidate, list[Evidence]]:
    """Random ids are no language, and on a few such rows a language model amplifies each rounding.

    Such a sample is drawn again. A fault that follows from its sizes or its other inputs shows again.
    """
    inputs, tried, evidence = ModelInputs(candidate.outcome, candidate.options), candidate, list[Evidence]()
    draws: Counter[int] = Counter()
    while (wrong := wrong_in(tried)) is not None:
        place, other = tried.samples.index(wrong.sample), inputs.with_other_tokens(wrong.sample, len(evidence))
        draws[place] += 1
        is_rare = draws[place] <= _MOST_DRAWS and len(evidence) < _AMPLIFYING_SHARE * len(tried.samples)
        if other is None or not is_rare or not _is_near(tried, wrong):
            return candidate, []
        tried = tried.with_samples([other if sample is wrong.sample else sample for sample in tried.samples])
        text = f"{candidate.rounded} is a few percent off on some random token ids, and right on others"
        advice = "pass real --inputs, or leave --strict out"
        evidence.append(Evidence(survives(candidate.options.half_type), Seen.AMPLIFIED, text, advice=advice))
    return tried, evidence


def _is_near(candidate: Candidate, wrong: Wrong) -> bool:
    pair = next(pair for match in run(candidate).matches for pair in match.pairs if pair.sample is wrong.sample)
    if wrong.seen is not Seen.DIFFERS or pair.error is not None or candidate.options.tolerance is not None:
        return False
    errors = (scores.errors(*arrays) if is_numeric(*arrays) else None for arrays in zip(pair.got, pair.wanted))
    return all(each is not None and each[1] <= _MOST_AMPLIFIED for each in errors)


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
    if candidate.result is candidate.original:
        advice = f"it is in {candidate.options.half_type} already; convert its float32 original with these flags"
    elif failure.seen is Seen.MISSES_A_BOUND:
        advice = f"loosen the bound, or {advice}"
    elif failure.step is Step.COMPARE and not (failure.sample and failure.sample.given):
        advice = wording.narrower_advice(failure.sample) or "pass real --inputs, with a --metric for your task"
    elif failure.step is Step.COMPARE:
        advice = f"say with --metric what your task needs, or {advice}"
    node = failure.node or next((v.producer for v in candidate.outputs if repr(v.name) == failure.cause), None)
    return Evidence(
        claim, failure.seen, text, "precision", found.mask_advice or advice, place_of(node), wording.summary_of(failure)
    )

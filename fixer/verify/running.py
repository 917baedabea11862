"""Holds the result's runs against the original and against the expected outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from ..judge import tasks, wording
from ..judge.claims import MATCHES_EXPECTED, MATCHES_ORIGINAL, RUNS, Claim
from ..judge.elements import ANY, shows_something
from ..judge.evidence import Evidence, Seen, place_of
from ..judge.lineage import Lineages
from ..judge.matching import Match
from ..judge.tasks import Pair
from ..judge.terms import Terms
from ..judge.tolerance import Distance, Standard
from ..rewriter.banned_types import banned_types
from ..running.candidate import Candidate
from ..running.samples import Sample
from ..running.sides import Side
from ..runtimes.runtime import Runs
from ..runtimes.worker import RunLimit
from ..text import counted
from .baseline import Baselines, promised_bits, with_result

_ADVICE = "find the repair that causes it with --ignore, and report it"


def over_the_limit(candidate: Candidate) -> Iterator[Evidence]:
    """It is refused at once, as every further run would take as long."""
    runs = candidate.own_runs
    for sample, result in zip(candidate.samples, runs.results):
        if isinstance(result, RunLimit):
            message = f"{runs.runtime.name} does not run it on {sample}: {result}"
            yield Evidence(
                RUNS, Seen.UNFINISHED, message, "run-limit", "pass smaller --dim or --inputs, or --verify static"
            )


def of_the_runs(candidate: Candidate, earlier: Sequence[Evidence]) -> Iterator[Evidence]:
    """`earlier` is what is known already, and need not be said again."""
    runs = candidate.own_runs
    due = [index for index, sample in enumerate(candidate.samples) if sample.must_run]
    ran = [outputs for index in due if (outputs := runs.outputs(index)) is not None]
    count = runs.ran if candidate.precision else len(ran)
    if ran:
        is_a_target = runs.runtime.name in candidate.options.runtime_targets
        yield Evidence(
            RUNS, Seen.RAN, "" if is_a_target else f"runs in {runs.runtime.name} on {counted(count, 'input')}"
        )
    if ran and not any(map(shows_something, (runs.outputs(index) for index in range(len(candidate.samples))))):
        text = "every output is empty, NaN or infinite on the inputs that were tried; pass --inputs"
        yield Evidence(RUNS, Seen.SHOWS_NOTHING, text, place=place_of(candidate.outputs[0].producer))
    if any(each.seen in (Seen.NOT_RUN, Seen.CUSTOM_OPERATOR) for each in earlier):
        return
    stops = [(candidate.samples[index], error) for index in due if (error := runs.error(index))]
    if stops:
        sample, error = stops[0]
        where, cause = f"on {sample}" if runs.results else "at all", runs.runtime.complaint(error).cause
        yield Evidence(
            RUNS, Seen.REMARK if ran else Seen.NOT_RUN, f"{runs.runtime.name} does not run the result {where}: {cause}"
        )


def against_the_original(candidate: Candidate, earlier: Sequence[Evidence]) -> Iterator[Evidence]:
    if candidate.result is candidate.original:
        return
    runs, baselines, pairs = candidate.own_runs, Baselines(candidate, may_be_result=False), []
    for index, sample in enumerate(candidate.samples):
        result, pair = runs.error(index) or runs.outputs(index), baselines.pair(sample)
        if pair is None or result is None or pair.baseline is None:
            continue
        if runs.error(index) is None or pair.baseline.runtime is runs.runtime:
            pairs.append(with_result(pair, result, runs.runtime))
    if not pairs:
        was_compared = any(each.claim == MATCHES_ORIGINAL and each.detail for each in earlier)
        if runs.ran and not candidate.outcome.is_requantized and not was_compared:
            where = f"{runs.runtime.name}, or not where the repairs keep its results"
            yield Evidence(
                MATCHES_ORIGINAL, Seen.NOT_COMPARED, f"the original does not run in {where}, so it is no baseline"
            )
        return
    match = Match(_own_terms(candidate, runs, pairs), pairs)
    yield from match.evidence()
    yield from refusal(match, _ADVICE)


def _own_terms(candidate: Candidate, runs: Runs, pairs: Sequence[Pair]) -> Terms:
    is_other = candidate.is_lowered or any(
        pair.baseline and pair.baseline.runtime is not runs.runtime for pair in pairs
    )
    standard = Standard(
        Distance.OTHER_KERNELS if is_other else Distance.SAME_KERNELS,
        in_float32=candidate.is_lowered or any(finding.caution for finding in candidate.outcome.repairs),
        exact_type=not banned_types(candidate.options),
        stated=candidate.options.tolerance,
    )
    subject = Side.of(candidate, runs.runtime, candidate.result)
    return Terms(candidate, MATCHES_ORIGINAL, subject, standard, promised_bits(candidate, runs.runtime), by_task=False)


def against_the_expected(candidate: Candidate) -> Iterator[Evidence]:
    samples = [sample for sample in candidate.samples if sample.expected is not None]
    wanted = [[(sample.expected or {}).get(value.name, ANY) for value in candidate.outputs] for sample in samples]
    pairs = [Pair(sample, (), each, title="the expected outputs") for sample, each in zip(samples, wanted)]
    for match in against_a_source(candidate, MATCHES_EXPECTED, pairs) if pairs else ():
        yield from match.evidence()
        yield from refusal(match, "check the given arrays, or set --tolerance")


def against_a_source(
    candidate: Candidate,
    claim: Claim,
    pairs: Sequence[Pair],
    lineages: Lineages | None = None,
    held_out: Mapping[Sample, Sequence[int]] | None = None,
) -> Iterator[Match]:
    """Against what the model was made from. A metric must also hold with the optimizer on, as users run it, and a
    second match follows where it does not.

    `lineages` are the source's. After a search, only the rows in `held_out` are measured.
    """
    runtime, options = candidate.own_runs.runtime, candidate.options
    standard = Standard(Distance.SOURCE, exact_type=False, stated=options.tolerance)
    has_optimizer = runtime is candidate.runtimes.baseline
    for optimize in (False, True) if options.metrics and has_optimizer else (False,):
        due = tasks.to_measure(pairs) if optimize else pairs
        runs = candidate.runs(runtime, samples=[pair.sample for pair in due], optimize=optimize)
        results = (runs.error(index) or runs.outputs(index) for index in range(len(due)))
        ran = [with_result(pair, result, runtime) for pair, result in zip(due, results) if result is not None]
        rows = held_out or {}
        unseen = [dataclasses.replace(pair, rows=rows[pair.sample]) for pair in ran if pair.sample in rows]
        subject = Side.of(candidate, runtime, candidate.result, optimize=optimize)
        terms = Terms(
            candidate, claim, subject, standard, promised_bits(candidate, runtime), other_lineages=lineages or {}
        )
        match = Match(terms, ran, unseen or None)
        if not optimize or match.wrong is not None:
            yield match
        if match.wrong is not None:
            return


def refusal(match: Match, advice: str) -> Iterator[Evidence]:
    terms, wrong = match.terms, match.wrong
    if wrong is None:
        return
    candidate, runtime = terms.candidate, terms.subject.runtime
    if wrong.error is not None:
        complaint = runtime.complaint(wrong.error)
        message = (
            f"{runtime.name} does not run the result on {wrong.sample}, unlike {wrong.baseline}: {complaint.cause}"
        )
        node, summary = candidate.node_named(complaint.node), f"the result stops, unlike {wrong.baseline}"
    else:
        assert wrong.mismatch is not None
        message = wording.of_difference(terms.title, wrong.baseline, wrong.sample, wrong.output, wrong.mismatch)
        message += f"; {wording.CHAOTIC}" if wrong.seen is Seen.NO_EVIDENCE else ""
        node = next(
            (value.producer for value in candidate.model.main.definitions() if value.name == wrong.output), None
        )
        summary = f"the result does not match {wrong.baseline}"
    advice = match.mask_advice or "; ".join(filter(None, [advice, wording.narrower_advice(wrong.sample)]))
    yield Evidence(terms.claim, wrong.seen, message, "mismatch", advice, place_of(node), summary)

"""The phases for `--precision`. They follow those that fit the model in float32, where a wrong value shows best."""

from __future__ import annotations

import dataclasses

from ..judge.claims import survives
from ..judge.evidence import Evidence, Seen
from ..results import Precision
from ..running.candidate import Candidate
from ..verify import real_rounding, running
from . import phases
from .contracts import Done, Phase, Skipped, State, through
from .work import Work


def compare_in_float32(work: Work, candidate: Candidate) -> Done | Skipped:
    """The tolerance of a half type would hide a small fault of a repair."""
    if not candidate.options.precision:
        return Skipped()
    if candidate.options.verify != "run":
        return Done(candidate)
    evidence = [*running.against_the_original(candidate, work.evidence), *phases.of_the_interface(work, candidate)]
    return Done(candidate, evidence)


def convert(work: Work, candidate: Candidate) -> Done | Skipped:
    if work.job.rest:
        # The front is converted, once it is known.
        return Skipped()
    from ..precision.converting.conversion import Conversion

    conversion = Conversion(candidate, work.rewriter)
    converted = conversion.run()
    if converted.precision:
        # No target is tried with a model that rounding makes wrong.
        is_wrong = candidate.options.verify == "run" and real_rounding.run(converted).fails
        return Done(converted, [*conversion.evidence, *(real_rounding.verify(converted) if is_wrong else ())])
    nothing_to_round = Evidence(survives(candidate.options.half_type), Seen.HOLDS)
    unconverted = dataclasses.replace(converted, options=dataclasses.replace(converted.options, precision=None))
    return Done(unconverted, [*conversion.evidence, nothing_to_round])


def fit_again(work: Work, candidate: Candidate) -> Done:
    """The runs are remembered, so this costs little where nothing was converted."""
    return Done(through(phases.FIT, work, candidate))


def shares(candidate: Candidate) -> Precision | None:
    if not candidate.precision:
        return None
    from ..precision.converting import summary

    return summary.shares(candidate)


CONVERT = (
    Phase("compare in float32", compare_in_float32, State.FITS_TARGETS, State.MATCHES_IN_FLOAT32),
    Phase("convert", convert, State.MATCHES_IN_FLOAT32, State.CONVERTED),
    Phase("fit again", fit_again, State.CONVERTED, State.STILL_FITS_TARGETS),
)

"""Takes a model through phases, and checks that each leaves it in the state that it ensures."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..errors import InternalError
from ..judge import policy
from ..judge.evidence import Evidence, of_finding
from ..results import Comparison, TargetStatus
from ..running.candidate import Candidate
from ..verify.static import checker_error
from .work import Work


class State(enum.Enum):
    LOADED = "there is a view of the graph; large weights stay in their file"
    REPAIRED = "no rule finds a fault"
    VALID = "the ONNX check passes"
    HAS_INPUTS = "there are inputs to run it on"
    REPAIRS_CHECKED = "each repair has had its own check"
    OBSERVED = "no rule finds a fault in its runs"
    PRECISE = "a mix of precisions is chosen, and is the baseline for what follows"
    LEGALIZED = "it fits each demand, as far as lowerings reach"
    STILL_VALID = "the ONNX check and our own inference pass"
    LOWERINGS_CHECKED = "each lowering has had its own check"
    FITS_TARGETS = "no target fails on it"
    MATCHES_IN_FLOAT32 = "before it is converted, it gives what the original gives"
    CONVERTED = "it has the precision that is asked for, but for the parts that need float32"
    STILL_FITS_TARGETS = "no target fails on the converted model"
    SPLIT = "there are two valid parts, which stand for the result from here on"
    MATCHES_BASELINE = "it gives what the original gives, and what is expected"
    MATCHES_REFERENCE = "it is near enough to the model of `--against`"
    EXPORTED = "the target has written its own file of the result, and is right with that file"
    COVERED = "what the runs did not reach is recorded"


@dataclass(frozen=True)
class Done:
    """The policy says whether its evidence refuses the model."""

    candidate: Candidate
    evidence: Iterable[Evidence] = ()


@dataclass(frozen=True)
class Skipped:
    """It ensures nothing."""

    evidence: Iterable[Evidence] = ()


@dataclass(frozen=True)
class Phase:
    name: str
    step: Callable[[Work, Candidate], Done | Skipped]
    needs: State
    ensures: State
    explains: bool = False
    """It also has its turn after a refusal, as it can name the cause."""


def _is_settled(work: Work, candidate: Candidate) -> bool:
    """The result holds every repair that was made."""
    return candidate.result.repairs == len(work.rewriter.ledger.repaired)


def _is_valid(candidate: Candidate) -> bool:
    return checker_error(candidate.result) is None


def _fits_targets(work: Work, candidate: Candidate) -> bool:
    statuses = [each.detail for each in work.evidence if isinstance(each.detail, TargetStatus)]
    return bool(statuses or not candidate.options.runtime_targets) and all(each.outcome != "fails" for each in statuses)


def _matches(work: Work, _: Candidate) -> bool:
    return all(each.detail.matches for each in work.evidence if isinstance(each.detail, Comparison))


_HOLDS: dict[State, Callable[[Work, Candidate], bool]] = {
    State.REPAIRED: _is_settled,
    State.VALID: lambda work, candidate: _is_settled(work, candidate) and _is_valid(candidate),
    State.HAS_INPUTS: lambda _, candidate: bool(candidate.samples and candidate.baseline_runtimes),
    State.REPAIRS_CHECKED: lambda work, _: not work.rewriter.ledger.has_unchecked_rewrites,
    State.OBSERVED: _is_settled,
    State.PRECISE: lambda work, candidate: _is_settled(work, candidate) and candidate.result is candidate.repaired,
    State.LEGALIZED: _is_settled,
    State.STILL_VALID: lambda _, candidate: _is_valid(candidate) and not candidate.outcome.faulty,
    State.LOWERINGS_CHECKED: lambda work, _: not work.rewriter.ledger.has_unchecked_rewrites,
    State.FITS_TARGETS: _fits_targets,
    State.MATCHES_IN_FLOAT32: _matches,
    State.CONVERTED: lambda work, candidate: _is_settled(work, candidate) and not candidate.awaits_conversion,
    State.STILL_FITS_TARGETS: _fits_targets,
    State.SPLIT: lambda _, candidate: candidate.parts is not None and all(map(_is_valid, candidate.parts)),
    State.MATCHES_BASELINE: _matches,
    State.MATCHES_REFERENCE: _matches,
    State.EXPORTED: lambda work, _: work.export is not None and all(path.is_file() for path in work.export.files),
    State.COVERED: _is_settled,
}


def is_refused(work: Work, candidate: Candidate, *, strict: bool = False) -> bool:
    left_open = (of_finding(finding) for finding in work.findings(candidate) if finding.status != "repaired")
    return policy.refuses([*work.evidence, *left_open], strict=strict)


def through(phases: Sequence[Phase], work: Work, candidate: Candidate) -> Candidate:
    reached, is_over = {phases[0].needs}, False
    for phase in phases:
        if phase.needs not in reached or (is_over and not phase.explains):
            continue
        with work.position.phase(phase.name):
            outcome = phase.step(work, candidate)
            work.evidence += tuple(outcome.evidence)
            if isinstance(outcome, Done):
                candidate = outcome.candidate
            is_over = is_over or is_refused(work, candidate)
            if isinstance(outcome, Done) and not is_over:
                if not _HOLDS[phase.ensures](work, candidate):
                    raise InternalError(f"the phase {phase.name!r} did not ensure that {phase.ensures.value}")
                reached.add(phase.ensures)
    return candidate

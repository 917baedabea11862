"""What a check saw. A check decides nothing: `policy.py` says what follows."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ..graph.view import Node, Place
from ..results import Comparison, Divergence, Finding, Measurement, MendingStep, TargetStatus
from .claims import IS_VALID, Claim


class Seen(enum.Enum):
    HOLDS = "the claim was checked, and holds"
    RAN = "the model ran"
    REWRITE_CHECKED = "a rewrite passed its own check"
    REWRITE_ON_THE_WHOLE = "only the runs of the whole model check a rewrite"
    RECORDED = "a figure for the report"
    NEEDS = "it holds under a condition on the inputs"
    REMARK = "something that is worth knowing, and no fault"

    FAULT = "a rule, a demand or the ONNX check finds a fault"
    WRONG_REWRITE = "a rewrite has a counterexample"
    DIFFERS = "an output differs"
    STOPS = "it stops where the baseline runs"
    MISSES_A_BOUND = "it misses the bound of a metric"
    REORDERS = "a float16 device picks other items among scores that nearly tie"
    FLOOR_VANISHES = "float16 loses the floor before a logarithm"
    UNFINISHED = "it was stopped by a limit or an interrupt"
    NO_EVIDENCE = "nothing shows that what was asked for holds"

    TARGET_ABSENT = "the default target is not installed, or any with --verify static"
    CUSTOM_OPERATOR = "a custom operator cannot be run"
    ONLY_BUILDS = "a target only builds the model"
    NOT_RUN = "it was not run, or on no usable input"
    REWRITE_UNCHECKED = "a rewrite could not be checked"
    SHOWS_NOTHING = "every output is empty, NaN or infinite"
    BRANCH_NOT_TAKEN = "no input took a branch"
    ONE_SIZE = "a dynamic dimension works at one size only"
    OUTPUT_UNPAIRED = "the model or its reference lacks an output of the other"
    NOT_COMPARED = "there is nothing to compare a run with"

    RANDOM = "a random output, of which only the shape and the type are compared"
    MASKED = "a position that --mask leaves out"
    SHRUNK_MASK = "a mask constant that the conversion made less negative, and that still masks"
    SMALL_PROBABILITY = "a negligible difference in a probability"
    TIE = "a different choice among tied scores"
    ROUNDING = "the baseline's own rounding error, as a run in higher precision or on perturbed inputs shows"
    LEFT_TO_A_METRIC = "a difference in an output that a metric judges"
    CHAOTIC = "a generated input on which the baseline is numerically unstable"
    AMPLIFIED = "a generated input on which the model amplifies the rounding of float16"
    QUANTIZATION_NOISE = "dynamic quantization noise, which changes the baseline as much when it rounds differently"
    UNDEFINED = "a generated input on which the baseline casts a number that does not fit"
    NAN_OR_INFINITY = "a generated input that is or gives NaN or infinity in the baseline"
    TOO_LARGE = "a generated input beyond the limit in a 'needs' line, or the range of its new type"
    UNCALIBRATED = "a generated input unlike the calibration or evaluation data"
    OUTSIDE_ITS_NEEDS = "sizes that a 'needs' line excludes, at which a target raises an error"


@dataclass(frozen=True)
class InputBound:
    """An integer is below `magnitude`. A float is up to it, and not below `lowest`."""

    name: str
    magnitude: float
    is_whole: bool
    lowest: float = 0.0
    faintest: float = 0.0
    """The least that its largest magnitude may be, unless it is all zeros."""


Detail = InputBound | Comparison | Measurement | MendingStep | TargetStatus | Divergence | Finding | None


@dataclass(frozen=True)
class Evidence:
    claim: Claim
    seen: Seen
    text: str = ""
    rule: str = ""
    """With one, the report shows it as a finding."""
    advice: str = ""
    place: Place = ("", "", "")
    summary: str = ""
    """A shorter text, for the list of what failed."""
    caution: str = ""
    """What `--unsafe` would accept."""
    count: int = 0
    """Of the values that it excuses, or of rewrites."""
    detail: Detail = None
    """For a wrong rewrite, the finding of its repair."""


def place_of(node: Node | None) -> Place:
    return node.place if node else ("", "", "")


def of_finding(finding: Finding, claim: Claim = IS_VALID) -> Evidence:
    """For what a rule has left open."""
    seen, place = Seen.FAULT if finding.remains else Seen.REMARK, (finding.node, finding.operator, finding.scope)
    return Evidence(claim, seen, finding.message, finding.rule, finding.action, place, caution=finding.caution)

"""The one table from evidence to a verdict. Nothing else decides whether a model passes."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence

from .claims import Claim
from .evidence import Evidence, Seen


class Verdict(enum.IntEnum):
    PASS = 0
    WARN = 1
    REFUSE = 2


PASS, WARN, REFUSE = Verdict

# fmt: off
POLICY = {  #                     default --strict
    Seen.HOLDS:                  (PASS,   PASS),
    Seen.RAN:                    (PASS,   PASS),
    Seen.REWRITE_CHECKED:        (PASS,   PASS),
    Seen.REWRITE_ON_THE_WHOLE:   (PASS,   PASS),
    Seen.RECORDED:               (PASS,   PASS),
    Seen.NEEDS:                  (PASS,   PASS),
    Seen.REMARK:                 (WARN,   WARN),

    Seen.FAULT:                  (REFUSE, REFUSE),
    Seen.WRONG_REWRITE:          (REFUSE, REFUSE),
    Seen.DIFFERS:                (REFUSE, REFUSE),
    Seen.STOPS:                  (REFUSE, REFUSE),
    Seen.MISSES_A_BOUND:         (REFUSE, REFUSE),
    Seen.REORDERS:               (REFUSE, REFUSE),
    Seen.FLOOR_VANISHES:         (REFUSE, REFUSE),
    Seen.UNFINISHED:             (REFUSE, REFUSE),
    Seen.NO_EVIDENCE:            (REFUSE, REFUSE),

    Seen.TARGET_ABSENT:          (WARN,   REFUSE),
    Seen.CUSTOM_OPERATOR:        (WARN,   REFUSE),
    Seen.ONLY_BUILDS:            (WARN,   REFUSE),
    Seen.NOT_RUN:                (WARN,   REFUSE),
    Seen.REWRITE_UNCHECKED:      (WARN,   REFUSE),
    Seen.SHOWS_NOTHING:          (WARN,   REFUSE),
    Seen.BRANCH_NOT_TAKEN:       (WARN,   REFUSE),
    Seen.ONE_SIZE:               (WARN,   REFUSE),
    Seen.OUTPUT_UNPAIRED:        (WARN,   REFUSE),
    Seen.NOT_COMPARED:           (WARN,   WARN),

    Seen.RANDOM:                 (WARN,   WARN),
    Seen.MASKED:                 (PASS,   PASS),
    Seen.SHRUNK_MASK:            (PASS,   PASS),
    Seen.SMALL_PROBABILITY:      (PASS,   PASS),
    Seen.TIE:                    (WARN,   WARN),
    Seen.ROUNDING:               (PASS,   PASS),
    Seen.LEFT_TO_A_METRIC:       (PASS,   PASS),
    Seen.CHAOTIC:                (WARN,   WARN),
    Seen.AMPLIFIED:              (WARN,   REFUSE),
    Seen.QUANTIZATION_NOISE:     (WARN,   REFUSE),
    Seen.UNDEFINED:              (WARN,   WARN),
    Seen.NAN_OR_INFINITY:        (WARN,   REFUSE),
    Seen.TOO_LARGE:              (PASS,   PASS),
    Seen.UNCALIBRATED:           (WARN,   WARN),
    Seen.OUTSIDE_ITS_NEEDS:      (PASS,   PASS),
}
# fmt: on

EXCUSES = tuple(POLICY)[tuple(POLICY).index(Seen.RANDOM) :]
# These stand in for evidence that cannot be had here, and leave the verdict to their own rows.
_SUPPORT = (Seen.HOLDS, Seen.ONLY_BUILDS, Seen.CUSTOM_OPERATOR)


def verdict(seen: Seen, *, strict: bool = False) -> Verdict:
    return POLICY[seen][strict]


def refuses(evidence: Iterable[Evidence], *, strict: bool = False) -> bool:
    return any(verdict(each.seen, strict=strict) is REFUSE for each in evidence)


def without_evidence(asked: Iterable[Claim], evidence: Sequence[Evidence]) -> Iterator[Evidence]:
    """For each claim that was asked for, and that nothing supports."""
    supported = {each.claim for each in evidence if each.seen in _SUPPORT}
    for claim in (claim for claim in asked if claim not in supported):
        advice = "pass --inputs on which the model gives numbers, or ask for less with --verify static"
        yield Evidence(claim, Seen.NO_EVIDENCE, f"nothing shows that {claim}", "no-evidence", advice)


def exit_code(*, has_error: bool, has_passed: bool, needs_repair: bool) -> int:
    """`needs_repair` is for `--check`."""
    if has_error:
        return 2
    return 0 if has_passed and not needs_repair else 1

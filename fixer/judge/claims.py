"""What must hold of a result. The job gives the claims, once, and all evidence is for one of them."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ..errors import UsageError
from ..options import Options
from ..runtimes.installed import Runtimes


class Kind(enum.Enum):
    IS_VALID = "it is a valid model"
    REWRITES_HOLD = "each rewrite keeps its meaning"
    RUNS = "it runs rightly in {}"
    MATCHES = "it matches {}"
    MEETS = "it meets {}"
    SURVIVES = "it is right under real {} rounding"
    IS_EXPORTED = "the exported file is right"


@dataclass(frozen=True)
class Claim:
    kind: Kind
    subject: str = ""

    def __str__(self) -> str:
        return self.kind.value.format(self.subject)


IS_VALID = Claim(Kind.IS_VALID)
REWRITES_HOLD = Claim(Kind.REWRITES_HOLD)
RUNS = Claim(Kind.RUNS, "an evaluator")
MATCHES_ORIGINAL = Claim(Kind.MATCHES, "the original")
MATCHES_EXPECTED = Claim(Kind.MATCHES, "the expected outputs")
MATCHES_REFERENCE = Claim(Kind.MATCHES, "the reference")
MEETS_METRICS = Claim(Kind.MEETS, "each metric")
IS_EXPORTED = Claim(Kind.IS_EXPORTED)


def runs_in(target: str) -> Claim:
    return Claim(Kind.RUNS, target)


def survives(half_type: str) -> Claim:
    return Claim(Kind.SURVIVES, half_type)


def asked_for(options: Options, runtimes: Runtimes, *, has_expected: bool, has_reference: bool) -> tuple[Claim, ...]:
    """The claims that never pass without evidence. Raises UsageError where there can be none."""
    named = [name for name in options.runtime_targets if options.has_named_targets or name in options.pythons]
    claims = [IS_VALID]
    if options.verify != "static":
        for name in named:
            _require_usable(name, runtimes)
        claims += map(runs_in, named)
    if options.precision and options.verify == "run":
        claims.append(survives(options.half_type))
    if has_expected:
        claims.append(MATCHES_EXPECTED)
    if has_reference:
        claims.append(MATCHES_REFERENCE)
    if not options.metrics or options.has_metrics_from_settings:
        return tuple(claims)
    if options.verify == "load":
        raise UsageError("--check does not run the models, so it measures no --metric; use `fix IN OUT`")
    if not (has_expected or has_reference or named or options.precision):
        raise UsageError(
            "--metric needs something to measure against: pass --against, --expect, --precision or a --target"
        )
    return (*claims, MEETS_METRICS) if options.verify == "run" else tuple(claims)


def _require_usable(name: str, runtimes: Runtimes) -> None:
    runtime = runtimes.of(name)
    if not runtime.is_installed:
        raise UsageError(
            f"the target {name} is not installed: {runtime.target.how_to_install}. For one in another environment, "
            f"pass --runtime-python {name}=PATH; to mend only what the target declares, pass --verify static"
        )
    if runtime.options != runtime.target.options and (cause := runtime.target.objection_to_options(runtime)):
        raise UsageError(cause)

"""What `--metric` asks to hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .errors import UsageError
from .text import unknown_name

NAMES = ("top1", "cosine", "relative")
Metrics = str | Iterable[str] | Mapping[str, float]


@dataclass(frozen=True)
class Bound:
    name: str
    bound: float
    output: str = ""
    """Empty for every output that the metric suits."""

    @property
    def is_error(self) -> bool:
        """Then less is better."""
        return self.name == "relative"

    def holds_at(self, value: float) -> bool:
        return value <= self.bound if self.is_error else value >= self.bound


def parsed(given: Metrics) -> tuple[Bound, ...]:
    """From texts such as `cosine=0.99` and `logits:top1=1`, or a mapping of what stands around the equals sign."""
    if isinstance(given, Mapping):
        given = [f"{key}={bound}" for key, bound in given.items()]
    bounds = (_bound(str(text)) for text in ([given] if isinstance(given, str) else given))
    return tuple({(bound.output, bound.name): bound for bound in bounds}.values())


def _bound(text: str) -> Bound:
    subject, sign, number = (part.strip() for part in text.rpartition("="))
    output, _, name = (part.strip() for part in subject.rpartition(":"))
    if not sign:
        raise UsageError(f"the metric {text!r} is not NAME=BOUND or OUTPUT:NAME=BOUND, such as cosine=0.99")
    if name.lower() not in NAMES:
        raise UsageError(f"{unknown_name('metric', name, NAMES)} (the choices are {', '.join(NAMES)})")
    try:
        bound = Bound(name.lower(), float(number), output)
    except ValueError:
        raise UsageError(f"the bound of {name} must be a number, not {number!r}") from None
    if not 0 <= bound.bound < math.inf or (bound.bound > 1 and not bound.is_error):
        raise UsageError(
            f"the bound of {name} must be a share from 0 {'on' if bound.is_error else 'to 1'}, not {number}"
        )
    return bound

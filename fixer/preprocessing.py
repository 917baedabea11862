"""What `--pixels`, `--mean`, `--std` and `--bgr` ask for."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from .errors import UsageError

Numbers = str | float | Iterable[float]
_WHITE = 255.0


@dataclass(frozen=True)
class Preprocessing:
    """The model gets `(pixels - mean) / std`, after the swap. Each has one number, or one for each of its channels."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (_WHITE,)
    bgr: bool = False
    is_stated: bool = field(default=False, compare=False)

    @classmethod
    def from_record(cls, text: str) -> Preprocessing | None:
        """None for a text that `record` did not write."""
        try:
            numbers = json.loads(text)
            return parsed(numbers["mean"], numbers["std"], bgr=bool(numbers["bgr"]))
        except (ValueError, TypeError, KeyError, UsageError):
            return None

    @property
    def record(self) -> str:
        return json.dumps({"mean": self.mean, "std": self.std, "bgr": self.bgr})

    def __str__(self) -> str:
        mean, std = (",".join(f"{number:.7g}" for number in numbers) for numbers in (self.mean, self.std))
        return f"--mean {mean} --std {std}" + (" --bgr" if self.bgr else "")


def parsed(mean: Numbers | None, std: Numbers | None, *, bgr: bool) -> Preprocessing:
    usual, is_stated = Preprocessing(), mean is not None or std is not None or bgr
    found = Preprocessing(_numbers("mean", mean) or usual.mean, _numbers("std", std) or usual.std, bgr, is_stated)
    if min(found.std) <= 0:
        raise UsageError(f"std must be above 0, not {min(found.std):g}")
    # No model wants pixels of up to 255, less 0.485 or divided by 0.229.
    scaled = [
        tuple(_WHITE * n for n in each) if all(0 < n < 1 for n in each) else each for each in (found.mean, found.std)
    ]
    if (meant := Preprocessing(scaled[0], scaled[1], bgr)) != found:
        raise UsageError(f"mean and std are on the scale of 0 to 255, and these look like 0 to 1; write {meant}")
    return found


def _numbers(name: str, given: Numbers | None) -> tuple[float, ...]:
    if given is None:
        return ()
    items = given.strip().strip("[]()").replace(",", " ").split() if isinstance(given, str) else given
    try:
        listed = list(items) if isinstance(items, Iterable) else [items]
        numbers = tuple(float(str(item).replace("\N{MINUS SIGN}", "-")) for item in listed)
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"{name} must be one number, or one for each channel as in 124,116,104, not {given!r}")
    return numbers

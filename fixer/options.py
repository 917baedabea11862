"""The choices that steer a run."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import UsageError, WriteError
from .metrics import Bound
from .preprocessing import Preprocessing
from .runtimes import targets as known_targets
from .text import unknown_name

VERIFY_MODES = ("static", "run")
CHECK_MODES = ("static", "load", "run")
PREFERENCES = ("speed", "size")
PRECISIONS = ("float16", "bfloat16", "mixed")
_OTHER_SPELLINGS = {"fp16": "float16", "f16": "float16", "half": "float16", "bf16": "bfloat16"}
FORMATS = ("text", "json", "github", "sarif")
OLDEST_OPSET = 11
LOWEST_RANK = 3
Dimensions = tuple[int | str, ...]
Span = tuple[float, float]


def default_targets() -> tuple[str, ...]:
    return (known_targets.baseline().name,)


def check_mode(named_targets: Iterable[str]) -> str:
    """Unless it is told otherwise, a check runs the model in the targets that the user names, and else loads it."""
    return "run" if set(named_targets) - {known_targets.SPEC} else "load"


@dataclass(frozen=True)
class Options:
    targets: tuple[str, ...] = field(default_factory=default_targets)
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    unsafe: bool = False
    annotate: bool = False
    verify: str = "run"
    """Only a check takes `load`."""
    dims: Mapping[str, int | str] = field(default_factory=dict)
    usual_dims: Mapping[str, int | str] = field(default_factory=dict)
    """Sizes from the settings, which serve many models and so may name dimensions that one lacks."""
    strict: bool = False
    tolerance: float | None = None
    opset: int | None = None
    without: tuple[str, ...] = ()
    only_operators: tuple[str, ...] | None = None
    shapes: Mapping[str, Dimensions] = field(default_factory=dict)
    pins: Mapping[str, int] = field(default_factory=dict)
    optional_names: frozenset[str] = frozenset()
    """The names of inputs and dimensions that come from the settings."""
    pythons: Mapping[str, str] = field(default_factory=dict)
    time_limit: float | None = None
    target_options: Mapping[str, str] = field(default_factory=dict)
    """By `TARGET.KEY`."""
    max_rank: int | None = None
    outputs: tuple[str, ...] = ()
    bindings: Mapping[str, Any] = field(default_factory=dict)
    """The inputs that become constants."""
    metrics: tuple[Bound, ...] = ()
    has_metrics_from_settings: bool = False
    """They serve many runs, and are only unused where there is nothing to measure against."""
    prefer: str = "speed"
    """What decides between the mixes of precisions that meet the metrics."""
    ranges: Mapping[str, Span] = field(default_factory=dict)
    """What inputs hold, from the lowest number to the highest."""
    masks: Mapping[str, float] = field(default_factory=dict)
    """The positions where one of these inputs holds its number are not compared."""
    precision: str | None = None
    """The type that float32 is converted to, or `mixed` for float16 however few of the products take it."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """The new names of inputs, outputs and dimensions."""
    pixels: tuple[str, ...] = ()
    """The inputs that take images as uint8."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    is_split: bool = False
    """The model is a part of `--rest`, or the two together."""
    has_named_targets: bool = False
    """The user chose the targets, and so wants the model to suit them as they run on this machine."""

    def __post_init__(self) -> None:
        for target in (*self.targets, *self.pythons):
            require_known("target", target, known_targets.names())
        for target in self.pythons.keys() - set(self.targets):
            raise UsageError(f"a Python is named for {target!r}, which is no target; add --target {target}")
        require_known("verification", self.verify, CHECK_MODES)
        require_known("preference", self.prefer, PREFERENCES)
        self._require_a_precision_and_names()
        for name, size in (*self.usual_dims.items(), *self.dims.items()):
            if not isinstance(size, str) and not _is_whole(size, 0):
                raise UsageError(f"the size of the dimension {name!r} must be a whole number, not {size!r}")
        for name, size in self.pins.items():
            if not _is_whole(size, 0):
                raise UsageError(f"the size of the dimension {name!r} must be a whole number, not {size!r}")
        if self.opset is not None and not _is_whole(self.opset, OLDEST_OPSET):
            raise UsageError(f"the opset must be a whole number from {OLDEST_OPSET} on, not {self.opset!r}")
        for name in self.target_options:
            target, _, key = name.partition(".")
            if target not in self.runtime_targets:
                raise UsageError(f"the option {name!r} is for no target; write TARGET.KEY, and add --target {target}")
            require_known(f"option of {target}", key, tuple(known_targets.named(target).options))
        if self.max_rank is not None and not _is_whole(self.max_rank, LOWEST_RANK):
            raise UsageError(f"the highest rank must be a whole number from {LOWEST_RANK} on, not {self.max_rank!r}")
        for name, number in (("tolerance", self.tolerance), ("time limit", self.time_limit)):
            is_number = isinstance(number, int | float) and not isinstance(number, bool)
            if number is not None and not (is_number and 0 <= number < math.inf):
                raise UsageError(f"the {name} must be a number from 0 on, not {number!r}")

    def _require_a_precision_and_names(self) -> None:
        if self.precision is not None:
            if isinstance(self.precision, str) and (meant := _OTHER_SPELLINGS.get(self.precision.lower())):
                raise UsageError(f"unknown precision {self.precision!r}; write {meant}")
            require_known("precision", self.precision, PRECISIONS)
        if self.half_type in self.without:
            raise UsageError(f"--precision {self.precision} and --without {self.half_type} exclude each other")
        for old, new in self.renames.items():
            if not (isinstance(old, str) and isinstance(new, str) and old and new and new.isprintable()):
                raise UsageError(f"the new name of {old!r} must be a text of printable characters, not {new!r}")

    @property
    def half_type(self) -> str:
        """Empty without a conversion."""
        return "float16" if self.precision == "mixed" else self.precision or ""

    @property
    def has_demands(self) -> bool:
        """Besides the targets."""
        return bool(self.opset or self.without or self.only_operators is not None or self.max_rank)

    @cached_property
    def rule_targets(self) -> set[str]:
        """The targets whose rules are active: those named, and those that they imply."""
        return {known_targets.SPEC, *self.runtime_targets, *self.implied_targets}

    @property
    def runtime_targets(self) -> list[str]:
        return [name for name in self.targets if name != known_targets.SPEC]

    @property
    def implied_targets(self) -> list[str]:
        implied = (other for name in self.runtime_targets for other in known_targets.named(name).implies)
        return [name for name in dict.fromkeys(implied) if name not in self.targets]


def _is_whole(number: object, lowest: int) -> bool:
    return isinstance(number, int) and not isinstance(number, bool) and lowest <= number < 1 << 63


def require_known(kind: str, name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        raise UsageError(f"{unknown_name(kind, str(name), known)} (the choices are {', '.join(known) or 'none'})")


def require_pixels(pixels: Sequence[str], *, mean: object, std: object, bgr: object) -> None:
    if not pixels and (mean is not None or std is not None or bgr):
        raise UsageError("--mean, --std and --bgr are for an image input; name it with --pixels")


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    """Names from one text or several, each of which may list some with commas."""
    texts = [given] if isinstance(given, str) else given
    return tuple(dict.fromkeys(name.strip() for text in texts for name in str(text).split(",") if name.strip()))


def dimensions(name: str, given: str | Iterable[int | str]) -> Dimensions:
    """A shape from a list, or from a text such as `batch,3,224,224`."""
    if isinstance(given, str):
        inner = given.strip().strip("[]()").strip().removesuffix(",")
        given = inner.split(",") if inner else []
    if not isinstance(given, Iterable):
        raise UsageError(f"the shape of {name!r} must be a list of sizes and names, not {given!r}")
    dims: list[int | str] = []
    for item in given:
        dim = str(item).strip()
        if dim.isascii() and dim.isdigit() and _is_whole(int(dim), 0):
            dims.append(int(dim))
        elif isinstance(item, str) and (dim[:1].isalpha() or dim[:1] == "_"):
            dims.append(dim)
        else:
            raise UsageError(f"the shape of {name!r} holds {item!r}; write a size, or a name for a free dimension")
    return tuple(dims)


def span(name: str, given: object) -> Span:
    """A range from a pair of numbers, or from a text such as `0:255`."""
    ends = given.strip().strip("[]()").split(":") if isinstance(given, str) else given
    is_no_pair = isinstance(ends, Mapping | bytes) or getattr(ends, "shape", None) == ()
    numbers = list(map(_number, ends)) if isinstance(ends, Iterable) and not is_no_pair else []
    if (
        len(numbers) != 2
        or numbers[0] is None
        or numbers[1] is None
        or not all(map(math.isfinite, filter(None, numbers)))
    ):
        raise UsageError(f"the range of {name!r} must be two finite numbers, as in {name}=0:255, not {given!r}")
    if numbers[0] > numbers[1]:
        raise UsageError(f"the range of {name!r} must name its lowest number first, not {given!r}")
    return numbers[0], numbers[1]


def masking_number(name: str, given: object) -> float:
    """What a mask holds at the positions that it leaves out."""
    truths = {"true": 1, "false": 0}
    number = truths.get(str(given).strip().lower(), _number(given))
    if number is None or math.isnan(number):
        raise UsageError(f"the mask {name!r} needs the number that it holds at padding, as in {name}=0, not {given!r}")
    return number


def _number(given: object) -> float | None:
    """A whole number stays one, as a float cannot hold every int64."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            number = kind(str(given).replace("\N{MINUS SIGN}", "-"))
            if kind is float or abs(number) < 1 << 64:
                return number
    return None


def file_to_write(name: str | os.PathLike[str]) -> Path:
    """A Path forgets a closing slash, which says that a folder is meant."""
    if os.fspath(name).endswith(("/", os.sep)):
        raise WriteError(f"cannot write {name}: it is a folder; name the file to write")
    return Path(name)


def constant(name: str, given: object) -> Any:
    """What `--set` binds an input to. A text is read as JSON, in any case of letters."""
    try:
        return json.loads(given.strip().lower()) if isinstance(given, str) else given
    except ValueError:
        raise UsageError(f"the value {given!r} of {name!r} is no number, no list, and neither true nor false") from None

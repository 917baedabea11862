"""The choices that steer a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .errors import UsageError
from .text import unknown_name

TARGETS = ("spec", "onnxruntime", "tract")
DEFAULT_TARGETS = ("onnxruntime",)
VERIFY_MODES = ("static", "run")
FORMATS = ("text", "json", "github", "sarif")


@dataclass(frozen=True)
class Options:
    targets: tuple[str, ...] = DEFAULT_TARGETS
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    unsafe: bool = False
    annotate: bool = False
    verify: str = "run"
    dims: Mapping[str, int] = field(default_factory=dict)
    usual_dims: Mapping[str, int] = field(default_factory=dict)
    """Sizes from the settings, which serve many models and so may name dimensions that one lacks."""

    def __post_init__(self) -> None:
        for target in self.targets:
            require_known("target", target, TARGETS)
        require_known("verification", self.verify, VERIFY_MODES)
        for name, size in {**self.usual_dims, **self.dims}.items():
            if isinstance(size, bool) or not isinstance(size, int) or size < 0:
                raise UsageError(f"the size of the dimension {name!r} must be a whole number, not {size!r}")

    @property
    def rule_targets(self) -> set[str]:
        """A result for tract is compared with onnxruntime's, so it must load there too."""
        return {"spec", *self.targets, *(["onnxruntime"] if "tract" in self.targets else [])}


def require_known(kind: str, name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        raise UsageError(f"{unknown_name(kind, str(name), known)} (the choices are {', '.join(known)})")


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    """Names from one text or several, each of which may list some with commas."""
    texts = [given] if isinstance(given, str) else given
    return tuple(dict.fromkeys(name.strip() for text in texts for name in str(text).split(",") if name.strip()))

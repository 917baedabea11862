"""What the legalizer knows of one runtime, for this model."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..judge.failures import Failure
from ..running.executor import Version
from ..runtimes.runtime import Runtime
from ..verify.target_runs import TargetRun
from .demands import Blamed
from .narrowing import Culprit, Narrowing
from .probing import Probe


@dataclass(frozen=True)
class Narrowed:
    narrowing: Narrowing
    culprit: Culprit | None
    is_final: bool = False
    """The lowerings since then did not help, so it stands although its nodes are gone."""


@dataclass(eq=False)
class TargetState:
    runtime: Runtime
    load_only: bool
    has_limits: bool = False
    """Its limits on versions and its declared objections apply."""
    has_workarounds: bool = False
    """Its own rules apply too."""
    needed_repairs: bool = False
    has_solved_sizes: bool = False
    """Its rules that rewrite the sizes of the whole model have had their turn."""
    is_blocked: bool = False
    """It names a node that fails alone and has no lowering."""
    probe: Probe | None = None
    blamed: Blamed | None = None
    latest: tuple[Version, TargetRun] | None = None
    narrowed: Narrowed | None = None
    """Where it fails on the latest version."""
    miscomputed: list[Failure] = field(default_factory=list)
    """With the inner values that it was seen to get wrong."""
    earlier: dict[Hashable, list[Narrowed]] = field(default_factory=dict)
    """By the wrong value or the error that they started from."""

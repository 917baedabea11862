"""A failure as data. Verdicts follow from these fields; `report/wording.py` puts them into words."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .graph.view import Node
    from .verify.compare import Mismatch
    from .verify.inputs import Sample


class FailureKind(enum.Enum):
    """What it is about a node that a demand or a runtime does not take."""

    OPERATOR = "operator"
    TYPE = "type"
    RANK = "rank"
    ATTRIBUTE = "attribute"
    DYNAMIC_SIZE = "dynamic size"
    WRONG_VALUES = "wrong values"
    FALLBACK = "fallback"
    """A device leaves it to the CPU."""
    UNKNOWN = "unknown"


class Step(enum.Enum):
    """How far the model had come when it failed."""

    INSPECT = "inspect"
    """Nothing ran: the graph alone shows it."""
    LOAD = "load"
    RUN = "run"
    COMPARE = "compare"


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    owner: str
    """The demand or the runtime that objects."""
    cause: str
    """The runtime's own sentence, or the output whose values differ. It is shown, and never read."""
    step: Step = Step.INSPECT
    node: Node | None = None
    sample: Sample | None = None
    mismatch: Mismatch | None = None
    left_behind: tuple[tuple[str, str], ...] = ()
    """The operator and the name of each node that falls back."""
    with_optimizer: bool = False
    """The runtime takes the model with its optimizer off."""
    lacks_custom_operator: bool = False
    is_over_limit: bool = False
    """The runtime ran out of time or memory."""
    is_reordering: bool = False
    """A float16 device differs only in how it settles scores that nearly tie, which no lowering cures."""
    is_minor: bool = False
    """Worth mending, and no reason to refuse."""

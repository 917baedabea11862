"""A failure as data. Verdicts follow from these fields; `wording.py` puts them into words."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ..graph.view import Node
from ..running.samples import Sample
from ..runtimes.complaints import FailureKind
from . import policy
from .elements import Mismatch
from .evidence import Seen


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
    is_from_float16: bool = False
    """Simulated float16 fails too, so no kernel of the device is to blame."""
    seen: Seen = Seen.FAULT
    """Its row of the policy."""
    inner_values: tuple[str, ...] = ()
    """Those that differ, where the outputs do not show it."""

    @property
    def refuses(self) -> bool:
        """Otherwise it is only worth mending."""
        return policy.verdict(self.seen) is policy.REFUSE

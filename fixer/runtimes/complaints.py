"""A runtime's error, as data."""

import enum
from dataclasses import dataclass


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


@dataclass(frozen=True)
class Complaint:
    """A runtime's error: its sentence, and the node that it names, if any."""

    cause: str
    node: str = ""
    lacks_custom_operator: bool = False
    """It knows nothing of an operator's domain, so the user will register that operator."""
    kind: FailureKind = FailureKind.UNKNOWN
    """What it objects to, where the message tells."""
    left_behind: tuple[tuple[str, str], ...] = ()
    """For a device that names all that falls back to the CPU at once: the operator and the name of each node."""

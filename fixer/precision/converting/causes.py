"""Why a node stays in float32."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ...graph.view import Node


class Cause(enum.Enum):
    """The values are the names in the report."""

    MASK = "mask"
    INDEX = "index"
    SMALL_CONSTANT = "small-constant"
    RANGE = "range"
    INNER_SUM = "inner-sum"
    CHOICE = "choice"
    ACCURACY = "accuracy"
    UNMEASURED = "unmeasured"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True, eq=False)
class Reason:
    """The nodes that share one make up a part."""

    cause: Cause
    node: Node
    text: str


Kept = dict[Node, Reason]

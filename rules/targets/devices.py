"""What the targets share that compute on a device."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import TYPE_CHECKING

from fixer.target import Complaint, FailureKind, one_line

if TYPE_CHECKING:
    from fixer.plugin import Node

_PLAIN = [
    "Abs",
    "Add",
    "Cast",
    "CastLike",
    "Clip",
    "Concat",
    "Constant",
    "ConstantOfShape",
    "Equal",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Greater",
    "GreaterOrEqual",
    "Identity",
    "If",
    "Less",
    "LessOrEqual",
    "Loop",
    "Max",
    "Min",
    "Mul",
    "Neg",
    "NonZero",
    "OneHot",
    "Pad",
    "Range",
    "Reshape",
    "Scan",
    "ScatterElements",
    "ScatterND",
    "Sign",
    "Slice",
    "Split",
    "Squeeze",
    "Sub",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    "Where",
]


def is_plain_on_integers(node: Node) -> bool:
    """Whether a runtime that goes by way of floats for most operators was seen to keep the integers of this one."""
    return node.op in _PLAIN


def read_error(message: str) -> Complaint:
    """The runners list the nodes that fall back as JSON."""
    if listed := re.match(r"fallback (\[.*\])", message):
        nodes = tuple((op, name) for op, name in json.loads(listed[1]))
        counts = ", ".join(f"{count} {op}" for op, count in Counter(op for op, _ in nodes).items())
        return Complaint(f"it leaves {counts} to the CPU", nodes[0][1], kind=FailureKind.FALLBACK, left_behind=nodes)
    named = re.search(r"Name:'(.+?)' Status|Node \((.+?)\) Op", message)
    sentence = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\x1b\[[\d;]*m", "", message.partition("\n")[0])
    return Complaint(one_line(sentence, 600), next(filter(None, named.groups()), "") if named else "")

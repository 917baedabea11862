"""tract, with its workarounds for symbolic sizes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fixer.target import Complaint, FailureKind, Target, one_line

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime


class Tract(Target):
    name = "tract"
    # Its analysis of symbolic sizes does not end on some models.
    seconds_to_load = 20
    module = "tract"
    suspects = ("ReduceLogSumExp", "Softplus", "LogSoftmax", "GatherND", "ScatterND")
    implies = ("onnxruntime",)

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        """It sums int64 in 32 bits."""
        return 31 if node.is_op("ReduceSum") and node.inputs[0].dtype == "int64" else None

    def read_error(self, message: str) -> Complaint:
        message = re.split(r"Stack backtrace:|note: run with `RUST_BACKTRACE", message)[0]
        named = re.findall(r'#\d+ "(.*?)" \w+', message) or re.findall(r"Building node (.*?) \(\w+\)", message)
        lines = (line.strip() for line in message.splitlines())
        sentence = ": ".join(re.sub(r"^\d+: ", "", line) for line in lines if line not in ("", "Caused by:"))
        if unknown := re.search(r"Unimplemented\((\w+)\)", message):
            sentence = f"it has no operator {unknown[1]} ({sentence})"
        kind = FailureKind.OPERATOR if unknown else FailureKind.UNKNOWN
        return Complaint(one_line(sentence, 1000), named[-1] if named else "", kind=kind)

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        from .objections import objection

        return objection(node)

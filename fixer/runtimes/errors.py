"""Reads the engines' error messages."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..text import one_line


@dataclass(frozen=True)
class Complaint:
    cause: str
    node: str = ""
    operator: str = ""

    def __str__(self) -> str:
        return f"at node {self.node!r}: {self.cause}" if self.node else self.cause


def read(engine: str, message: str) -> Complaint:
    return _tract(message) if engine == "tract" else Complaint(_onnxruntime(message))


def _onnxruntime(message: str) -> str:
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", message)
    # Source places and C++ signatures tell a user nothing.
    message = re.sub(
        r"\S+\.(?:cc|h|cpp):\d+ (?:[^\n]*?onnxruntime::[^\n]*?\)(?: const)?(?: \[with [^\]]*\])? )?", "", message
    )
    return one_line(message, 400)


def _tract(message: str) -> Complaint:
    message = message.partition("Stack backtrace:")[0]
    places = re.findall(r'#\d+ "(.*?)" (\w+)', message) or re.findall(r"Building node (.*?) \((\w+)\)", message)
    steps = [
        re.sub(r"^\d+: ", "", line.strip()) for line in message.splitlines() if line.strip() not in ("", "Caused by:")
    ]
    cause = steps[-1] if steps else message
    if unknown := re.search(r"Unimplemented\((\w+)\)", message):
        cause = f"it has no operator {unknown[1]}"
    return Complaint(one_line(cause, 300), *(places[-1] if places else ()))


def lacks_only_custom_operator(message: str, domains: set[str]) -> bool:
    found = re.search(r"(\S*):\S+\(-?\d+\) is not a registered function/op", message)
    return found is not None and found[1] in domains

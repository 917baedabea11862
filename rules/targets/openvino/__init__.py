"""OpenVINO on the CPU."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from fixer.target import Complaint, Target, one_line

from .. import devices

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime


class OpenVino(Target):
    name = "openvino"
    module = "openvino"
    unlike_its_users = "in float32, where its default on some CPUs is bfloat16 or float16"

    def exported_files(self, file: Path) -> list[Path]:
        return [file.with_suffix(".xml"), file.with_suffix(".bin")]

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        """It holds int64 in 32 bits, and computes most operators in float32."""
        return 31 if devices.is_plain_on_integers(node) or node.is_op("CumSum", "ArgMax", "ArgMin") else 24

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        has_lengths = node.is_op("RNN", "GRU", "LSTM") and node.input("sequence_lens") is not None
        is_dynamic = has_lengths and node.inputs[0].fact.static_shape is None
        return "its sizes are dynamic, and OpenVINO then ignores its sequence_lens" if is_dynamic else None

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"Node\(\w+\): (.+?)>|with name '(.+?)'", message)
        message = re.sub(r"(?:Exception from|Check '.*?' failed at) \S+:\d+:", "", message)
        return Complaint(one_line(message, 1000), next(filter(None, named.groups()), "") if named else "")

"""OpenVINO on the CPU."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fixer.target import Complaint, Target, one_line

if TYPE_CHECKING:
    from fixer.plugin import Runtime


class OpenVino(Target):
    name = "openvino"
    module = "openvino"

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"Node\(\w+\): (.+?)>|with name '(.+?)'", message)
        message = re.sub(r"(?:Exception from|Check '.*?' failed at) \S+:\d+:", "", message)
        return Complaint(one_line(message, 1000), next(filter(None, named.groups()), "") if named else "")

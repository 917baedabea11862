"""TensorRT for RTX. It builds a model without a GPU, and runs nothing."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fixer.target import Complaint, Target, one_line

if TYPE_CHECKING:
    from fixer.plugin import Runtime


class TensorRtRtx(Target):
    name = "tensorrt-rtx"
    module = "tensorrt_rtx_bindings"
    runs = False

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"with name: (.+?) and operator", message)
        return Complaint(one_line(message, 1000), named[1] if named else "")

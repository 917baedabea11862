"""TensorRT for RTX. It builds a model without a GPU, and runs nothing."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fixer.target import Complaint, Target, one_line

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime


class TensorRtRtx(Target):
    name = "tensorrt-rtx"
    module = "tensorrt_rtx_bindings"
    runs = False

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"with name: (.+?) and operator", message)
        return Complaint(one_line(message, 1000), named[1] if named else "")

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        inner = [value for value in node.inputs if not (node.is_op("Cast") and value.is_input)]
        returned = [port.value.producer.place for port in node.scope.outputs if port.value.producer]
        inner += [] if node.is_op("Cast") and node.place in returned else node.outputs
        has_bytes = any(value.fact.type_name == "tensor(uint8)" for value in inner) and not node.is_op("Constant")
        return "TensorRT takes uint8 only at the Cast of an input or an output" if has_bytes else None

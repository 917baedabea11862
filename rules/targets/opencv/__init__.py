"""OpenCV's dnn module, version 4 or 5."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from fixer.target import Complaint, Target, one_line

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime


class OpenCv(Target):
    name = "opencv"
    module = "cv2"

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return runtime.version.startswith("4")

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        return 24 if self.computes_in_float32(runtime) else None

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"Node \[\w+@[\w.]+\]:\((?:onnx_node(?:_output_\d+)?!)?(.+?)\)", message)
        message = re.sub(r"OpenCV\([\d.]+\) \S+:\d+: error: |^> ", "", message, flags=re.MULTILINE)
        return Complaint(one_line(message, 1000), named[1] if named else "")

    def conformed(self, got: Any, wanted: Any, runtime: Runtime) -> Any:
        """Version 4 returns floats alone, and adds and drops axes of size 1."""
        if (
            self.computes_in_float32(runtime)
            and hasattr(wanted, "shape")
            and got.squeeze().shape == wanted.squeeze().shape
        ):
            # A fraction where an integer belongs is a wrong value, which a cast would hide.
            is_fraction = wanted.dtype.kind in "biu" and (got % 1).any()
            return got.reshape(wanted.shape).astype(got.dtype if is_fraction else wanted.dtype)
        return got

"""WebGPU, through onnxruntime's provider for it, which is also what runs in a browser."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fixer.target import Complaint, Target

from .. import devices

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime


class WebGpu(Target):
    name = "webgpu"
    module = "onnxruntime_ep_webgpu"

    def read_error(self, message: str) -> Complaint:
        return devices.read_error(message)

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        """It is placed on the GPU, and only fails when it runs."""
        is_cubic = node.is_op("Resize") and node.attr("mode") == "cubic"
        return "webgpu stops on a cubic Resize of float16" if is_cubic and node.inputs[0].dtype == "float16" else None

    def runs_whole_models(self, runtime: Runtime) -> bool:
        """A software adapter takes minutes to compile the shaders of a whole model."""
        return bool(runtime.call("has_gpu"))

    def how_it_was_tried(self, runtime: Runtime) -> str:
        return "" if self.runs_whole_models(runtime) else "placed on the GPU; values checked on the CPU"

"""WebGPU, through onnxruntime's provider for it, which is also what runs in a browser."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fixer.target import Complaint, Target

from .. import devices

if TYPE_CHECKING:
    from fixer.plugin import Runtime


class WebGpu(Target):
    name = "webgpu"
    module = "onnxruntime_ep_webgpu"

    def read_error(self, message: str) -> Complaint:
        return devices.read_error(message)

    def runs_whole_models(self, runtime: Runtime) -> bool:
        """A software adapter takes minutes to compile the shaders of a whole model."""
        return bool(runtime.call("has_gpu"))

    def how_it_was_tried(self, runtime: Runtime) -> str:
        return "" if self.runs_whole_models(runtime) else "placed on the GPU; values checked on the CPU"

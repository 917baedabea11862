"""Qualcomm's NPU, through onnxruntime's provider for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fixer.target import Complaint, Target

from .. import devices

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime


class Qnn(Target):
    name = "qnn"
    module = "onnxruntime_qnn"
    options = {"soc": "SM8650"}  # noqa: RUF012
    computes_in_float16 = True
    needs_fixed_sizes = True
    max_rank = 5

    def read_error(self, message: str) -> Complaint:
        return devices.read_error(message)

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        return 31

    def how_it_was_tried(self, runtime: Runtime) -> str:
        return (
            f"{'emulated as' if runtime.call('is_emulated') else 'on the NPU of'} {runtime.options['soc']}, in float16"
        )

"""Qualcomm's NPU, through onnxruntime's provider for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fixer.target import Complaint, Target

from .. import devices

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime

_SUM = '<ir_version: 8, opset_import: ["": 17]> sum (float[1,4] a, float[1,4] b) => (float[1,4] y) { y = Add(a, b) }'
_LOST_BESIDE_1 = 2.0**-12


class Qnn(Target):
    name = "qnn"
    module = "onnxruntime_qnn"
    options = {"soc": "SM8650"}  # noqa: RUF012
    computes_in_float16 = True
    needs_fixed_sizes = True
    max_rank = 5

    def read_error(self, message: str) -> Complaint:
        return devices.read_error(message)

    def objection_to_options(self, runtime: Runtime) -> str | None:
        """The provider only logs a chip that it does not know, and then computes in float32."""
        import numpy as np
        import onnx

        soc, one = runtime.options["soc"], np.ones((1, 4), np.float32)
        outputs = runtime.run(onnx.parser.parse_model(_SUM), [{"a": one, "b": one * _LOST_BESIDE_1}]).outputs(0)
        if outputs is not None and (outputs[0] < 1 + _LOST_BESIDE_1 / 2).all():
            return None
        return (
            f"QNN does not know {soc!r} as a chip that computes in float16; "
            f"name one by its model or its number, such as qnn.soc={self.options['soc']}"
        )

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        """It cuts int64 to 32 bits, takes a remainder in float16, and sums in float32."""
        if devices.is_plain_on_integers(node) or node.is_op("Div"):
            return 31
        return 11 if node.is_op("Mod") else 24

    def seconds_per_element(self, runtime: Runtime) -> float:
        return 3e-7 if self.is_emulated(runtime) else 0.0

    def is_emulated(self, runtime: Runtime) -> bool:
        return bool(runtime.call("is_emulated"))

    def how_it_was_tried(self, runtime: Runtime) -> str:
        return (
            f"{'emulated as' if runtime.call('is_emulated') else 'on the NPU of'} {runtime.options['soc']}, in float16"
        )

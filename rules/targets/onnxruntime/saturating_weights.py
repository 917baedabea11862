from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Problem

from .saturation import WEIGHTS, weights_at


class SaturatingWeights(ModelRule):
    """Products of uint8 activations and int8 weights may saturate on x86 without VNNI.

    Weights of 8 bits can, and those of 7 cannot. With `--target onnxruntime` or `--metric`, `unsigned-weights`
    mends it where the installed onnxruntime shows it.

        before: y = MatMulInteger(a: uint8, w: int8)
        after:  the same, with a note

    Safety: it changes nothing.
    """

    name = "saturating-weights"
    target = "onnxruntime"
    stage = "facts"

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        if model.operators.isdisjoint({*WEIGHTS, "DequantizeLinear"}):
            return
        if node := next((node for node in model.nodes() if not node.fault and weights_at(node)), None):
            message = "its int8 weights are large enough to saturate onnxruntime's products on x86 without VNNI"
            advice = "on such a CPU, pass --target onnxruntime; or quantize with reduce_range"
            yield Problem(message, advice=advice, note=True, node=node)

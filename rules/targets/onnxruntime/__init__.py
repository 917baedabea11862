"""onnxruntime's CPU provider: the default target, and the baseline for the others."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from fixer.target import Complaint, FailureKind, Target, one_line

if TYPE_CHECKING:
    import onnx

    from fixer.plugin import Node, Runtime


class OnnxRuntime(Target):
    name = "onnxruntime"
    module = "onnxruntime"
    is_baseline = True
    only_reads = True
    suspects = ("TreeEnsemble", "TreeEnsembleRegressor")
    operators = ("SimplifiedLayerNormalization",)

    @property
    def refusal(self) -> str:
        return "no-kernel"

    def read_error(self, message: str) -> Complaint:
        named = re.search(r"Name:'(.+?)' Status|node with name '(.+?)'|Node \((.+?)\) Op", message)
        lacks_kernel = "NOT_IMPLEMENTED" in message or "not supported" in message
        message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", message)
        # Source places and C++ signatures tell a user nothing.
        message = re.sub(
            r"\S+\.(?:cc|h|cpp):\d+ (?:[^\n]*?onnxruntime::[^\n]*?\)(?: const)?(?: \[with [^\]]*\])? )?", "", message
        )
        unknown = re.search(r"(\S+):\S+\(-?\d+\) is not a registered function/op", message)
        is_custom = unknown is not None and not unknown[1].startswith(("ai.onnx.ml", "ai.onnx.preview", "error"))
        node = next(filter(None, named.groups()), "") if named else ""
        kind = FailureKind.TYPE if lacks_kernel else FailureKind.UNKNOWN
        return Complaint(one_line(message, 600), node, is_custom, kind)

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        from .kernels import Kernels, lacks_kernel

        if node.is_op("Conv", "ConvInteger", "QLinearConv") and max(node.attr("dilations") or [1]) > 1:
            mode = node.attr("auto_pad")
            if mode.startswith("SAME"):
                return f"onnxruntime does not take auto_pad {mode} with dilation"
        return None if not runtime.is_installed or Kernels(runtime).runs(node) else lacks_kernel(node)

    def is_suspect(self, node: Node) -> bool:
        """It leaves the transform of a single score out."""
        has_one_sigmoid = node.attr("post_transform") == "LOGISTIC" and node.attr("n_targets", 1) == 1
        return node.op == "TreeEnsemble" or (node.op == "TreeEnsembleRegressor" and has_one_sigmoid)

    def exact_form(self, model: onnx.ModelProto, runtime: Runtime) -> onnx.ModelProto | None:
        from .saturation import WEIGHTS, saturates_here, with_unsigned_weights

        has_products = any(node.op_type in WEIGHTS or node.op_type == "DequantizeLinear" for node in model.graph.node)
        return with_unsigned_weights(model) if has_products and saturates_here(runtime) else None

    def abilities(self, runtime: Runtime) -> object:
        from .kernels import Kernels

        return Kernels(runtime)

    def type_variables(self, runtime: Runtime) -> dict[tuple[str, str], list[list[str]]]:
        return dict(runtime.call("type_variables"))

    def places_of_type(self, node: Node, type_name: str, runtime: Runtime) -> tuple[list[int], list[int]]:
        key = "variables_taking", node.domain, node.op, type_name
        if key not in runtime.answers:
            runtime.answers[key] = runtime.call(*key)
        inputs, outputs = runtime.answers[key]
        taken = {place: each for place, (value, each) in enumerate(zip(node.inputs, inputs)) if value and each}
        return list(taken), [place for place, variable in enumerate(outputs) if variable in taken.values()]

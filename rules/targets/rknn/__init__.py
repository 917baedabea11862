"""Rockchip's NPU, through its toolkit and the simulator in it."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fixer.target import Complaint, FailureKind, Target, one_line

if TYPE_CHECKING:
    from fixer.plugin import Node, Runtime

_LACKED = ("Loop", "Scan", "If", "NonMaxSuppression", "NonZero", "Unique", "DynamicQuantizeLinear")


class Rknn(Target):
    name = "rknn"
    module = "rknn"
    options = {"platform": "rk3588"}  # noqa: RUF012
    newest_opset = 19
    computes_in_float16 = True
    needs_fixed_sizes = True
    needs_tensor_inputs = True
    # Its optimizer loops for ever on some models.
    seconds_to_load = 20

    @property
    def how_to_install(self) -> str:
        return "install docs/rknn-requirements.txt and rknn-toolkit2 in an environment of their own"

    def exported_files(self, file: Path) -> list[Path]:
        return [file.with_suffix(".rknn")]

    def read_error(self, message: str) -> Complaint:
        message = re.sub(r"\x1b\[[\d;]*m", "", message)
        said = [
            line
            for line in message.splitlines()
            if re.match(r"E (?!rknn-toolkit2 version|.*Traceback)|\w*(Error|Exception)\b|terminate|\s+what", line)
        ]
        named = re.search(r"[Nn]ode(?: name)?[:=]? ?[\"'(]([^\"')]+)", "\n".join(said))
        is_lacked = re.search(r"[Uu]nsupport(ed)? (CPU )?op", message)
        sentence = " ".join(said[-1:]) or message.partition("\n")[0].replace("Traceback (most recent call last):", "")
        kind = FailureKind.OPERATOR if is_lacked else FailureKind.UNKNOWN
        return Complaint(one_line(sentence, 600), named[1] if named else "", kind=kind)

    def objection_to_options(self, runtime: Runtime) -> str | None:
        platform = runtime.options["platform"]
        if runtime.call("knows", platform):
            return None
        return f"RKNN does not know the chip {platform!r}; name one such as rknn.platform=rk3588"

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        """A crash costs seconds of importing, so what is known is not tried."""
        if node.domain == "com.microsoft":
            return "RKNN has none of onnxruntime's own operators"
        if any(value.fact.type_name == "tensor(double)" for value in node.inputs):
            return "RKNN does not compute doubles"
        is_bytes = any(value.fact.type_name == "tensor(uint8)" for value in (*node.inputs, *node.outputs))
        if is_bytes and not node.is_op("QuantizeLinear", "DequantizeLinear", "Constant"):
            return "RKNN aborts on uint8"
        if node.is_op("And"):
            return "RKNN's optimizer may loop for ever on And"
        is_arithmetic = node.is_op("Add", "Sub", "Mul", "Div") and (node.outputs[0].fact.rank or 0) > 4
        if is_arithmetic and sum(value.stored_tensor is not None for value in node.inputs) == 1:
            return "RKNN's optimizer fails on a constant beside more than 4 axes"
        return f"RKNN has no {node.op}" if node.is_op(*_LACKED) else None

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def conformed(self, got: Any, wanted: Any, runtime: Runtime) -> Any:
        """Its interface keeps neither a scalar's rank nor the width of a type."""
        if not hasattr(wanted, "shape") or got.size != wanted.size:
            return got
        is_fraction = wanted.dtype.kind in "biu" and got.dtype.kind == "f" and (got % 1).any()
        return got.reshape(wanted.shape).astype(got.dtype if is_fraction else wanted.dtype)

    def is_emulated(self, runtime: Runtime) -> bool:
        return True

    def how_it_was_tried(self, runtime: Runtime) -> str:
        return f"simulated as {runtime.options['platform']}, in float16"

    def remarks(self, printed: str) -> list[str]:
        layers = Counter(re.findall(r"\] \d+ +(?!InputOperator|OutputOperator)(\w+) +\w+ +CPU ", printed))
        listed = ", ".join(f"{count} {op}" for op, count in layers.items())
        return [f"RKNN runs these layers on the chip's CPU: {listed}"] if layers else []

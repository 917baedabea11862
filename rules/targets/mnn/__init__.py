"""MNN on the CPU, through its own converter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fixer.target import Complaint, Target, one_line

from .. import converters

if TYPE_CHECKING:
    import onnx

    from fixer.plugin import Node, Runtime

_BY_WAY_OF_FLOATS = ("Abs", "Clip", "Max", "Min", "Mul", "Range")
_PROGRESS = re.compile(
    r"The device supports|CPU Group|Start to|ONNX Model|inputTensors|outputTensors|Converted (Success|Failed)|$"
)


class Mnn(Target):
    name = "mnn"
    module = "MNN"
    seconds_to_load = 20
    suspects = ("Gelu",)
    prefers_fixed_sizes = True
    unlike_its_users = "in float32 on this machine's CPU"

    def exported_files(self, file: Path) -> list[Path]:
        return [file.with_suffix(".mnn")]

    def read_error(self, message: str) -> Complaint:
        lines = (re.sub(r"^\[[\d:]+\] \S*:\d+: ", "", line).strip() for line in message.splitlines())
        said = ": ".join(dict.fromkeys(line for line in lines if not _PROGRESS.match(line)))
        if lacked := re.search(r"These Op Not Support: (.*)", message):
            operators = ", ".join(re.findall(r"ONNX::(\w+)", lacked[1]))
            return Complaint(f"its converter has no {operators or lacked[1]}")
        named = re.search(r"Compute Shape Error for (.+)", message)
        return Complaint(one_line(said, 600), named[1].strip() if named else "")

    def is_suspect(self, node: Node) -> bool:
        return node.is_op("Gelu") and node.attr("approximate") == "none"

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        return "MNN approximates a Gelu with Tanh, which is off by 5e-4" if self.is_suspect(node) else None

    def interface_notes(self, model: onnx.ModelProto, printed: str, outputs: Sequence[Any]) -> list[str]:
        declared = {(side, info.name): converters.type_of(info) for side, info in converters.ports(model)}
        held = [_fed_as(own) for (side, _), own in declared.items() if side == "input"]
        held += [array.dtype.name for array in outputs]
        return list(converters.on_types("MNN", dict(zip(declared, zip(declared.values(), held)))))

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        return 31 if converters.keeps_integers(node) and not node.is_op(*_BY_WAY_OF_FLOATS) else 24

    def conformed(self, got: Any, wanted: Any, runtime: Runtime) -> Any:
        return converters.conformed(got, wanted)


def _fed_as(declared: str) -> str:
    if declared == "uint8":
        return declared
    return "float32" if "float" in declared else "int32"

"""LiteRT, which was TensorFlow Lite, through the converter onnx2tf."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fixer.target import Complaint, Target, one_line

from .. import converters

if TYPE_CHECKING:
    import onnx

    from fixer.plugin import Node, Runtime


class LiteRt(Target):
    name = "litert"
    module = "onnx2tf"
    prefers_fixed_sizes = True
    seconds_per_node = 0.005
    unlike_its_users = "in float32 on this machine's CPU"

    @property
    def how_to_install(self) -> str:
        return "run python3.12 -m venv litert && litert/bin/pip install onnx2tf==2.6.9"

    def exported_files(self, file: Path) -> list[Path]:
        return [file.with_suffix(".tflite")]

    def read_error(self, message: str) -> Complaint:
        if listed := re.match(r"not built in (\[.*\])", message):
            # Each is LiteRT's name for the operator, with the name of its result.
            operators: list[list[str]] = json.loads(listed[1])
            names = ", ".join(dict.fromkeys(operator for operator, _ in operators))
            return Complaint(f"onnx2tf writes {names}, which is no built-in operator", operators[0][1])
        sentence = message.partition("\n")[0]
        named = re.search(r"\bnode=(\S+)|\bop=(\S+)|, which gives (\".*\")$", sentence)
        node = "" if named is None else json.loads(named[3]) if named[3] else named[1] or named[2]
        return Complaint(one_line(re.sub(r"tflite/\S+:\d+ ", "", sentence), 600), node)

    def interface_notes(self, model: onnx.ModelProto, printed: str, outputs: Sequence[Any]) -> list[str]:
        listed = re.search(r"^interface (\[.*\])$", printed, re.MULTILINE)
        found = list(zip(converters.ports(model), json.loads(listed[1]) if listed else ()))
        types = {(side, info.name): (converters.type_of(info), its["type"]) for (side, info), its in found}
        notes = list(converters.on_types("LiteRT", types))
        for (side, info), its in found:
            port, shape = f"in LiteRT the {side} {info.name!r}", its["shape"]
            if its["name"] != info.name:
                notes.append(f"{port} is called {its['name']!r}")
            if its["has_channels_last"]:
                notes.append(f"{port} has its channels last, as {shape}: the converter moves axis 1 to the end")
            elif len(shape) != len(info.type.tensor_type.shape.dim):
                notes.append(f"{port} has the shape {shape}")
        return notes

    def computes_in_float32(self, runtime: Runtime) -> bool:
        return True

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        return 31 if converters.keeps_integers(node) else 24

    def conformed(self, got: Any, wanted: Any, runtime: Runtime) -> Any:
        return converters.conformed(got, wanted)

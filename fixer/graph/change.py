"""What one repair changed. The check, the diff and the picture all come from this record."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from .snapshots import Snapshot


@dataclass(frozen=True, slots=True)
class Change:
    before: tuple[Snapshot, ...]
    after: tuple[Snapshot, ...]
    declarations: tuple[tuple[str, onnx.TypeProto, onnx.TypeProto], ...]
    constants: tuple[tuple[str, onnx.TensorProto, onnx.TensorProto], ...]

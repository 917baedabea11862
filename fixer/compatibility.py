"""Released names that something else has replaced. Each forwards to its successor."""

from __future__ import annotations

from typing import Any


class ReleasedContext:
    @property
    def onnxruntime(self) -> Any:
        """`abilities("onnxruntime")`."""
        return self.abilities("onnxruntime")  # type: ignore[attr-defined]

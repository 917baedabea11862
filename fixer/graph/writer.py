"""The small nodes that both `Edit` and `Builder` offer by name."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .dtypes import Array
from .view import Value

Operand = Value | float | Sequence[Any] | Array | np.generic | None
END = (1 << 63) - 1


class NodeWriter(abc.ABC):
    """Each method always adds its node. A subclass says where that goes, and in which opset it is written."""

    @abc.abstractmethod
    def _write(self, op: str, *inputs: Operand, **operands: Any) -> Value:
        """A keyword becomes an attribute or a constant input, as the opset has it."""

    def cast(self, value: Value, dtype: int) -> Value:
        return self._write("Cast", value, to=dtype)

    def unsqueeze(self, value: Value, axes: Iterable[int]) -> Value:
        return self._write("Unsqueeze", value, axes=list(axes))

    def squeeze(self, value: Value, axes: Iterable[int]) -> Value:
        return self._write("Squeeze", value, axes=list(axes))

    def slice(self, value: Value, axis: int, start: int, end: int = END) -> Value:
        return self._slice(value, axis, [start], [end])

    def _slice(self, value: Value, axis: int, starts: Operand, ends: Operand, step: int = 1) -> Value:
        return self._write("Slice", value, starts=starts, ends=ends, axes=[axis], steps=None if step == 1 else [step])

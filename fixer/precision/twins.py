"""Matches the inner values of a converted model with those of the model that it was made from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import FED, RANDOM
from ..graph.view import Node, Value

PASSING = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")
"""What converters put between the nodes."""


@dataclass(frozen=True)
class Twin:
    """`scale` and `zero` are set for a value that is stored as quantized integers."""

    value: Value
    name: str
    scale: float | None = None
    zero: int = 0

    def as_real(self, array: Any) -> Array:
        real = np.asarray(array, np.float32)
        return real if self.scale is None else (real - self.zero) * self.scale

    def as_stored(self, real: Array) -> Array:
        kind = dtypes.to_numpy(self.value.fact.dtype)
        if self.scale is not None:
            return np.asarray(
                np.clip(np.round(real / self.scale) + self.zero, np.iinfo(kind).min, np.iinfo(kind).max), kind
            )
        top = np.finfo(np.float16).max if kind == np.float16 else np.inf
        return np.asarray(np.where(np.isfinite(real), np.clip(real, -top, top), real), kind)


def matched(own: Mapping[str, Value], others: Mapping[str, Value]) -> dict[str, Twin]:
    """By the names of the converted model, in its order."""
    usable = {name: value for name, value in others.items() if _is_data(value) and value.fact.dtype in dtypes.FLOATS}
    by_node = {
        (v.producer.name, v.producer.op): n for n, v in usable.items() if v.producer and v.producer.outputs[0] is v
    }
    twins = {}
    for name, value in own.items():
        node = value.producer
        if node is None or not _is_data(value):
            continue
        names = [each for linked in _linked(value) for each in (linked.name, linked.name.removesuffix("_quantized"))]
        names += [by_node.get((node.name, node.op), "")] if node.name and node.outputs[0] is value else []
        if twin := _twin(value, node, [usable[each] for each in names if each in usable]):
            twins[name] = twin
    return twins


def _twin(value: Value, node: Node, namesakes: list[Value]) -> Twin | None:
    found = next((other for other in namesakes if other.fact.rank == value.fact.rank), None)
    if found is None or _awaits_its_clipping(value, found):
        return None
    if value.fact.dtype in dtypes.FLOATS:
        return Twin(value, found.name)
    steps = _quantization(node) if node.op.startswith(("QLinear", "QGemm")) else None
    return steps and Twin(value, found.name, *steps)


def _awaits_its_clipping(value: Value, twin: Value) -> bool:
    """The quantizer drops a Relu or a Clip, gives its name to what precedes it, and lets the range of integers clip."""
    is_dropped = twin.producer is not None and twin.producer.is_op("Relu", "Clip")
    return is_dropped and all(node.op == "QuantizeLinear" for node in value.readers) and not value.exports


def _is_data(value: Value) -> bool:
    fact = value.fact
    return fact.kind == "tensor" and fact.value is None and fact.marks & (FED | RANDOM) == FED


def _passes(node: Node) -> bool:
    return node.op in PASSING and (node.op != "Cast" or {node.inputs[0].fact.dtype, node.attr("to")} <= dtypes.FLOATS)


def _linked(start: Value) -> Iterator[Value]:
    """The value, what it is a converted copy of, and its own converted copies."""
    value = start
    yield value
    while value.producer is not None and _passes(value.producer):
        yield (value := value.producer.inputs[0])
    pending = [start]
    for value in pending:
        copies = [node.outputs[0] for node in value.readers if _passes(node) and node.inputs[0] is value]
        pending += copies
        yield from copies


def _quantization(node: Node) -> tuple[float, int] | None:
    """The scale and the zero point of an integer operator's result."""
    place = {"QLinearConv": 6, "QGemm": 7, "QLinearConcat": 0}.get(node.op, len(node.inputs) - 2)
    scale, zero = (value.constant if (value := node.input(index)) else None for index in (place, place + 1))
    return None if scale is None or zero is None or scale.size != 1 else (float(scale.item()), int(zero.item()))

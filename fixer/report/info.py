"""What `fix --info` says of a model, as text and as JSON."""

from __future__ import annotations

import dataclasses
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..files.weights import Weights
from ..text import counted, one_line, printable
from ..version import VERSION
from .machine import JSON_VERSION
from .text import Line

_LABEL_WIDTH, _LIST_WIDTH, _LONGEST_ALIGNED_NAME = 11, 100, 40
_SHOWN_NOTES = 5


@dataclass(frozen=True)
class PortInfo:
    """An input or an output."""

    name: str
    type: str | None
    shape: tuple[int | str | None, ...] | None
    """As inference finds it, with the names that `--pin` takes. None is a size that only a run tells."""
    text: str
    """The type and the shape in one."""
    declared: str
    has_default: bool = False
    """An initializer stands in where it is not fed."""
    range: tuple[int, int] | None = None
    """For indices into a table, the lowest and the highest."""


@dataclass(frozen=True)
class ModelInfo:
    path: str
    bytes: int
    """With the external data."""
    external_data: tuple[str, ...]
    ir_version: int
    producer: str
    opsets: Mapping[str, int]
    metadata: Mapping[str, str]
    inputs: tuple[PortInfo, ...]
    outputs: tuple[PortInfo, ...]
    conditions: tuple[str, ...]
    nodes: int
    nodes_in_subgraphs: int
    nodes_in_functions: int
    subgraphs: int
    functions: int
    operators: Mapping[str, int]
    weights: Mapping[str, Weights]
    notes: tuple[str, ...]


def as_json(info: ModelInfo) -> str:
    return json.dumps({"version": JSON_VERSION, "fixer": VERSION, **dataclasses.asdict(info)}, indent=1)


def lines(info: ModelInfo, *, verbose: bool) -> Iterator[Line]:
    beside = f", with its data in {counted(len(info.external_data), 'external file')}" if info.external_data else ""
    opsets = ", ".join(f"{domain} {version}" for domain, version in info.opsets.items())
    operators = [f"{count:,} {operator}" for operator, count in info.operators.items()]
    notes = list(info.notes if verbose else info.notes[:_SHOWN_NOTES])
    if len(notes) < len(info.notes):
        notes.append(f"and {len(info.notes) - len(notes)} more (--verbose lists them)")
    width = min(max((len(port.name) for port in (*info.inputs, *info.outputs)), default=0), _LONGEST_ALIGNED_NAME)
    sections = {
        "model": [f"{info.path}: {_size(info.bytes)}{beside}"],
        "producer": [info.producer or "not stated"],
        "opsets": [f"{opsets or 'none'}; IR version {info.ir_version}"],
        "metadata": [f"{key}: {one_line(value, 80)}" for key, value in info.metadata.items()],
        "inputs": [_port(port, width) for port in info.inputs] or ["none"],
        "outputs": [_port(port, width) for port in info.outputs] or ["none"],
        "needs": list(info.conditions),
        "nodes": [_nodes(info)],
        "operators": _wrapped(operators),
        "weights": list(_weights(info.weights)) or ["none"],
        "notes": notes,
    }
    for label, texts in sections.items():
        for index, text in enumerate(texts):
            yield [((label if index == 0 else "").ljust(_LABEL_WIDTH), "cyan"), (text, "")]


def _port(port: PortInfo, width: int) -> str:
    remarks = [port.text]
    if port.range is not None:
        remarks.append(f"indices from {port.range[0]} to {port.range[1]}")
    if port.has_default:
        remarks.append("optional, as it has an initializer")
    if port.declared != port.text:
        remarks.append(f"declared as {port.declared}")
    return f"{port.name.ljust(width)}  {'; '.join(remarks)}"


def _nodes(info: ModelInfo) -> str:
    inner = []
    if info.subgraphs:
        inner.append(f"{info.nodes_in_subgraphs:,} in {counted(info.subgraphs, 'subgraph')}")
    if info.functions:
        inner.append(f"{info.nodes_in_functions:,} in {counted(info.functions, 'function')}")
    return f"{info.nodes:,}, with {' and '.join(inner)}" if inner else f"{info.nodes:,}"


def _wrapped(items: Sequence[str]) -> list[str]:
    """Lines break between items only."""
    glued = ", ".join(printable(item).replace(" ", "\0") for item in items)
    wrapped = textwrap.wrap(glued, _LIST_WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in wrapped]


def _weights(weights: Mapping[str, Weights]) -> Iterator[str]:
    width = max(map(len, weights), default=0)
    for name, each in weights.items():
        elements = f"{each.elements:,} element{'' if each.elements == 1 else 's'}"
        yield f"{name.ljust(width)}  {_size(each.bytes)}: {elements} in {counted(each.tensors, 'tensor')}"


def _size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return counted(count, "byte")

"""Writes a Loop of known count as a Scan over the numbers of its turns."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from fixer.plugin import Builder, Node, Value

from .counting import source_of, step_of


def scanned(op: Builder, loop: Node, count: Value, replaced: Mapping[Value, Value]) -> list[Value]:
    """`count` is at least 1. A runtime may fail on an input of the body that nothing reads, so none is left."""
    body, starts = loop.attrs["body"], loop.inputs[2:]
    graph = op.graph_of(body)
    turn, going_on, *befores = (info.name for info in graph.input)
    afters = [info.name for info in graph.output[1:]]
    graph.node.insert(0, make_node("Constant", [], [going_on], value=from_array(np.array(True))))
    counters = {index: first for index in range(len(starts)) if (first := _first_count(loop, index)) is not None}
    for index, first in counters.items():
        for place, node in enumerate(_counting(turn, first, befores[index], op.dtype(starts[index]))):
            graph.node.insert(place, node)
    del graph.output[0]
    read = drop_unread(graph)
    carried = [i for i, name in enumerate(befores) if i not in counters and (read is None or name in read)]
    # What is not carried is listed for each turn, and the last row is its last value.
    sources = [source_of(port.value) for port in body.outputs[1:]]
    listed = {sources[index]: index for index in range(len(afters)) if index not in carried}
    order = [*carried, *listed.values()]
    inputs = [op.declaration(befores[index], starts[index]) for index in carried]
    inputs.append(op.declaration(turn, body.inputs[0].value))
    outputs = [op.declaration(afters[index], body.outputs[1 + index].value) for index in order]
    scan = onnx.helper.make_graph(graph.node, graph.name, inputs, outputs, graph.initializer)
    given = [*(starts[index] for index in carried), op.Range(0, count, 1)]
    found = dict(zip(order, op.with_body("Scan", given, loop, scan, replaced, outputs=len(order), num_scan_inputs=1)))
    results = [found[index if index in carried else listed[source]] for index, source in enumerate(sources)]
    for index in (index for index in range(len(starts)) if index not in carried):
        results[index] = op.squeeze(op.slice(results[index], 0, -1), [0])
    return results


def _counting(turn: str, first: int, name: str, dtype: int) -> list[onnx.NodeProto]:
    if not first:
        return [make_node("Cast", [turn], [name], to=dtype)]
    return [
        make_node("Constant", [], [f"{name}/first"], value=from_array(np.array(first, np.int64))),
        make_node("Add", [turn, f"{name}/first"], [f"{name}/wide"]),
        make_node("Cast", [f"{name}/wide"], [name], to=dtype),
    ]


def _first_count(loop: Node, index: int) -> int | None:
    """Of a state that counts the turns."""
    body, start = loop.attrs["body"], loop.inputs[2 + index].constant
    step = step_of(body.inputs[2 + index].value, body.outputs[1 + index].value)
    if start is None or start.dtype not in (np.int32, np.int64) or start.ndim:
        return None
    return int(start) if step is not None and step.constant == 1 else None


def drop_unread(graph: onnx.GraphProto) -> set[str] | None:
    """Returns the names that are still read. None for a graph with bodies, which may read any."""
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return None
    read = {info.name for info in graph.output}
    for place, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[place]
        else:
            read.update(node.input)
    return read

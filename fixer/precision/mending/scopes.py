"""Prepares a model so that the nodes of its subgraphs and functions can be edited like those of its main graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx
import onnx.inliner
from onnx import GraphProto, NodeProto

from ...files.protos import bodies, copied


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def given_to(graph: GraphProto) -> list[str]:
    return [*(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)]


def is_quantized(op: str) -> bool:
    """onnx and onnxruntime name each such operator for it."""
    return op.startswith(("QLinear", "QGemm", "QAttention")) or any(w in op for w in ("uantize", "Integer", "NBits"))


def has_quantized_functions(model: onnx.ModelProto) -> bool:
    functions = onnx.ModelProto(functions=model.functions)
    return any(is_quantized(node.op_type) for body in bodies(functions) for node in body.node)


def in_one_namespace(model: onnx.ModelProto, *, inline: bool) -> onnx.ModelProto:
    """A copy in which no two subgraphs use the same name. Inlined, each call can get a cure of its own."""
    model = onnx.inliner.inline_local_functions(model) if inline and model.functions else copied(model)
    used = {name for body in bodies(model) if isinstance(body, GraphProto) for name in _defined(body)}
    _rename(model.graph, {}, set(), used)
    return model


def _defined(graph: GraphProto) -> list[str]:
    return list(dict.fromkeys([*given_to(graph), *(name for node in graph.node for name in node.output if name)]))


def _rename(graph: GraphProto, outer: Mapping[str, str], seen: set[str], used: set[str]) -> None:
    renamed = dict(outer)
    for name in _defined(graph):
        if name in seen:
            renamed[name] = name
            while renamed[name] in used:
                renamed[name] += "_"
            used.add(renamed[name])
        seen.add(name)
    named: list[onnx.ValueInfoProto | onnx.TensorProto] = [*graph.input, *graph.output, *graph.value_info]
    named += graph.initializer
    for item in named:
        if item.name in renamed:
            item.name = renamed[item.name]
    for node in graph.node:
        if renamed:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        for body in subgraphs(node):
            _rename(body, renamed, seen, used)

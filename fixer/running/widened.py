"""A region that computes in double, wherever its operators allow that."""

from __future__ import annotations

import dataclasses

import onnx
from onnx.helper import make_node

from ..files.protos import copied
from ..graph import dtypes, schemas
from ..graph.region import Region, integer_attribute

_NARROW = dtypes.FLOATS - {dtypes.DOUBLE}


def wide_name(region: Region, name: str) -> str:
    return f"{name}/in double" if region.fact(name).dtype in _NARROW and region.fact(name).kind == "tensor" else name


def in_double(region: Region) -> Region | None:
    """Each float value gets a twin in double, and those are the outputs. None where no node can compute on them."""
    sources = [*region.inputs, *region.constants]
    nodes = [cast for name in sources for cast in _cast_up(region, name)]
    has_wider_node = False
    for node in region.nodes:
        twin = _twin(region, node)
        has_wider_node |= twin is not None
        nodes.append(twin or node)
        for name, written in zip(node.output, nodes[-1].output):
            if written == name:
                nodes += _cast_up(region, name)
            else:
                nodes.append(make_node("Cast", [written], [name], to=region.fact(name).dtype))
    wide = dataclasses.replace(region, nodes=nodes)
    return wide.part(wide_name(region, name) for name in region.outputs) if has_wider_node else None


def _cast_up(region: Region, name: str) -> list[onnx.NodeProto]:
    wide = wide_name(region, name)
    return [] if wide == name else [make_node("Cast", [name], [wide], to=dtypes.DOUBLE)]


def _twin(region: Region, node: onnx.NodeProto) -> onnx.NodeProto | None:
    schema = schemas.find(node.op_type, node.domain, region.opsets.get(node.domain, 0))
    if schema is None or node.domain or any(attribute.HasField("g") for attribute in node.attribute):
        return None
    twin, variables = copied(node), set()
    for index, name in enumerate(node.input):
        formal = schema.input(index)
        if wide_name(region, name) != name and dtypes.DOUBLE in formal.dtypes:
            twin.input[index] = wide_name(region, name)
            variables.add(formal.variable)
    for index, name in enumerate(node.output):
        if schema.outputs[min(index, len(schema.outputs) - 1)].variable in variables - {None}:
            twin.output[index] = wide_name(region, name)
    if node.op_type == "Cast" and integer_attribute(node, "to", 0) in _NARROW:
        return make_node("Cast", twin.input, [wide_name(region, node.output[0])], to=dtypes.DOUBLE)
    return twin if variables else None

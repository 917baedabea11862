"""Gives the random operators of two versions of a model the same seeds."""

from __future__ import annotations

import zlib

import onnx

from ..files.protos import bodies
from ..graph import schemas


def seeded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Edits `model`. A seed comes from the node's first output, whose name a repair at most extends."""
    for body in bodies(model):
        for node in body.node:
            versions = schemas.history(node.op_type, "") if node.domain in ("", "ai.onnx") else []
            spec = versions[-1].attributes.get("seed") if versions and node.output else None
            has_mode = node.op_type != "Dropout" or len(node.input) > 2
            if spec and has_mode and all(attribute.name != "seed" for attribute in node.attribute):
                seed = zlib.crc32(node.output[0].partition("/inner")[0].encode()) % 65536
                as_float = spec.kind == onnx.AttributeProto.FLOAT
                node.attribute.append(onnx.helper.make_attribute("seed", float(seed) if as_float else seed))
    return model

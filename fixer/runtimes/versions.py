"""The newest opset and IR version that a runtime takes, learnt by trying."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..deferred import module

if TYPE_CHECKING:
    import numpy as np
    import onnx

    from ..graph import schemas
else:
    # A runtime's child starts before these are imported.
    np, onnx, schemas = map(module, ("numpy", "onnx", "fixer.graph.schemas"))

# A runtime may accept a stamp and lack these, which nearly every model holds.
_PROBE = """probe (float[2, 2] x) => (float[4] y) <int64[1] flat = {4}>
{ cast = Cast<to = 1>(x) y = Reshape(cast, flat) }"""
_SAFE_OPSET, _SAFE_IR_VERSION = 13, 7


class Stamps(NamedTuple):
    ir_version: int = _SAFE_IR_VERSION
    domain: str = ""
    opset: int = _SAFE_OPSET


Loads = Callable[[Stamps], bool]


def probe(stamps: Stamps) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A small model with these stamps, and its input."""
    imports = [onnx.helper.make_opsetid(*entry) for entry in {"": _SAFE_OPSET, stamps.domain: stamps.opset}.items()]
    graph = onnx.parser.parse_graph(_PROBE)
    model = onnx.helper.make_model(graph, ir_version=stamps.ir_version, opset_imports=imports)
    return model, {"x": np.ones((2, 2), np.float32)}


def newest_opset(loads: Loads | None, domain: str, at_most: int) -> int:
    top = min(schemas.newest_opset(domain), at_most)
    if loads is None or (not domain and top <= _SAFE_OPSET):
        return top
    return next((opset for opset in range(top, 0, -1) if loads(Stamps(domain=domain, opset=opset))), top)


def newest_ir_version(loads: Loads | None, at_most: int) -> int:
    top = min(int(onnx.IR_VERSION), at_most)
    if loads is None or top <= _SAFE_IR_VERSION:
        return top
    return next((version for version in range(top, _SAFE_IR_VERSION - 1, -1) if loads(Stamps(version))), top)

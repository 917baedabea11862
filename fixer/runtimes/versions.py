"""The newest opset and IR version that a runtime takes, learnt by trying."""

from __future__ import annotations

import numpy as np
import onnx

from ..graph import schemas
from .runtime import Runtime

# A runtime may accept a stamp and lack these, which nearly every model holds.
_PROBE = """probe (float[2, 2] x) => (float[4] y) <int64[1] flat = {4}>
{ cast = Cast<to = 1>(x) y = Reshape(cast, flat) }"""
_SAFE_OPSET, _SAFE_IR_VERSION = 13, 7


def _takes(runtime: Runtime, ir_version: int, domain: str, opset: int) -> bool:
    key = "takes", ir_version, domain, opset
    if key not in runtime.answers:
        imports = [onnx.helper.make_opsetid(*entry) for entry in ({"": _SAFE_OPSET} | {domain: opset}).items()]
        model = onnx.helper.make_model(onnx.parser.parse_graph(_PROBE), ir_version=ir_version, opset_imports=imports)
        runs = runtime.run(model, [{"x": np.ones((2, 2), np.float32)}], load_only=True)
        runtime.answers[key] = runs.load_error is None
    return bool(runtime.answers[key])


def newest_opset(runtime: Runtime, domain: str, at_most: int) -> int:
    top = min(schemas.newest_opset(domain), at_most, (not domain and runtime.target.newest_opset) or at_most)
    tried = range(top, 0, -1) if runtime.is_installed and (domain or top > _SAFE_OPSET) else ()
    return next((opset for opset in tried if _takes(runtime, _SAFE_IR_VERSION, domain, opset)), top)


def newest_ir_version(runtime: Runtime, at_most: int) -> int:
    top = min(onnx.IR_VERSION, at_most, runtime.target.newest_ir_version or onnx.IR_VERSION)
    tried = range(top, _SAFE_IR_VERSION - 1, -1) if runtime.is_installed and top > _SAFE_IR_VERSION else ()
    return next((version for version in tried if _takes(runtime, version, "", _SAFE_OPSET)), top)

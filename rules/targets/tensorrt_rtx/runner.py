"""Parses and builds with TensorRT for RTX, which needs no GPU for that."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

# The bindings find their libraries only once this package has loaded them.
importlib.import_module("tensorrt_rtx_libs")
trt = importlib.import_module("tensorrt_rtx_bindings")


class _Errors(trt.ILogger):  # type: ignore[name-defined,misc]
    def __init__(self) -> None:
        super().__init__()
        self.said: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if severity in (self.ERROR, self.INTERNAL_ERROR):
            self.said.append(message)


_errors = _Errors()
_builder = trt.Builder(_errors)


def version() -> str:
    return str(trt.__version__)


def load(path: str, request: dict[str, Any]) -> None:
    _errors.said.clear()
    network = _builder.create_network(0)
    parser = trt.OnnxParser(network, _errors)
    if not parser.parse_from_file(path):
        raise RuntimeError(str(parser.get_error(0)))
    config, profile = _builder.create_builder_config(), _builder.create_optimization_profile()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    for name in (network.get_input(index).name for index in range(network.num_inputs)):
        if not request["shapes"]:
            # Without sizes to build for, parsing is all that can be tried.
            return
        shapes = np.array([each[name] for each in request["shapes"]], int)
        profile.set_shape(name, shapes.min(0).tolist(), shapes[0].tolist(), shapes.max(0).tolist())
    config.add_optimization_profile(profile)
    if _builder.build_serialized_network(network, config) is None:
        raise RuntimeError(f"it parses, and does not build: {' '.join(_errors.said[-2:])}")

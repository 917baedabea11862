"""Calls onnxruntime's CPU provider."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import _pybind_state


def version() -> str:
    return str(onnxruntime.__version__)


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if "ScatterND" in request["operators"]:
        # Its threads race where a reduction meets an index twice.
        options.intra_op_num_threads = 1
    if not request.get("optimize"):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Packing changes what MatMulNBits computes. The run with the optimizer on packs, as users' runs do.
        options.add_session_config_entry("session.disable_prepacking", "1")
    # The arena keeps every buffer, which pays only over many runs.
    options.enable_cpu_mem_arena = False
    if folder := request.get("trace"):
        # The graph that the optimizer leaves, and the nodes that the first run goes through.
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        options.optimized_model_filepath = f"{folder}/optimized.onnx"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    session.disable_fallback()

    def run(feeds: dict[str, Any]) -> list[Any]:
        outputs = list(session.run(None, feeds))
        if folder:
            session.end_profiling()
        return outputs

    return run


def kernels() -> list[tuple[str, str, tuple[int, int], dict[str, list[str]]]]:
    """Empty before release 1.17, which cannot list them."""
    found: list[Any] = getattr(_pybind_state, "get_all_opkernel_def", list)()
    return [
        (k.domain, k.op_name, k.version_range, k.type_constraints)
        for k in found
        if k.provider == "CPUExecutionProvider"
    ]


def type_variables() -> dict[tuple[str, str], list[list[str]]]:
    """For each contributed operator, the type variables of its inputs and of its outputs."""
    found: list[Any] = getattr(_pybind_state, "get_all_operator_schema", list)()
    return {
        (schema.domain, schema.name): [[formal.typeStr for formal in side] for side in (schema.inputs, schema.outputs)]
        for schema in found
        if schema.domain.startswith("com.")
    }


def variables_taking(domain: str, name: str, type_name: str) -> list[list[str]]:
    """The type variable of each input and of each output of an operator, or "" where it does not take this type."""
    found: list[Any] = getattr(_pybind_state, "get_all_operator_schema", list)()
    schema = next((each for each in found if (each.domain, each.name) == (domain, name)), None)
    sides = (schema.inputs, schema.outputs) if schema else ((), ())
    return [[formal.typeStr if f"tensor({type_name})" in formal.types else "" for formal in side] for side in sides]

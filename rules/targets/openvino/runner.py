"""Calls OpenVINO's CPU plug-in."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# `import openvino` imports this tool if it can, and the tool sends a telemetry event.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

# Some CPUs would compute in bfloat16.
_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "ENABLE_CPU_PINNING": False}
_core = openvino.Core()


def version() -> str:
    return str(openvino.__version__).partition("-")[0]


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    file = request.get("export")
    if file and not Path(file).exists():
        # By default it would round the weights to float16.
        openvino.save_model(_core.read_model(path), file, compress_to_fp16=False)
    compiled = _core.compile_model(_core.read_model(file or path), "CPU", _EXACT | {"INFERENCE_NUM_THREADS": 1})
    inputs = request["inputs"]
    # It drops unused inputs, and may rename one that goes straight to an output.
    names = [next((n for n in port.get_names() if n in inputs), inputs[i]) for i, port in enumerate(compiled.inputs)]
    inference = compiled.create_infer_request()

    def run(feeds: dict[str, Any]) -> list[Any]:
        values = inference.infer({index: feeds[name] for index, name in enumerate(names)})
        return [np.array(values[index]) for index in range(len(request["outputs"]))]

    return run

"""Builds for Rockchip's NPU in float16, and runs the toolkit's simulator."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from importlib import metadata
from typing import Any

from rknn.api import RKNN


def version() -> str:
    return metadata.version("rknn-toolkit2")


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    # Only then does it print which layers run on the CPU.
    rknn = RKNN(verbose=True)
    # It writes files where it stands.
    with tempfile.TemporaryDirectory(prefix="fix-") as folder:
        os.chdir(folder)
        try:
            rknn.config(target_platform=request["options"]["platform"])
            if rknn.load_onnx(path) or rknn.build(do_quantization=False) or rknn.init_runtime():
                raise RuntimeError("it does not build")
        finally:
            os.chdir(tempfile.gettempdir())
    names = request["inputs"]
    return lambda feeds: list(rknn.inference([feeds[name] for name in names], data_format=["nchw"] * len(names)))

"""Builds for Rockchip's NPU in float16, and runs the toolkit's simulator."""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from rknn.api import RKNN


def version() -> str:
    return metadata.version("rknn-toolkit2")


def knows(platform: str) -> bool:
    try:
        RKNN(verbose=False).config(target_platform=platform)
    except ValueError:
        return False
    return True


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    # Only then does it print which layers run on the CPU.
    rknn = RKNN(verbose=True)
    rknn.config(target_platform=request["options"]["platform"])
    if rknn.load_onnx(path) or rknn.build(do_quantization=False) or rknn.init_runtime():
        raise RuntimeError("it does not build")
    # The simulator cannot load such a file, so it runs the build that the file is written from.
    file = request.get("export")
    if file and not Path(file).exists() and rknn.export_rknn(file):
        raise RuntimeError("it does not write its file")
    names = request["inputs"]
    return lambda feeds: list(rknn.inference([feeds[name] for name in names], data_format=["nchw"] * len(names)))

"""Builds for Rockchip's NPU in float16, and runs the toolkit's simulator."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from rknn.api import RKNN


def version() -> str:
    return metadata.version("rknn-toolkit2")


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    # Only then does it print which layers run on the CPU.
    rknn = RKNN(verbose=True)
    # It takes a model only by this suffix, and looks for external data beside it.
    named = Path(path if path.endswith(".onnx") else f"{path}.onnx")
    with tempfile.TemporaryDirectory(prefix="fix-") as folder, contextlib.ExitStack() as cleanup:
        if str(named) != path:
            named.unlink(missing_ok=True)
            named.symlink_to(path)
            cleanup.callback(named.unlink)
        # It writes files where it stands.
        os.chdir(folder)
        cleanup.callback(os.chdir, tempfile.gettempdir())
        rknn.config(target_platform=request["options"]["platform"])
        if rknn.load_onnx(str(named)) or rknn.build(do_quantization=False) or rknn.init_runtime():
            raise RuntimeError("it does not build")
    names = request["inputs"]
    return lambda feeds: list(rknn.inference([feeds[name] for name in names], data_format=["nchw"] * len(names)))

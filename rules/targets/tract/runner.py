"""Calls tract as its users do: no input facts are set, so symbolic dimensions stay symbolic."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

# Collecting a backtrace makes each error slow.
os.environ.update(RUST_BACKTRACE="0", RUST_LIB_BACKTRACE="0")

import tract


def version() -> str:
    return str(tract.version())


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    loader = tract.onnx()
    before_0_23 = hasattr(loader, "model_for_path")
    model = loader.model_for_path(path) if before_0_23 else loader.load(path)
    names = [model.input_name(index) for index in range(model.input_count())]
    runnable = (model.into_optimized() if before_0_23 else model.into_model()).into_runnable()
    return lambda feeds: [value.to_numpy().copy() for value in runnable.run([feeds[name] for name in names])]

"""Calls OpenCV's dnn module, version 4 or 5."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np


def version() -> str:
    return str(cv2.__version__)


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    cv2.setNumThreads(1)
    # It would print each error a second time.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    net = cv2.dnn.readNetFromONNX(path)
    if net.empty() and not version().startswith("4"):
        # Version 5 tells of the operators that it lacks only when it is given an input.
        net.setInput(np.zeros(1, np.float32))

    def run(feeds: dict[str, Any]) -> list[Any]:
        for name in request["inputs"]:
            value = feeds[name].astype(np.float32) if version().startswith("4") else feeds[name]
            if value.ndim == 3:
                # The binding would take the last axis for an image's channels.
                value = cv2.Mat(np.ascontiguousarray(value), wrap_channels=False)
            net.setInput(value, name)
        return [np.array(value) for value in net.forward(request["outputs"])]

    return run

"""The runner for `onnx.reference`, which computes what the spec says in numpy."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops._op import OpRunBinary

_strict_run = OpRunBinary.run


def _promoting_run(self: Any, left: Any, right: Any) -> Any:
    common = np.result_type(left, right)
    return _strict_run(self, left.astype(common), right.astype(common))


def version() -> str:
    return onnx.__version__


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    warnings.simplefilter("ignore")
    evaluator = ReferenceEvaluator(onnx.load(path, format="protobuf"))
    # A subgraph with mixed types is computed in the wider one, as its exact meaning.
    OpRunBinary.run = _promoting_run if request.get("promote") else _strict_run  # type: ignore[method-assign]
    return lambda feeds: list(evaluator.run(None, feeds))

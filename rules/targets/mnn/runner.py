"""Converts with MNN's own converter, and runs the file on its CPU backend."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

# The converter itself. Its wrapper, `MNN.tools.mnnconvert`, installs a package and posts logs.
import _tools
import MNN
import numpy as np

_CONVERSIONS_OF_A_LOOP = 8


def version() -> str:
    return str(MNN.version())


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    if "export" in request:
        if not (file := Path(request["export"])).exists():
            _convert(path, file)
        return _loaded(file, request)
    # What the converter makes of a Loop's body depends on where things lie in memory, and is right only at times.
    has_a_loop = not request.get("is_part") and "Loop" in request.get("operators", ())
    runs = []
    for _ in range(_CONVERSIONS_OF_A_LOOP if has_a_loop else 1):
        _convert(path, Path("model.mnn"))
        runs.append(_loaded(Path("model.mnn"), request))

    def run_each(feeds: dict[str, Any]) -> list[Any]:
        first, *others = (run(feeds) for run in runs)
        if not all(_agree(one, other) for outputs in others for one, other in zip(first, outputs)):
            raise RuntimeError("its converter writes another model each time, and their results differ")
        return first

    return run_each


def _agree(one: Any, other: Any) -> bool:
    return bool(one.shape == other.shape and np.allclose(one, other, 1e-3, 1e-5, equal_nan=True))


def _loaded(file: Path, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    inputs, outputs = request["inputs"], request["outputs"]
    module = MNN.nn.load_module_from_file(str(file), inputs, outputs)

    def run(feeds: dict[str, Any]) -> list[Any]:
        values = module.forward([_variable(feeds[name]) for name in inputs])
        if len(values) != len(outputs):
            raise RuntimeError("the run gave no outputs")
        return [_array(value) for value in values]

    return run


def _convert(path: str, file: Path) -> None:
    file.unlink(missing_ok=True)
    _tools.mnnconvert(["convert", "-f", "ONNX", "--modelFile", path, "--MNNModel", str(file), "--bizCode", "MNN"])
    if not file.exists():
        raise RuntimeError("its converter wrote no model")


def _variable(array: Any) -> Any:
    """It has float32, int32 and uint8, and holds every other type in one of them."""
    if array.dtype == np.uint8:
        held, its_type = "uint8", MNN.expr.uint8
    elif array.dtype.kind in "biu":
        held, its_type = "int32", MNN.expr.int
    else:
        held, its_type = "float32", MNN.expr.float
    return MNN.expr.const(np.array(array, held, order="C"), list(array.shape), MNN.expr.NCHW, its_type)


def _array(variable: Any) -> Any:
    plain = MNN.expr.convert(variable, MNN.expr.NCHW)
    return np.array(plain.read()).reshape(plain.shape) if plain.size else np.zeros(plain.shape, np.float32)

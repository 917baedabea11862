"""Writes the smallest model on which a target fails, with what a bug report needs."""

from __future__ import annotations

import dataclasses
import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import WriteError
from ..files.model_files import ModelFiles
from ..files.staging import Staging
from ..graph import dtypes
from ..graph.region import Region
from ..running.candidate import Candidate
from ..runtimes.runner_files import runner_files
from ..runtimes.runtime import Runtime
from ..text import counted
from .narrowing import Culprit, Narrowing

_PARAMETER_ELEMENTS = 8
_SCRIPT = """

if __name__ == "__main__":
    import json
    import pathlib

    import numpy

    here = pathlib.Path(__file__).parent
    request = json.loads((here / "request.json").read_text())
    print("version", version())
    run = load(str(here / "model.onnx"), request)
    inputs, expected = (numpy.load(here / name) for name in ("inputs.npz", "expected.npz"))
    for sample in range(len(request["shapes"]) if run else 0):
        outputs = run({name: inputs[f"{sample}:{name}"] for name in request["inputs"]})
        for name, got in zip(request["outputs"], outputs):
            if f"{sample}:{name}" in expected:
                wanted, tolerance = expected[f"{sample}:{name}"], request["tolerance"]
                assert got.shape == wanted.shape or request["loose_shapes"], (name, got.shape, wanted.shape)
                numpy.testing.assert_allclose(
                    got.reshape(wanted.shape).astype(float), wanted.astype(float), tolerance, tolerance / 100,
                    err_msg=name,
                )
    print("it does not fail here")
"""


def write(
    staging: Staging, folder: Path, candidate: Candidate, runtime: Runtime, narrowing: Narrowing, culprit: Culprit
) -> str:
    """Returns a sentence on what the folder holds."""
    region, (scrambled, count) = culprit.region, _with_random_weights(culprit.region)
    is_random = bool(count) and narrowing.failure_on(scrambled, culprit.feeds) is not None
    region = scrambled if is_random else region
    model = candidate.executor.stored.whole(region.model(declare_outputs=True))
    names = [info.name for info in model.graph.output]
    feeds = [{name: each[name] for name in region.inputs} for each in culprit.feeds]
    expected = [dict(zip(names, outputs or ())) for outputs in candidate.executor.evaluate(region, feeds)]
    first = next((array for each in expected for array in each.values()), np.zeros(1))
    request = {
        "inputs": region.inputs,
        "outputs": names,
        "optimize": True,
        "is_part": True,
        "options": runtime.options,
        "shapes": [{name: list(np.shape(array)) for name, array in each.items()} for each in feeds],
        "tolerance": min(*(narrowing.tolerance_of(name).relative for name in region.outputs), 1e-3),
        "loose_shapes": runtime.target.conformed(first[None], first, runtime).shape == first.shape,
    }
    files = {
        "model.onnx": model.SerializeToString(),
        "inputs.npz": _archive(feeds),
        "expected.npz": _archive(expected),
        "request.json": json.dumps(request, indent=1).encode(),
        "reproduce.py": runtime.target.runner_path.read_bytes() + _SCRIPT.encode(),
        **{helper.name: helper.read_bytes() for helper in runner_files(runtime.target.runner_path)[1:]},
    }
    _make(folder)
    for name, content in files.items():
        staging.add_content(staging.claim(folder / name), content)
    weights = (
        "its weights are random" if is_random else "it holds weights of the model" if count else "it holds no weights"
    )
    return f"{folder} holds a model of {counted(len(culprit.nodes), 'node')} that fails; {weights}"


def write_unverified(staging: Staging, folder: Path, candidate: Candidate) -> str:
    """The whole model, as far as it was mended. Returns a sentence on it."""
    stored = candidate.executor.stored
    _make(folder)
    path = staging.claim_model(folder / "unverified.onnx", stored, may_replace_it=False)
    ModelFiles(stored, staging, path).stage(candidate.result.proto)
    return f"{path} is the whole model as far as it was mended, and has not passed verification"


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"cannot write the reproducer {folder}: {error.strerror}") from error


def _archive(samples: list[dict[str, Any]]) -> bytes:
    arrays = ((f"{index}:{name}", array) for index, each in enumerate(samples) for name, array in each.items())
    plain: dict[str, Any] = {
        key: a.astype(str) if a.dtype == object else a for key, a in arrays if isinstance(a, np.ndarray)
    }
    np.savez(buffer := io.BytesIO(), **plain)
    return buffer.getvalue()


def _with_random_weights(region: Region) -> tuple[Region, int]:
    """Also the number of weights. Small constants and wide integers are parameters, and stay."""
    random, constants = np.random.default_rng(0), dict(region.constants)
    stored: Mapping[str, onnx.TensorProto] = {
        node.output[0]: node.attribute[0].t for node in region.nodes if node.op_type == "Constant"
    }
    read = {name for node in region.nodes for name in node.input}
    replaced = set()
    for name, tensor in {**constants, **stored}.items():
        is_narrow = dtypes.name(tensor.data_type) in ("int8", "uint8")
        if (
            name in read
            and math.prod(tensor.dims) > _PARAMETER_ELEMENTS
            and (tensor.data_type in dtypes.FLOATS or is_narrow)
        ):
            array = random.uniform(0.1, 100 if is_narrow else 1, tuple(tensor.dims))
            constants[name] = onnx.numpy_helper.from_array(dtypes.converted(array, tensor.data_type))
            replaced.add(name)
    nodes = [node for node in region.nodes if node.op_type != "Constant" or node.output[0] not in replaced]
    return dataclasses.replace(region, nodes=nodes, constants=constants), len(replaced)

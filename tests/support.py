"""Builds and runs the models of the tests."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from fixer.runtimes.worker import Workers

ROOT = Path(__file__).parent.parent
STFT_EXPORT = ROOT / "fixtures" / "stft.onnx"

SOUND = "(float[n,2] x) => (float[n,2] y) { y = Relu(x) }"
MENDABLE = "(float[n,2] x) => (float[n,2] y) <double s = {2}> { [scale] y = Mul(x, s) }"
BROKEN = "(float[n,6] x, float[5,3] w) => (float[n,3] y) { [product] y = MatMul(x, w) }"


def parse(text, opset=18, imports=None):
    """A model from the ONNX text of a graph without its name."""
    imports = f'"": {opset}' if imports is None else imports
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(model) if isinstance(model, str) else model, path, **options)
    return path


def weighted(text=MENDABLE, count=40_000, seed=0):
    """The model with a large weight, which it returns as a second output."""
    model = parse(text)
    weight = np.random.default_rng(seed).random(count, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    model.graph.node.append(onnx.helper.make_node("Identity", ["weight"], ["copy"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("copy", onnx.TensorProto.FLOAT, [count]))
    return model, weight


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, enable_fallback=0).run(None, feeds)


def in_tract(path, samples):
    """tract aborts on some models, so it runs in a child."""
    with Workers() as workers:
        workers.main.ask("load", "tract", str(path))
        return [workers.main.ask("run", feeds) for feeds in samples]


def assert_close(outputs, expected, tolerance=1e-4):
    assert len(outputs) == len(expected)
    for got, wanted in zip(outputs, map(np.asarray, expected)):
        assert got.shape == wanted.shape
        if got.dtype.kind == "f":
            allowed = max(tolerance, 10 * np.finfo(got.dtype).eps)
            np.testing.assert_allclose(got, wanted, rtol=allowed, atol=allowed)
        else:
            np.testing.assert_array_equal(got, wanted)


def command(*arguments, cwd=None, env=None, **options):
    """Run `fix` as a process."""
    return subprocess.run(
        [sys.executable, "-m", "fixer", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=600,
        **options,
    )

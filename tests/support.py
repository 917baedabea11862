"""Builds and runs the models of the tests."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import fixer
from fixer.runtimes import targets as known_targets
from fixer.testing import assert_close as assert_close
from fixer.testing import parse, run_in

ROOT = Path(__file__).parent.parent
STFT_EXPORT = ROOT / "fixtures" / "stft.onnx"

SOUND = "(float[n,2] x) => (float[n,2] y) { y = Relu(x) }"
MENDABLE = "(float[n,2] x) => (float[n,2] y) <double s = {2}> { [scale] y = Mul(x, s) }"
BROKEN = "(float[n,6] x, float[5,3] w) => (float[n,3] y) { [product] y = MatMul(x, w) }"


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
    return run_in("tract", path, samples)


def needs(*targets):
    absent = [name for name in targets if importlib.util.find_spec(known_targets.named(name).module) is None]
    return pytest.mark.skipif(bool(absent), reason=f"{', '.join(absent)} is not installed")


def rules_of(result, status="repaired"):
    return {finding.rule for finding in result.findings if finding.status == status}


def refusal(model, **options):
    """The first finding that remains."""
    with pytest.raises(fixer.NotMendedError) as caught:
        fixer.fix(parse(model) if isinstance(model, str) else model, **options)
    return next(finding for finding in caught.value.result.findings if finding.remains)


def excuses_of(result):
    return {excuse.name for excuse in result.verification.excuses}


def flawed(flaw, name="flawed"):
    """The options for a target of `flawed_target/`."""
    return {"target": name, "target_option": {f"{name}.flaw": flaw}}


def install(folder, entries="[onnx_fixer.rules]\nshop = example_rules\n"):
    """What pip would write for a plug-in whose module is `example_rules`."""
    (folder / "shop-1.0.dist-info").mkdir()
    (folder / "shop-1.0.dist-info" / "METADATA").write_text("Name: shop\nVersion: 1.0\n")
    (folder / "shop-1.0.dist-info" / "entry_points.txt").write_text(entries)
    return {"PYTHONPATH": str(folder)}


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

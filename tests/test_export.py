"""`--export` writes the runtime's own file, only if that very file is right."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer

from .support import BROKEN, MENDABLE, SOUND, assert_close, flawed, in_onnxruntime, needs, parse, refusal, save

X = np.float32([[1, -2], [-3, 4]])
RKNN = os.environ.get("FIXER_RKNN")
pytestmark = pytest.mark.usefixtures("flawed_targets")


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_plug_in_writes_its_file_beside_out(fix):
    save(MENDABLE, Path("in.onnx"))
    ended = fix("in.onnx", "out.onnx", "--target", "exporting", "--export", "app.own", "--format", "json")
    assert json.loads(ended.out)["files"][0]["exported"] == ["app.own"]
    assert_close(in_onnxruntime(Path("app.own").read_bytes(), {"x": X}), [2 * X])
    assert names_in(Path()) == ["app.own", "in.onnx", "out.onnx"]


def test_it_is_a_setting_that_a_check_ignores(fix):
    save(SOUND, Path("in.onnx"))
    Path("pyproject.toml").write_text('[tool.onnx-fixer]\ntarget = "exporting"\nexport = "app.own"\n')
    assert fix("--check", "in.onnx").code == 0 and not Path("app.own").exists()
    assert "Wrote out.onnx, " in fix("in.onnx", "out.onnx").out and Path("app.own").exists()


@pytest.mark.parametrize("flaw", ["wrong-file", "broken-file", "no-file", "second-file"])
def test_a_flaw_in_the_file_alone_writes_nothing(flaw, tmp_path):
    (earlier := tmp_path / "app.own").write_text("earlier")
    finding = refusal(SOUND, destination=tmp_path / "out.onnx", export=earlier, **flawed(flaw, "exporting"))
    assert finding.rule == "export"
    assert names_in(tmp_path) == ["app.own"] and earlier.read_text() == "earlier"


def test_strict_refuses_a_file_that_differs_only_where_the_original_is_nan(tmp_path):
    model = parse("(float[4,8] x) => (float[4,8] y) { y = Sqrt(x) }")
    assert fixer.fix(model, export=tmp_path / "right.own", target="exporting", strict=True).exported
    with pytest.raises(fixer.NotMendedError):
        fixer.fix(model, export=tmp_path / "app.own", strict=True, **flawed("file-without-nan", "exporting"))
    assert names_in(tmp_path) == ["right.own"]


def test_a_refused_model_is_not_exported(tmp_path):
    refusal(BROKEN, destination=tmp_path / "out.onnx", export=tmp_path / "app.own", target="exporting")
    assert not names_in(tmp_path)


def test_the_seeds_of_the_runs_stay_out_of_the_file(tmp_path):
    model = parse("(float[2,2] x) => (float[2,2] y, float[2,2] z) { y = Neg(x) z = RandomNormalLike(x) }")
    (file,) = fixer.fix(model, export=tmp_path / "app.own", target="exporting").exported
    assert not any(node.attribute for node in onnx.load(file).graph.node)


def test_with_a_rest_the_front_is_exported(tmp_path):
    model = parse("(float[2,2] x) => (int64[2,k] y) { r = Relu(x) y = NonZero(r) }")
    front, rest, file = (tmp_path / name for name in ("front.onnx", "rest.onnx", "app.own"))
    fixer.fix(model, front, rest=rest, export=file, **flawed("NonZero", "exporting"))
    assert_close(in_onnxruntime(file.read_bytes(), {"x": X}), [X.clip(0)])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--export app.own", "onnxruntime has none"),
        ("--export app.mnn --target mnn,litert", "mnn and litert each have one"),
        ("--export app.onnx --target exporting", "--export app.own"),
        ("--export app.own --target exporting --verify static", "verified by a run"),
        ("--export app.own --target exporting --rest app.own", "named for two"),
        ("--export . --target exporting", "needs the name"),
        ("--export= --target exporting", "needs the name"),
        ("--export gone/app.own --target exporting", "does not exist"),
    ],
)
def test_what_cannot_be_exported_is_an_error_before_any_work(flags, said, fix):
    save(SOUND, Path("in.onnx"))
    ended = fix("in.onnx", "out.onnx", *flags.split())
    assert ended.code == 2 and said in ended.err and not Path("out.onnx").exists()


@needs("openvino")
def test_openvino_alone_runs_its_two_files(fix):
    save("(float[n,2] x) => (float[n,2] y) <float[2] w = {1.0001, 70000}> { y = Mul(x, w) }", Path("in.onnx"))
    assert fix("in.onnx", "out.onnx", "--target", "openvino", "--export", "app.xml").code == 0
    program = """import sys; sys.modules["openvino.tools.ovc"] = None; import numpy as np, openvino
model = openvino.Core().compile_model("app.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
np.save("y.npy", model(np.ones((3, 2), np.float32))[0])"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert_close([np.load("y.npy")], [np.float32([[1.0001, 70000]] * 3)], 1e-6)


@needs("openvino")
def test_the_weights_of_openvino_do_not_replace_external_data(fix):
    model = parse("(float[2] x) => (float[2] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[0], "w"))
    save(model, Path("in.onnx"), save_as_external_data=True, location="app.bin", size_threshold=0)
    ended = fix("in.onnx", "out.onnx", "--target", "openvino", "--export", "app.xml")
    assert ended.code == 2 and Path("app.bin").read_bytes() == X[0].tobytes()


@pytest.mark.skipif(not RKNN, reason="set FIXER_RKNN to a Python that holds rknn-toolkit2")
def test_rknn_writes_the_build_that_it_simulated(tmp_path):
    model, file = parse("(float[1,2,3,4] x) => (float[1,2,3,4] y) { y = Sigmoid(x) }"), tmp_path / "app.rknn"
    result = fixer.fix(model, export=file, target="rknn", runtime_python={"rknn": RKNN})
    assert file.read_bytes().startswith(b"RKNN") and "the build of" in repr(result)

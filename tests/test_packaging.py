"""Installs into fresh environments, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from .support import ROOT, STFT_EXPORT, parse, save

pytestmark = pytest.mark.skipif(
    "FIXER_SLOW_TESTS" not in os.environ, reason="set FIXER_SLOW_TESTS=1 to install into fresh environments"
)


def run(*arguments, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(list(map(str, arguments)), cwd=cwd, env=env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    shutil.copytree(ROOT, folder / "project", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__"))
    for step in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m snapshot"):
        run("git", *step.split(), cwd=folder / "project")
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=folder / "project")
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": folder / "project",
    }


def test_the_wheel_holds_what_it_should(sources):
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"fixer", "fixer_rules"}
    assert {"fixer/py.typed", "fixer/report/schema.json", "fixer/report/page.css"} <= set(names)


@pytest.mark.parametrize(
    ("kind", "extras"), [("wheel", "[onnxruntime,tract]"), ("sdist", ""), ("git", "[onnxruntime]")]
)
def test_an_install_mends_a_model_and_takes_a_plugin(sources, tmp_path, kind, extras):
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    url = f"git+file://localhost{sources[kind]}" if kind == "git" else sources[kind].as_uri()
    run(python, "-m", "pip", "install", "--no-compile", f"onnx-fixer{extras} @ {url}", cwd=tmp_path)
    report = run(python.with_name("fix"), STFT_EXPORT, "out.onnx", "--report", "report.html", cwd=tmp_path)
    assert "Mended with" in report and ("onnxruntime is not installed" in report) == (not extras)
    run(python, "-m", "pip", "install", sources["git"] / "examples" / "plugin", cwd=tmp_path)
    source = save("(float[n] x) => (float[n] y) { y = Reciprocal(x) }", tmp_path / "in.onnx")
    assert "no-reciprocal" in run(python, "-m", "fixer", source, "out.onnx", cwd=tmp_path)

    run(python, "-m", "pip", "install", sources["git"] / "examples" / "target", cwd=tmp_path)
    source = save("(float[n,3] x) => (float[n,3] y) { y = Softmax(x) }", tmp_path / "in.onnx")
    assert "runs in tiny" in run(python, "-m", "fixer", source, "out.onnx", "--target", "tiny", cwd=tmp_path)


def test_it_mends_beside_an_old_onnxruntime(sources, tmp_path):
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run(
        python, "-m", "pip", "install", "--no-compile", sources["wheel"], "onnxruntime==1.15.1", "numpy<2", cwd=tmp_path
    )
    source = save(parse("(float[n,3] x) => (float[n,3] y) { y = Gelu(x) }", opset=20), tmp_path / "in.onnx")
    report = run(python, "-m", "fixer", source, "out.onnx", cwd=tmp_path)
    assert "runs in onnxruntime" in report and "onnxruntime 1.15.1" in report

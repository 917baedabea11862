"""What a target's author gets from the child process, and whose fault it is when that ends."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import fixer

from .support import ROOT, SOUND, assert_close, command, in_onnxruntime, install, parse, save

RUNNER = """
import os, pathlib, signal, sys

import numpy

def version():
    return "1.0"

def load(path, request):
    %s
    return lambda feeds: [numpy.maximum(feeds[request["inputs"][0]], 0)]
"""


@pytest.fixture
def fix_with(tmp_path):
    package = tmp_path / "tiny_target"
    shutil.copytree(ROOT / "examples" / "target" / "tiny_target", package)
    env = install(tmp_path, "[onnx_fixer.targets]\ntiny = tiny_target:Tiny\n")

    def run(step, *flags, **helpers):
        (package / "runner.py").write_text(RUNNER % step)
        for name, code in helpers.items():
            (package / f"{name}.py").write_text(code)
        source = save(parse(SOUND, opset=13), tmp_path / "in.onnx")
        return command(source, "out.onnx", "--target", "tiny", *flags, env=env, cwd=tmp_path)

    return run


def test_a_child_that_is_killed_once_gets_another_try(fix_with):
    ended = fix_with("os.path.exists('was') or (open('was', 'w'), os.kill(os.getpid(), signal.SIGKILL))")
    assert ended.returncode == 0 and "Sound" in ended.stdout


def test_a_child_that_is_always_killed_is_no_finding_about_the_model(fix_with):
    ended = fix_with("os.kill(os.getpid(), signal.SIGKILL)")
    assert ended.returncode == 2 and "says nothing about the model" in ended.stderr and "Relu" not in ended.stdout


def test_a_runtime_that_aborts_is_a_finding_with_what_it_printed(fix_with):
    ended = fix_with("os.write(2, b'no kernel for the moon'); os.abort()", "--select", "broken-node")
    assert ended.returncode == 1 and "no kernel for the moon" in ended.stdout


def test_read_error_gets_what_the_runtime_printed_and_only_the_child_imports_a_helper(fix_with, tmp_path):
    helper = "import os, sys\nassert 'fixer' not in sys.modules\ndef refuse():\n os.write(2, b'the reason'); 1 / 0"
    ended = fix_with("import native; native.refuse()", "--select", "broken-node", "--reproducer", "bug", native=helper)
    assert ended.returncode == 1 and "the reason" in ended.stdout
    again = subprocess.run([sys.executable, tmp_path / "bug" / "reproduce.py"], capture_output=True, text=True)
    assert "ZeroDivisionError" in again.stderr


def test_bools_reach_a_runtime_on_numpy_1():
    python = os.environ.get("FIXER_ONNXRUNTIME_1_15") or pytest.skip("FIXER_ONNXRUNTIME_1_15 names no Python")
    result = fixer.fix(parse("(bool[n] x) => (bool[n] y) { y = Not(x) }"), runtime_python={"onnxruntime": python})
    assert [status.outcome for status in result.verification.targets] == ["runs"]
    assert_close(in_onnxruntime(result.model, {"x": np.array([True])}), [np.array([False])])

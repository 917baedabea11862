"""A run replaces none of its inputs, and writes all of its files or none."""

import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer

from .support import MENDABLE, ROOT, SOUND, command, install, parse, save, weighted

DETECTOR = "(float[n,2] x) => (int64[2,?] y) { h = Relu(x) y = NonZero(h) }"
SPLIT = ("--without", "NonZero", "--rest")
CARELESS_RUNNER = """
from pathlib import Path

def version():
    return "1.0"

def load(path, request):
    Path(path).write_bytes(b"simplified")
    for folder in (Path(path).parent, Path.cwd()):
        (folder / "net.onnx").unlink(missing_ok=True)
        (folder / "dump.bin").write_bytes(b"left behind")
    return lambda feeds: [feeds["x"].clip(0)]
"""


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        ("{}", *SPLIT, "rest.onnx"),
        ("out.onnx", *SPLIT, "{}"),
        ("out.onnx", "--report", "{}"),
    ],
    ids=["OUT", "rest", "report"],
)
@pytest.mark.parametrize("victim", ["weights.bin", "full.onnx", "full.bin", "inputs.npz"])
def test_no_file_that_the_run_reads_is_replaced(fix, flags, victim):
    save(weighted(DETECTOR)[0], Path("in.onnx"), save_as_external_data=True, location="weights.bin")
    save(weighted(DETECTOR)[0], Path("full.onnx"), save_as_external_data=True, location="full.bin")
    np.savez("inputs.npz", x=np.ones((3, 2), np.float32))
    before = contents()
    ended = fix("in.onnx", *(flag.format(victim) for flag in flags), "--against", "full.onnx", "--inputs", "inputs.npz")
    assert ended.code == 2 and victim in ended.err
    assert contents() == before


def test_one_name_cannot_be_both_parts(fix):
    ended = fix(save(DETECTOR, Path("in.onnx")), "out.onnx", *SPLIT, "./out.onnx")
    assert ended.code == 2 and not Path("out.onnx").exists()


def test_a_reproducer_does_not_replace_the_model(fix):
    model = "(float[n] x) => (float[?] y) { h = Neg(x) u = Unique(h) y = Abs(u) }"
    before = save(model, Path("unverified.onnx")).read_bytes()
    assert fix("unverified.onnx", "out.onnx", "--target", "tract", "--reproducer", ".").code != 0
    assert Path("unverified.onnx").read_bytes() == before


def failing_disk():
    raise OSError("the disk is gone")


@pytest.mark.parametrize("mishap", [lambda: signal.raise_signal(signal.SIGINT), failing_disk], ids=["signal", "error"])
@pytest.mark.parametrize("rest", ["rest.onnx", "in.onnx"])
def test_a_mishap_between_the_two_renames_leaves_the_earlier_files(tmp_path, monkeypatch, rest, mishap):
    source = save(DETECTOR, tmp_path / "in.onnx")
    for name in ("out.onnx", "rest.onnx"):
        (tmp_path / name).write_text("earlier")
    before, replace, renamed = contents(tmp_path), os.replace, []

    def counting(old, new):
        renamed.append(new)
        if len(renamed) == 2:
            mishap()
        replace(old, new)

    monkeypatch.setattr(os, "replace", counting)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises((KeyboardInterrupt, fixer.WriteError)):
            fixer.fix(source, tmp_path / "out.onnx", without="NonZero", rest=tmp_path / rest)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(renamed) > 2 and contents(tmp_path) == before


def test_the_rest_may_replace_the_model(fix):
    assert fix(save(DETECTOR, Path("in.onnx")), "out.onnx", *SPLIT, "in.onnx").code == 0
    assert [[node.op_type for node in onnx.load(name).graph.node] for name in ("out.onnx", "in.onnx")] == [
        ["Relu"],
        ["NonZero"],
    ]


@pytest.mark.parametrize("arguments", [("--check", "net"), ("net", "../out.onnx")], ids=["check", "fix"])
def test_a_careless_runtime_touches_none_of_the_users_files(tmp_path, arguments):
    (tmp_path / "tiny_target").mkdir()
    (tmp_path / "tiny_target/__init__.py").write_text((ROOT / "examples/target/tiny_target/__init__.py").read_text())
    (tmp_path / "tiny_target/runner.py").write_text(CARELESS_RUNNER)
    env, folder = install(tmp_path, "[onnx_fixer.targets]\ntiny = tiny_target:Tiny\n"), tmp_path / "models"
    save(parse(SOUND, opset=13), folder / "net", format="protobuf")
    save(MENDABLE, folder / "net.onnx")
    before = contents(folder)
    ended = command(*arguments, "--target", "tiny", cwd=folder, env=env)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert contents(folder) == before

"""However a run ends, the input and any earlier output still open whole."""

import errno
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer

from .support import command, parse, save, weighted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, limits and /proc")

KILLED_AT_A_STEP = """
import os, signal, sys
from fixer import fix
steps = int(sys.argv[1])

def count(event, arguments):
    global steps
    writes = event == "open" and isinstance(arguments[2], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes or event in ("os.rename", "os.mkdir", "os.chmod", "os.remove")) and sys.argv[4] in str(arguments):
        steps -= 1
        if steps < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
fix(sys.argv[2], sys.argv[3], target="spec", verify="static")
"""
ENDLESS = """(float[2] x) => (float[2] y) <int64 steps = {9000000000000}, bool go = {1}> {
    y = Loop<body = step (int64 i, bool c, float[2] s) => (bool d, float[2] r) { d = Identity(c) r = Neg(s) }>
        (steps, go, x)
}"""


def stored(path, seed):
    model, weight = weighted(seed=seed)
    save(model, path, save_as_external_data=True, location="weights.bin")
    return weight.tobytes()


def weight_in(path):
    return next(tensor.raw_data for tensor in onnx.load(path).graph.initializer if tensor.name == "weight")


@pytest.mark.parametrize("in_place", [False, True])
def test_a_kill_at_each_step_of_writing(tmp_path, in_place):
    for steps in itertools.count():
        source = tmp_path / str(steps) / "in" / "model.onnx"
        fixed = source if in_place else tmp_path / str(steps) / "out" / "model.onnx"
        new = stored(source, 1)
        earlier = new if in_place else stored(fixed, 2)
        ended = subprocess.run([sys.executable, "-c", KILLED_AT_A_STEP, str(steps), source, fixed, tmp_path])
        assert weight_in(source) == new and weight_in(fixed) in (new, earlier)
        if ended.returncode != -signal.SIGKILL:
            break
    assert ended.returncode == 0 and steps > 1
    assert weight_in(fixed) == new and fixer.check(fixed).sound


def _is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def _wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_runtime_outlives_an_interrupted_run(tmp_path, how):
    source, fixed = save(parse(ENDLESS), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    fixed.write_bytes(b"earlier")
    with subprocess.Popen(
        [sys.executable, "-m", "fixer", source, fixed],
        stderr=subprocess.PIPE,
        # A test runner in the background passes on an ignored SIGINT, and under nohup an ignored SIGHUP.
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    ) as process:
        children, seen = Path(f"/proc/{process.pid}/task/{process.pid}/children"), set()
        _wait_for(lambda: seen.update(children.read_text().split()) or seen)
        # By then the runtime is in its loop.
        time.sleep(3)
        process.send_signal(how)
        errors = process.stderr.read()
    _wait_for(lambda: not any(map(_is_running, seen)))
    assert how == signal.SIGKILL or process.returncode == 130
    assert how == signal.SIGKILL or re.fullmatch(rb"error: interrupted [^\n]+\n", errors)
    assert fixed.read_bytes() == b"earlier" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("is_external", [False, True])
def test_a_disk_that_fills_up(tmp_path, is_external):
    import resource

    source, fixed = tmp_path / "in.onnx", tmp_path / "out" / "model.onnx"
    stored(source, 1) if is_external else save(weighted()[0], source)
    earlier = stored(fixed, 2)
    ended = command(source, fixed, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert ended.returncode == 2 and "cannot write" in ended.stderr and "Traceback" not in ended.stderr
    assert weight_in(fixed) == earlier and len(list(fixed.parent.iterdir())) == 2


def test_a_read_only_folder(fix, monkeypatch):
    source = save(weighted()[0], Path("in.onnx"))
    Path("locked").mkdir(0o555)
    if os.geteuid() == 0:
        # Permissions do not stop root.
        real = Path.open

        def guarded(path, mode="r", *arguments, **options):
            if path.parent.name == "locked":
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            return real(path, mode, *arguments, **options)

        monkeypatch.setattr(Path, "open", guarded)
    ended = fix(source, "locked/out.onnx")
    assert ended.code == 2 and "Permission denied" in ended.err and not list(Path("locked").iterdir())


def test_in_place_keeps_the_weights_and_the_mode(tmp_path):
    model, weight = weighted(count=5_000_000)
    path = save(model, tmp_path / "model.onnx")
    path.chmod(0o640)
    result = fixer.fix(path, path)
    assert weight_in(path) == weight.tobytes() and path.stat().st_mode & 0o777 == 0o640
    assert np.array_equal(onnx.numpy_helper.to_array(result.model.graph.initializer[-1]), weight)


def test_runs_that_write_one_output_leave_a_whole_model(tmp_path):
    sources = [tmp_path / str(seed) / "model.onnx" for seed in range(4)]
    weights = [stored(source, seed) for seed, source in enumerate(sources)]
    with ThreadPoolExecutor(4) as pool:
        ended = list(pool.map(lambda source: command(source, tmp_path / "out.onnx", "--verify", "static"), sources))
    assert [run.returncode for run in ended] == [0] * 4
    assert weight_in(tmp_path / "out.onnx") in weights
    assert {path.read_bytes() for path in tmp_path.glob("weights*.bin")} == set(weights)

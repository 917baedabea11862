import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from fixer.deadline import OutOfTime
from fixer.runtimes.worker import Worker

from .support import BROKEN, MENDABLE, SOUND, parse, save
from .test_limits import ENDLESS


def test_repair_is_printed_and_written(fix):
    ended = fix(save(MENDABLE, Path("in.onnx")), "out.onnx")
    assert ended.code == 0 and not ended.err
    assert "mixed-types at Mul 'scale'" in ended.out and "found:" in ended.out and "done:" in ended.out
    onnx.checker.check_model("out.onnx", full_check=True)


def test_refusal_leaves_an_earlier_output(fix):
    Path("out.onnx").write_bytes(b"earlier")
    ended = fix(save(BROKEN, Path("in.onnx")), "out.onnx")
    assert ended.code == 1 and "MatMul 'product'" in ended.out and "next:" in ended.out
    assert Path("out.onnx").read_bytes() == b"earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["in.onnx", "out.onnx"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the model"),
        (["in.onnx"], "--check"),
        (["in.onnx", "nowhere/out.onnx"], "does not exist"),
        (["in.onnx", "."], "folder"),
        (["in.onnx", "out.onnx", "--target", "onxruntime"], "did you mean 'onnxruntime'"),
        (["in.onnx", "out.onnx", "--dim", "n"], "NAME=SIZE"),
        (["in.onnx", "out.onnx", "--inputs", "none.npz"], "none.npz"),
        (["in.onnx", "out.onnx", "--report", "in.onnx"], ".html"),
        (["--explain", "stft-signl"], "did you mean 'stft-signal'"),
    ],
)
def test_bad_usage_exits_2(fix, arguments, message):
    save(MENDABLE, Path("in.onnx"))
    ended = fix(*arguments)
    assert ended.code == 2 and message in ended.err
    assert [path.name for path in Path().iterdir()] == ["in.onnx"]


def test_check_searches_folders_and_goes_on(fix):
    save(SOUND, Path("models/sound.onnx"))
    save(BROKEN, Path("models/other.textproto"))
    assert fix("--check", "models").code == 0
    assert fix("--check", "models/other.textproto").code == 1
    save(MENDABLE, Path("models/deep/er/mendable.onnx"))
    assert fix("--check", "models").code == 1
    Path("models/cut.onnx").write_bytes(b"")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    ended = fix("--check", "models")
    assert ended.code == 2 and "cut.onnx is empty" in ended.err
    assert ended.out.endswith("Checked 3 files: 1 sound, 1 repairable, 1 unreadable.\n")
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_like_findings_are_grouped(fix):
    nodes = " ".join(f"h{i + 1} = Mul(h{i}, s)" for i in range(200))
    save(f"(float[n] h0) => (float[n] h200) <double s = {{2}}> {{ {nodes} }}", Path("in.onnx"))
    assert "197 more places" in fix("--check", "in.onnx").out
    assert fix("--check", "in.onnx", "--verbose").out.count("mixed-types at") == 200
    assert "mixed-types" not in fix("--check", "in.onnx", "--quiet").out


def test_diff_shows_both_sides(fix):
    save("(float[n,1] x) => (float[1] y) { y = Squeeze<axes = [1]>(x) }", Path("in.onnx"))
    lines = fix("in.onnx", "--diff").out.splitlines()
    assert any(line.startswith("-") and "axes" in line for line in lines)
    assert any(line.startswith("+") and "Constant" in line for line in lines)
    assert any(line.startswith("+") and "float[n]" in line for line in lines)


def test_rules_are_listed_and_explained(fix):
    assert "gather-singleton-axis" in fix("--list-rules").out
    page = fix("--explain", "stft-signal").out
    assert all(part in page for part in ("before:", "after:", "Safety:", "Impossible to unify 2 with 3"))


def test_settings_apply_and_flags_win(fix):
    save("(float[n,2] x) => (float[1,2] y) { y = Relu(x) }", Path("in.onnx"))
    Path("pyproject.toml").write_text('[tool.onnx-fixer]\nformat = "json"\ndim = { n = 7, other = 2 }\n', "utf-8-sig")
    for flags, size in (([], 7), (["--dim", "n=9"], 9)):
        comparisons = json.loads(fix("in.onnx", "out.onnx", *flags).out)["files"][0]["verification"]["comparisons"]
        assert comparisons and all(comparison["sizes"] == {"n": size} for comparison in comparisons)
    assert "Mended" in fix("in.onnx", "out.onnx", "--format", "text").out


@pytest.mark.parametrize(
    ("line", "message"),
    [("targt = []", "did you mean 'target'"), ('unsafe = "no"', "true or false"), ("target = [", "cannot read")],
)
def test_bad_setting_is_an_error(fix, line, message):
    Path("pyproject.toml").write_text(f"[tool.onnx-fixer]\n{line}\n")
    ended = fix("--check", save(SOUND, Path("in.onnx")))
    assert ended.code == 2 and message in ended.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour(tmp_path, no_color):
    import pty

    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "fixer", save(parse(MENDABLE), tmp_path / "in.onnx"), tmp_path / "out.onnx"]
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "300"}
    with subprocess.Popen(arguments, stdout=theirs, stderr=theirs, env=env):
        shown = b""
        while b"Wrote" not in shown:
            shown += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"running in onnxruntime" in shown
    assert (b"\x1b[32m" in shown) == (not no_color)


@pytest.mark.parametrize(("ending", "code"), [(KeyboardInterrupt, 130), (OutOfTime, 1)])
def test_an_early_end_says_its_phase_and_target(fix, flawed_targets, monkeypatch, ending, code):
    ask = Worker.ask

    def ends_in_the_device(worker, method, *arguments, **options):
        if method == "load" and arguments[1]["options"] == {"flaw": "device"}:
            raise ending
        return ask(worker, method, *arguments, **options)

    monkeypatch.setattr(Worker, "ask", ends_in_the_device)
    flags = ["--target", "flawed,flawed-device", "--target-option", "flawed-device.flaw=device", "--time-limit", "600"]
    for arguments in ([save(SOUND, Path("in.onnx")), "out.onnx"], ["--check", "in.onnx"]):
        ended = fix(*arguments, *flags)
        said = ended.err if ending is KeyboardInterrupt else ended.out
        assert ended.code == code and "in the phase 'legalize' for the target flawed-device (" in said


@pytest.mark.skipif(sys.platform != "linux" or (os.cpu_count() or 1) < 2, reason="needs signals and two cores")
def test_an_interrupt_ends_the_checks_in_other_processes(tmp_path):
    for number in range(8):
        save(parse(ENDLESS), tmp_path / f"{number}.onnx")
    arguments = [sys.executable, "-m", "fixer", "--check", tmp_path, "--target", "onnxruntime"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert "1 of 8" in process.stderr.readline()
        process.terminate()
        last = process.stderr.read().splitlines()[-1]
    assert process.returncode == 130 and "0.onnx, in the phase" in last and "1.onnx, in the phase" in last

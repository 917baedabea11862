"""The table of `--check` says what `fix` would do."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

import fixer

from .support import BROKEN, MENDABLE, SOUND, flawed, needs, parse, save
from .test_reports import CHROMIUM, SCHEMA, hostile_model, in_browser

SOFTSIGN = "(float[n,4] x) => (float[n,4] y) { y = Softsign(x) }"


def cells(ended):
    lines = ended.out.splitlines()
    head = next(index for index, line in enumerate(lines) if line.startswith("model  "))
    rows = (re.split(r"  +", line) for line in lines[head + 1 :])
    return {row[0]: row[1:] for row in rows if len(row) > 1}


@pytest.mark.parametrize(
    ("flaw", "cell"),
    [
        ("none", "runs"),
        ("Softsign", "runs after fix"),
        ("sign", "fails"),
        ("nan", "fails"),
        ("size-1", "fails"),
        ("stops-if-odd", "fails"),
        ("wrong-if-odd", "fails"),
    ],
)
def test_a_good_cell_means_that_fix_writes_the_model_unchanged(fix, flawed_targets, flaw, cell):
    source, flags = save(SOFTSIGN, Path("in.onnx")), ["--target", "flawed", "--target-option", f"flawed.flaw={flaw}"]
    checked, fixed = fix("--check", source, *flags), fix(source, "out.onnx", *flags)
    is_unchanged = fixed.code == 0 and Path("out.onnx").read_bytes() == source.read_bytes()
    assert cells(checked) == {"in.onnx": [cell]}
    assert is_unchanged == (cell == "runs") == (checked.code == 0) == fixer.check(source, **flawed(flaw)).sound
    assert (fixed.code == 0) == (cell != "fails")


def test_a_cell_is_for_its_target_alone(fix, flawed_targets):
    for name, text in (("broken", BROKEN), ("relu", SOUND), ("softsign", SOFTSIGN)):
        save(text, Path(f"{name}.onnx"))
    flaws = ["--target-option", "flawed.flaw=Softsign", "--target-option", "flawed-device.flaw=sign"]
    assert cells(fix("--check", ".", "--target", "onnxruntime,flawed,flawed-device", *flaws)) == {
        "broken.onnx": ["refused", "refused", "refused"],
        "relu.onnx": ["runs", "runs", "fails"],
        "softsign.onnx": ["runs", "runs after fix", "fails"],
    }


@needs("tract")
def test_a_rule_of_one_target_may_be_chosen_beside_another():
    result = fixer.check(parse(MENDABLE), target="tract,onnxruntime", extend_select="size-as-data")
    assert [(each.name, each.verdict) for each in result.target_checks] == [
        ("tract", "repairable"),
        ("onnxruntime", "repairable"),
    ]


@pytest.mark.parametrize(("mode", "word"), [("static", "static check only"), ("load", "only loads")])
def test_a_cell_says_how_little_was_checked(fix, flawed_targets, mode, word):
    models = save(SOUND, Path("a.onnx")), save(MENDABLE, Path("b.onnx"))
    ended = fix("--check", *models, "--target", "flawed", "--target-option", "flawed.flaw=sign", "--verify", mode)
    assert cells(ended) == {"a.onnx": [word], "b.onnx": [f"after fix: {word}"]} and f"({word}: " in ended.out
    result = fixer.check(models[0], verify=mode, **flawed("sign"))
    assert result.sound and result.verification.assurance == "not run" and result.target_checks[0].mode == mode


def test_the_default_target_is_run_only_on_request():
    assert [fixer.check(parse(SOUND), **asked).target_checks[0].outcome for asked in ({}, {"verify": "run"})] == [
        "loads",
        "runs",
    ]


def test_a_time_limit_is_no_verdict_on_the_model(fix):
    ended = fix("--check", save(SOUND, Path("in.onnx")), "--target", "onnxruntime", "--time-limit", "0")
    assert ended.code == 1 and cells(ended) == {"in.onnx": ["unfinished"]}


def test_changes_are_reported_from_other_processes_too(fix, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    for number in range(8):
        save(MENDABLE, Path(f"models/{number}.onnx"))
    report = json.loads(fix("--check", "models", "--format", "json", "--report", "page.html").out)
    jsonschema.validate(report, SCHEMA)
    assert len(report["files"]) == 8 and all(file["repairs"][0]["after"] for file in report["files"])
    assert Path("page.html").read_text().count("<figure>") == 16


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_the_overview_has_the_cause_behind_each_cell(fix, flawed_targets):
    hostile_model(), save(SOUND, Path("sound.onnx")), Path("empty.onnx").touch()
    flags = ["--target", "onnxruntime,flawed", "--target-option", "flawed.flaw=sign"]
    fix("--check", ".", *flags, "--report", "page.html")
    shown = in_browser(Path("page.html"))
    _, empty, hostile, sound = shown.partition("</table>")[0].split("<tr>")[1:]
    assert "is empty" in empty and "&lt;script&gt;" in hostile and "<script" not in shown
    good, bad = sound.split("<td")[1:]
    assert "runs in onnxruntime" in good and "wrong results" not in good and "wrong results" in bad

import hashlib
import json
import os
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import jsonschema
import pytest

from benchmarks import large_models

from .support import BROKEN, MENDABLE, SOUND, STFT_EXPORT, parse, save

HOSTILE_NAME = "\x1b[2J\n::error::<script>document.title='ran'</script><img src=x>%0A"
SCHEMA = json.loads(resources.files("fixer.report").joinpath("schema.json").read_text())
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def hostile_model():
    model = parse("(float[n,1] x) => (float[1] y) { h = Squeeze<axes = [1]>(x) y = Neg(h) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = HOSTILE_NAME
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE_NAME
    return save(model, Path("in.onnx"))


@pytest.fixture
def folder(fix):
    for name, text in (("sound", SOUND), ("mendable", MENDABLE), ("broken", BROKEN)):
        save(text, Path(f"models/{name} é.onnx"))
    Path("models/empty.onnx").touch()
    return "models"


def test_json_of_a_repair(fix):
    report = json.loads(fix(STFT_EXPORT, "out.onnx", "--format", "json", "--diff").out)
    jsonschema.validate(report, SCHEMA)
    (file,) = report["files"]
    assert file["input"]["sha256"] == hashlib.sha256(STFT_EXPORT.read_bytes()).hexdigest()
    assert file["output"]["sha256"] == hashlib.sha256(Path("out.onnx").read_bytes()).hexdigest()
    assert (file["verdict"], file["conditions"], file["verification"]["passed"]) == (
        "repaired",
        ["samples >= 400"],
        True,
    )
    assert any("Unsqueeze" in line for line in file["repairs"][0]["after"])


def test_json_of_a_check(fix, folder):
    report = json.loads(fix("--check", folder, "--format", "json").out)
    jsonschema.validate(report, SCHEMA)
    assert [file["verdict"] for file in report["files"]] == ["refused", "error", "repairable", "sound"]
    report["files"][0]["verdict"] = "fine"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report, SCHEMA)


def test_sarif_lists_each_finding(fix, folder):
    results = json.loads(fix("--check", folder, "--format", "sarif").out)["runs"][0]["results"]
    assert [result["ruleId"] for result in results] == ["broken-node", "unreadable", "mixed-types"]


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="set SARIF_SCHEMA to the path of the SARIF 2.1.0 schema")
def test_sarif_follows_its_schema(fix, folder):
    report = json.loads(fix("--check", folder, hostile_model(), "--format", "sarif").out)
    jsonschema.validate(report, json.loads(Path(os.environ["SARIF_SCHEMA"]).read_text("utf-8-sig")))


@pytest.mark.parametrize("flags", [[], ["--diff"], ["--format", "github"]])
def test_a_name_steers_no_terminal_and_no_workflow(fix, flags):
    out = fix(hostile_model(), "out.onnx", *flags).out
    assert "script" in out and "\x1b" not in out
    commands = [line for line in out.splitlines() if line.lstrip().startswith("::")]
    assert all(line.startswith("::notice file=in.onnx,") and "%0A" not in line for line in commands)
    assert len(commands) == 2 * ("github" in flags)


def test_json_keeps_a_name_as_it_is(fix):
    assert json.loads(fix("--check", hostile_model(), "--format", "json").out)["files"][0]["findings"][0]["node"] == (
        HOSTILE_NAME
    )


def in_browser(page):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --dump-dom"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    arguments = [
        CHROMIUM,
        *flags.split(),
        f"--user-data-dir={page.with_suffix('').absolute()}",
        page.absolute().as_uri(),
    ]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, check=True).stdout


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_the_page_shows_names_as_text(fix):
    fix(hostile_model(), "out.onnx", "--report", "report.html")
    shown = in_browser(Path("report.html"))
    assert "<svg" in shown and "&lt;script&gt;" in shown and "the full ONNX check" in shown
    assert not any(part in shown for part in ("<script", "<img", "<title>ran", "href=", "url(http"))


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_the_page_folds_many_repairs(fix):
    fix("--check", large_models.write("faults", 300, Path("many")), "--report", "report.html")
    shown = in_browser(Path("report.html"))
    assert shown.count("<figure>") == 600 and "201 to 300" in shown and "<details open" not in shown

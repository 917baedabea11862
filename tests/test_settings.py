"""Tables of settings for the models that a glob matches."""

import json
import sys
from pathlib import Path

import onnx
import pytest

from fixer.cli import globs

from .support import SOUND, needs, save

IMAGE = "(float[n,3,h,w] x) => (float[n,3,h,w] y) { y = Relu(x) }"


def shape_in(path):
    return [dim.dim_value or dim.dim_param for dim in onnx.load(path).graph.input[0].type.tensor_type.shape.dim]


def checked_targets(ended):
    files = json.loads(ended.out)["files"]
    return {file["input"]["path"]: [(c["name"], c["verdict"]) for c in file["target_checks"]] for file in files}


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("a.onnx", ["a.onnx", "./a.onnx", "ocr/../a.onnx"], ["ocr/a.onnx", "aa.onnx"]),
        ("./*.onnx", ["a.onnx"], ["ocr/a.onnx", "../a.onnx"]),
        ("**/a.onnx", ["a.onnx", "ocr/a.onnx", "ocr/v1/a.onnx"], ["ocr/b.onnx", "../a.onnx"]),
        ("ocr/**", ["ocr/a.onnx", "ocr/v1/a.onnx"], ["a.onnx", "ocr2/a.onnx"]),
        ("ocr", ["ocr/v1/a.onnx"], ["a.onnx"]),
        ("o*/", ["ocr/v1/a.onnx"], ["o.onnx"]),
        ("ocr/*", ["ocr/a.onnx"], ["ocr/v1/a.onnx"]),
        ("../shared/?.onnx", ["../shared/a.onnx"], ["shared/a.onnx"]),
        ("{det,rec}-v[12].onnx", ["det-v1.onnx", "rec-v2.onnx"], ["cls-v1.onnx", "det-v3.onnx"]),
        ("a [old].onnx", ["a [old].onnx"], ["a.onnx"]),
    ],
)
def test_a_glob_starts_at_the_folder_of_the_settings(tmp_path, glob, matching, others):
    folder = tmp_path / "my [project]"
    (folder / "ocr").mkdir(parents=True)
    assert [path for path in matching + others if globs.matches(glob, folder, folder / path)] == matching


def test_a_glob_may_be_absolute(tmp_path):
    assert globs.matches(f"{tmp_path.as_posix()}/store/*.onnx", Path("elsewhere"), tmp_path / "store/a.onnx")


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_a_link_matches_by_its_name_and_by_its_file(tmp_path):
    save(SOUND, tmp_path / "store/blob.onnx")
    (tmp_path / "models").symlink_to("store")
    for name in ("one.onnx", "other.onnx"):
        (tmp_path / name).symlink_to("store/blob.onnx")
    assert globs.matches("one.onnx", tmp_path, tmp_path / "one.onnx")
    assert globs.matches("store/*", tmp_path, tmp_path / "one.onnx")
    assert globs.matches("models/*", tmp_path, tmp_path / "store/blob.onnx")
    assert globs.matches("*.onnx", tmp_path / "models", tmp_path / "store/blob.onnx")
    assert not globs.matches("other.onnx", tmp_path, tmp_path / "one.onnx")


@pytest.mark.parametrize(("name", "head"), [("conf/npu.toml", ""), ("pyproject.toml", "tool.onnx-fixer.")])
def test_later_tables_win_by_key_and_flags_over_all(fix, name, head):
    for model in ("ocr/det.onnx", "ocr/rec.onnx", "other.onnx"):
        save(IMAGE, Path(model))
    Path("conf").mkdir()
    up, flags = ("", []) if head else ("../", ["--config", name])
    Path(name).write_text(
        f"{head}pin = {{ n = 1 }}\n"
        f'[{head}models."{up}ocr/*.onnx"]\npin = {{ h = 8, w = 8 }}\n'
        f'[{head}models."{up}**/rec.onnx"]\npin = {{ w = 32 }}\n'
    )
    for arguments, shape in (
        (["other.onnx"], [1, 3, "h", "w"]),
        (["ocr/det.onnx"], [1, 3, 8, 8]),
        ([Path("ocr/rec.onnx").absolute()], [1, 3, 8, 32]),
        (["ocr/rec.onnx", "--pin", "w=4"], [1, 3, 8, 4]),
    ):
        assert fix(arguments[0], "out.onnx", *arguments[1:], *flags).code == 0
        assert shape_in("out.onnx") == shape


def test_each_model_of_a_check_has_its_own_targets_and_options(fix, flawed_targets):
    for name in "abc":
        save(SOUND, Path(f"models/{name}.onnx"))
    Path("fix.toml").write_text(
        '[models."models/[ab].onnx"]\ntarget = "flawed"\n[models."models/b.onnx"]\ntarget-option.flawed.flaw = "sign"'
    )
    check = ("--check", "models", "--config", "fix.toml", "--format", "json")
    assert list(checked_targets(fix(*check)).values()) == [
        [("flawed", "sound")],
        [("flawed", "refused")],
        [("onnxruntime", "sound")],
    ]
    assert fix(*check, "--target-option", "flawed.flaw=none").code == 0
    assert "is for no target" in fix(*check, "--target-option", "tract.flaw=none").err


@needs("tract")
def test_a_python_is_named_for_some_models(fix):
    for name in "ab":
        save(SOUND, Path(f"{name}.onnx"))
    Path("fix.toml").write_text('target = "tract"\n[models."b.onnx"]\nruntime-python = { tract = "absent/python" }')
    assert fix("--check", "a.onnx", "--config", "fix.toml").code == 0
    ended = fix("--check", "a.onnx", "b.onnx", "--config", "fix.toml")
    assert ended.code == 2 and "absent" in ended.err


def test_the_rest_and_the_format_may_be_set_for_one_model(fix):
    save("(float[n,2] x) => (int64[2,?] y) { h = Relu(x) y = NonZero(h) }", Path("det.onnx"))
    Path("fix.toml").write_text('[models."det.onnx"]\nwithout = "NonZero"\nrest = "tail.onnx"\nformat = "json"')
    assert json.loads(fix("det.onnx", "out.onnx", "--config", "fix.toml").out)["files"][0]["verdict"] == "repaired"
    assert [node.op_type for node in onnx.load("tail.onnx").graph.node] == ["NonZero"]
    ended = fix("--check", "det.onnx", "out.onnx", "--config", "fix.toml")
    assert ended.code == 2 and "pass --format" in ended.err


def test_a_table_that_misses_its_model_is_said(fix):
    Path("fix.toml").write_text('[models."det.onnx"]\nopset = 13')
    ended = fix("--check", save(SOUND, Path("ocr/det.onnx")), "--config", "fix.toml")
    assert ended.code == 0 and '[models."det.onnx"] does not match' in ended.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[models."x*"]\nshap = {}', """[models."x*"]: unknown setting 'shap'; did you mean 'shape'"""),
        ('[models."x*"]\nopset = "13"', """[models."x*"]: the setting 'opset' must be a whole number"""),
        ('[models."x*"]\ntarget = "trakt"', """[models."x*"]: unknown target 'trakt'"""),
        ('[models."x*"]\nshape = { x = [-1] }', """[models."x*"]: the shape of 'x'"""),
        ('[models."x*"]\nignore = "mixed-type"', """[models."x*"]: unknown rule 'mixed-type'"""),
        ("[models.det.onnx]\nopset = 13", 'needs quotes, as in [models."det.onnx"]'),
        ("[models]\nopset = 13", "one table for each glob"),
        ("[[models]]\nopset = 13", "one table for each glob"),
        ('[model."x*"]\nopset = 13', "did you mean 'models'"),
        ('[models."a".models."b"]', "do not nest"),
        ('[models.""]', "no glob"),
        ('[models."!a"]', "negated"),
        ('[models."**.onnx"]', "**/*.onnx"),
        ('[tool.onnx-fixer]\n[models."a"]', '[tool.onnx-fixer.models."GLOB"]'),
    ],
)
def test_a_bad_table_is_an_error_for_every_model(fix, text, message):
    Path("fix.toml").write_text(text)
    ended = fix(save(SOUND, Path("in.onnx")), "out.onnx", "--config", "fix.toml")
    assert ended.code == 2 and message in ended.err

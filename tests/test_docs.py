"""The manual's examples run, and its generated pages are current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from .support import ROOT, STFT_EXPORT

TIMES = re.compile(r"[\d.e-]+ to [\d.e-]+ ms")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [pytest.param(block, id=page.stem) for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


@pytest.fixture
def fix(fix):
    Path("fixtures").mkdir()
    shutil.copy(STFT_EXPORT, "fixtures")
    return fix


@pytest.mark.parametrize("block", blocks("console"))
def test_a_command_prints_what_the_page_shows(block, fix):
    line, _, shown = block.partition("\n")
    printed = fix(*shlex.split(line.removeprefix("$ fix"))).out
    assert TIMES.sub("", printed) == TIMES.sub("", shown)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("block", blocks("python"))
def test_a_program_runs(block, fix):
    if "torch" in block:
        pytest.importorskip("onnxscript")
    exec(block, {})
    assert Path("model.onnx").exists() == ('"model.onnx"' in block)


def test_the_settings_example_is_taken(fix):
    (settings,) = (block.values[0] for block in blocks("toml") if "[tool.onnx-fixer]" in block.values[0])
    Path("pyproject.toml").write_text(settings)
    assert "in tract with the original in onnxruntime at batch=4" in fix(STFT_EXPORT, "out.onnx").out


def test_the_rule_in_the_manual_is_the_example_plugin():
    assert (ROOT / "examples/plugin/example_rules.py").read_text() in (ROOT / "docs/writing-a-rule.md").read_text()


def test_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

import shutil

import pytest

from .support import ROOT, SOUND, command, save

RAISING = """
from fixer.plugin import Rule

class Raising(Rule):
    name = "raising"

    def match(self, node, context):
        raise KeyError("oops")
"""


def install(folder):
    """What pip would write for a plug-in whose module is `example_rules`."""
    (folder / "shop-1.0.dist-info").mkdir()
    (folder / "shop-1.0.dist-info" / "METADATA").write_text("Name: shop\nVersion: 1.0\n")
    (folder / "shop-1.0.dist-info" / "entry_points.txt").write_text("[onnx_fixer.rules]\nshop = example_rules\n")
    return {"PYTHONPATH": str(folder)}


def test_the_example_is_found_by_its_entry_point(tmp_path):
    shutil.copy(ROOT / "examples" / "plugin" / "example_rules.py", tmp_path)
    source = save("(float[n] x) => (float[n] y) { y = Reciprocal(x) }", tmp_path / "in.onnx")
    ended = command(source, tmp_path / "out.onnx", env=install(tmp_path))
    assert ended.returncode == 0 and "no-reciprocal" in ended.stdout and "largest difference 0" in ended.stdout


@pytest.mark.parametrize(
    ("code", "named"), [(RAISING, "'raising' of example_rules"), ("1 / 0", "'shop' (example_rules)")]
)
def test_a_plugin_that_raises_is_named(tmp_path, code, named):
    (tmp_path / "example_rules.py").write_text(code)
    ended = command("--check", save(SOUND, tmp_path / "in.onnx"), env=install(tmp_path))
    assert ended.returncode == 2 and named in ended.stderr and "Traceback" not in ended.stderr

import shutil

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import fixer
from fixer.plugin import Rule
from fixer.rewriter import registry

from .cases import softmax
from .support import ROOT, SOUND, assert_close, command, in_onnxruntime, install, parse, save

RAISING = """
from fixer.plugin import Rule

class Raising(Rule):
    name = "raising"

    def match(self, node, context):
        raise KeyError("oops")
"""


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


def test_the_example_target_gets_a_model_of_its_operators(tmp_path):
    shutil.copytree(ROOT / "examples" / "target" / "tiny_target", tmp_path / "tiny_target")
    env = install(tmp_path, "[onnx_fixer.targets]\ntiny = tiny_target:Tiny\n")
    source = save("(float[n,3] x) => (float[n,3] y) { h = Neg(x) y = Softmax(h) }", tmp_path / "in.onnx")
    ended = command(source, tmp_path / "out.onnx", "--target", "tiny", env=env)
    assert ended.returncode == 0 and "tiny 1.0" in ended.stdout
    fixed, x = onnx.load(tmp_path / "out.onnx"), np.float32([[1, -2, 3]])
    assert fixed.opset_import[0].version == 13 and {"Neg", "Softmax"}.isdisjoint(n.op_type for n in fixed.graph.node)
    assert_close(in_onnxruntime(fixed, {"x": x}), [softmax(-x)])


@pytest.mark.parametrize(("members", "said"), [({"operators": ("Rellu",)}, "Relu"), ({"faults": ("tpye",)}, "type")])
def test_a_mistyped_rule_is_an_error(members, said):
    with pytest.raises(ValueError, match=f"did you mean '{said}'"):
        registry.validate(type("Mistyped", (Rule,), {"name": "mistyped", "faults": (None,)} | members)())


def test_a_value_tells_its_shape_and_type_as_in_graphsurgeon(add_rule):
    seen = []

    class Watching(Rule):
        name = "watching"

        def match(self, node, context):
            seen.append((node.outputs[0].shape[1], node.outputs[0].dtype))

    add_rule(Watching)
    assert fixer.fix(gs.import_onnx(parse(SOUND)), verify="static").sound
    assert seen == [(2, np.float32)]

import shutil

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import fixer
from fixer.plugin import Problem, Repair, Rule, RunRule, dtypes
from fixer.rewriter import registry

from .cases import softmax
from .support import ROOT, SOUND, assert_close, command, in_onnxruntime, install, parse, refusal, save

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


def test_a_plugins_rule_may_look_at_runs(add_rule):
    class NegativeRoot(RunRule):
        name = "negative-root"

        def observe(self, runs):
            for node in (node for node in runs.model.main if node.op == "Sqrt"):
                if any((arrays[node.inputs[0]] < 0).any() for arrays in runs.values(node.inputs)):
                    yield Problem("it reads a negative number", node=node)

    add_rule(NegativeRoot)
    assert refusal("(float[n,9] x) => (float[n,9] y) { h = Neg(x) [root] y = Sqrt(h) }").node == "root"
    assert fixer.fix(parse("(float[n,9] x) => (float[n,9] y) { h = Abs(x) y = Sqrt(h) }")).sound


def test_a_rule_that_changes_a_type_and_states_no_meaning_is_unchecked(add_rule):
    class WholeIndex(Rule):
        name, operators = "whole-index", ("Floor",)

        def match(self, node, context):
            if node.outputs[0].readers[0].op != "Cast":
                return Problem("an index", Repair("cast it", lambda edit: edit.cast_output(node, 0, dtypes.INT64)))

    add_rule(WholeIndex)
    result = fixer.fix(parse("(float[9,2] t, float[n] x) => (float[n,2] y) { i = Floor(x) y = Gather(t, i) }"))
    assert result.verification.unchecked_rewrites == 1


@pytest.mark.parametrize("late", [95, 999])
def test_a_late_rule_sees_its_node_before_that_is_refused(add_rule, late):
    seen = []

    class Late(Rule):
        name, operators, order = "very-late", ("NonZero",), late

        def match(self, node, context):
            seen.append(node.op)

    add_rule(Late)
    refusal("(uint16[n] x) => (int64[1,k] y) { y = NonZero(x) }", ignore="missing-kernel")
    assert seen

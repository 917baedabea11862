"""Which node is blamed, in a runtime whose flaws are known."""

import json
import shutil

import onnx
import pytest

from .support import ROOT, command, install, parse, save

RUNNER = """
from onnx import load as read
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

class Neg(OpRun):
    def _run(self, x):
        return (-x * x.dtype.type(1 + 5e-6),)

class Tanh(OpRun):
    def _run(self, x):
        return (x * 0 + 9,)

def version():
    return "1.0"

def load(path, request):
    model = read(path)
    for node in model.graph.node:
        if node.op_type == "NonZero":
            raise ValueError(f"node {node.name!r} is not supported")
    operators = [node.op_type for node in model.graph.node]
    if operators.count("Reciprocal") > 1:
        raise ValueError("too many reciprocals")
    evaluator = ReferenceEvaluator(model, new_ops=[Neg, Tanh] if "Sin" in operators else [Neg])
    is_stuck = "Atan" in operators and operators[-1] != "Atan"
    return lambda feeds: [y * 0 + 7 if is_stuck else y for y in evaluator.run(request["outputs"], feeds)]
"""
CHAIN = "h0 = Identity(x) " + " ".join(f"h{step + 1} = Neg(h{step})" for step in range(600))


@pytest.fixture
def findings_of(tmp_path):
    shutil.copytree(ROOT / "examples" / "target" / "tiny_target", tmp_path / "tiny_target")
    (tmp_path / "tiny_target" / "runner.py").write_text(RUNNER)
    env = install(tmp_path, "[onnx_fixer.targets]\ntiny = tiny_target:Tiny\n")

    def findings(text, *flags):
        source = save(parse(text, opset=13), tmp_path / "in.onnx")
        ended = command(source, tmp_path / "out.onnx", "--target", "tiny", "--format", "json", *flags, env=env)
        assert ended.returncode == 1, ended.stderr
        return json.loads(ended.stdout)["files"][0]["findings"]

    return findings


def test_rounding_that_adds_up_is_called_so_and_no_node_is_lowered(findings_of):
    (finding,) = findings_of(f"(float[8] x) => (float[8] y) {{ {CHAIN} y = Identity(h600) }}")
    assert "sensitive to rounding" in finding["message"] and "--tolerance" in finding["action"]


def test_rounding_does_not_hide_a_later_node_that_is_plainly_wrong(findings_of, tmp_path):
    findings_of(f"(float[8] x) => (float[8] y) {{ {CHAIN} s = Sin(h600) y = Tanh(s) }}", "--reproducer", tmp_path / "r")
    assert not {"Sin", "Tanh"} <= {node.op_type for node in onnx.load(tmp_path / "r" / "unverified.onnx").graph.node}


def test_a_lowering_that_does_not_help_leaves_the_blame_with_the_users_node(findings_of):
    padding = "h0 = Identity(x) " + " ".join(f"h{step + 1} = Identity(h{step})" for step in range(2000))
    findings = findings_of(f"(float[8] x) => (float[8] y) {{ {padding} c = Atan(h2000) [stuck] y = Relu(c) }}")
    (refused,) = (finding for finding in findings if finding["status"] == "refused")
    assert refused["node"] == "stuck" and "Relu(float[8])" in refused["message"]


def test_a_node_that_the_runtime_names_and_lacks_ends_the_search(findings_of):
    body = "a = Reciprocal(x) b = Reciprocal(a) [lacked] y = NonZero(b)"
    (finding,) = findings_of(f"(float[4] x) => (int64[1,?] y) {{ {body} }}")
    assert finding["node"] == "lacked"

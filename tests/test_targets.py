"""Each runtime, for real. Those that are not installed are skipped."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer
from fixer import limits
from fixer.plugin import RunError
from fixer.runtimes.runtime import Runs, Runtime
from fixer.runtimes.worker import RunLimit
from fixer.testing import run_in

from .cases import of_kind
from .support import SOUND, assert_close, needs, parse, refusal, rules_of, save

TREE = parse(
    """(float[n,2] x) => (float[n,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
    nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0], nodes_values = [0.5, 0.0, 0.0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [3.0, 5.0]>(x) }""",
    imports='"": 18, "ai.onnx.ml": 3',
)
X = np.float32([[0, 0.5], [0, 0.6], [9, -1]])
RUNNING = [pytest.param(name, marks=needs(name)) for name in ("tract", "openvino", "opencv")]
UNIQUE = "(float[n] x) => (float[?] y) { h = Neg(x) [distinct] u = Unique(h) y = Abs(u) }"


def python_of(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} names no Python")


@pytest.mark.parametrize("target", RUNNING)
def test_a_model_that_the_target_runs_stays_as_it_is(target):
    assert fixer.fix(parse(SOUND), target=target).sound


@pytest.mark.parametrize("target", RUNNING)
def test_a_tree_runs_after_fix(target):
    with pytest.raises(RunError):
        run_in(target, TREE, [{"x": X}])
    result = fixer.fix(TREE, target=target)
    assert_close(run_in(target, result.model, [{"x": X}])[0], [np.float32([[3], [5], [3]])])
    assert [(status.name, status.outcome) for status in result.verification.targets] == [(target, "runs")]


@needs("tract")
@pytest.mark.parametrize("rows", ["ConstantOfShape<value = float[1] {2}>(size)", "Expand(twos, size)"])
def test_a_product_of_repeated_rows_runs_in_tract(rows):
    model = parse(
        "(float[n,5,2] x) => (float[n,5,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] twos = {2, 2}>"
        f"{{ size = Shape(x) state = {rows} m = MatMul(state, w) biased = Add(m, twos) y = Add(biased, x) }}"
    )
    x = np.arange(30, dtype=np.float32).reshape(3, 5, 2)
    result = fixer.fix(model, target="tract", strict=True)
    assert rules_of(result) & {"product-before-fill", "repeated-axis"}
    assert_close(run_in("tract", result.model, [{"x": x}])[0], [x + np.float32([10, 14])])


@needs("tensorrt-rtx")
def test_tensorrt_builds_and_says_that_it_ran_nothing():
    result = fixer.fix(TREE, target="tensorrt-rtx")
    assert result.changed and "builds; values checked in onnxruntime only" in str(result)
    assert run_in("tensorrt-rtx", result.model, [{"x": X}]) == []


@needs("tract", "openvino", "opencv")
def test_several_targets_get_one_model(fix):
    targets = "tract,openvino,opencv"
    assert fix(save(TREE, Path("in.onnx")), "out.onnx", "--target", targets).code == 0
    ended = fix("--check", "in.onnx", "out.onnx", "--target", targets)
    rows = {line.split()[0]: line for line in ended.out.splitlines() if line.startswith(("in.onnx ", "out.onnx "))}
    assert rows["in.onnx"].count("after fix") == 3 and "after fix" not in rows["out.onnx"]


def test_an_old_onnxruntime_gets_an_opset_that_it_has():
    python = python_of("FIXER_ONNXRUNTIME_1_15")
    model = parse("(float[n,2] x) => (float[n,2] y) { h = Reshape(x, s) s = Shape(x) y = Relu(h) }", opset=21)
    fixed = fixer.fix(model, runtime_python={"onnxruntime": python}).model
    assert fixed.opset_import[0].version <= 18 and fixed.ir_version <= 9
    assert_close(run_in("onnxruntime", fixed, [{"x": X}], python)[0], [np.maximum(X, 0)])


def test_opencv_4_truncates_after_fix():
    python = python_of("FIXER_OPENCV_4")
    model = parse("(float[n,2] x) => (float[n,2] y) { h = Cast<to = 6>(x) f = Cast<to = 1>(h) y = Add(f, x) }")
    fixed = fixer.fix(model, target="opencv", pin={"n": 3}, runtime_python={"opencv": python}).model
    assert_close(run_in("opencv", fixed, [{"x": X}], python)[0], [np.trunc(X) + X])


@pytest.mark.parametrize("rule", ["scan-direction", "scan-negative-axis"])
def test_an_old_tract_gets_its_workarounds(rule):
    python, case = python_of("FIXER_TRACT_0_22"), next(case for case in of_kind("repair") if case.rule == rule)
    result = fixer.fix(case.build(), target="tract", runtime_python={"tract": python})
    assert rule in rules_of(result)
    for feeds, expected in case.samples():
        assert_close(run_in("tract", result.model, [feeds], python)[0], expected)


def test_a_python_without_the_runtime_is_an_error(tmp_path):
    with pytest.raises(fixer.UsageError, match="nowhere"):
        fixer.fix(parse(SOUND), runtime_python={"onnxruntime": tmp_path / "nowhere"})


def test_a_workaround_for_one_target_reaches_no_other():
    model = parse("(float[n] x) => (int64[1] y) { y = Shape(x) }")
    assert fixer.fix(model, target="tract").changed and fixer.fix(model).sound


def test_a_refusal_names_the_node_and_the_reproducer_shows_it(tmp_path):
    finding = refusal(UNIQUE, target="tract", reproducer=tmp_path)
    assert (finding.rule, finding.node) == ("tract-rejects", "distinct")
    assert "no operator Unique" in finding.message and "Unique(float[n])" in finding.message
    assert "--pin" not in finding.action
    script = tmp_path / "reproduce.py"
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode and "Unique" in ended.stderr and "fixer" not in script.read_text("utf-8")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["Unique"]


@needs("tract")
def test_a_range_near_the_limit_of_int64_is_not_subtracted():
    model = parse(
        f"""(float[n] x) => (bool[?] y) <int64 zero = {{0}}, int64 one = {{1}}, int64 lowest = {{{1 - 2**63}}}> {{
        shape = Shape(x) n = Gather(shape, zero) stop = Add(lowest, n) indices = Range(lowest, stop, one)
        y = Less(indices, n) }}"""
    )
    assert "compared-range" not in rules_of(fixer.fix(model, target="tract", verify="static"))


@needs("tract")
def test_a_lowering_with_a_body_that_the_target_lacks_is_not_taken():
    """The function body of Range is a Loop at an older opset."""
    model = parse(
        """(bool[n,n] keep) => (bool[n,n] y) <int64 zero = {0}, int64 one = {1}, int64[1] a = {0}, int64[1] b = {1}> {
        shape = Shape(keep) n = Gather(shape, zero) indices = Range(zero, n, one)
        columns = Unsqueeze(indices, a) rows = Unsqueeze(indices, b) causal = LessOrEqual(columns, rows)
        y = And(keep, causal) }"""
    )
    result, keep = fixer.fix(model, target="tract", ignore=["compared-range"]), np.ones((4, 4), bool)
    assert "Loop" not in {node.op_type for node in result.model.graph.node}
    assert_close(run_in("tract", result.model, [{"keep": keep}])[0], [np.tril(keep)])


@needs("tract")
def test_a_large_model_that_hangs_is_bisected_only_with_a_time_limit(monkeypatch):
    real_run = Runtime.run

    def hang_on_sin_with_cos(runtime, model, *arguments, **options):
        if runtime.name == "tract" and {"Sin", "Cos"} <= {node.op_type for node in model.graph.node}:
            return Runs(runtime, load_error=RunLimit("it ran past the limit"))
        return real_run(runtime, model, *arguments, **options)

    monkeypatch.setattr(Runtime, "run", hang_on_sin_with_cos)
    text = "(float[3] x) => (float[3] y) { s = Sin(x) c = Cos(s) y = Relu(c) }"
    as_small = fixer.fix(parse(text), target="tract")
    monkeypatch.setattr(limits, "NARROWED_NODES_OF_A_HANG", 1)
    assert "--time-limit" in refusal(text, target="tract").action
    x = np.float32([-2, 0, 1])
    for result in (as_small, fixer.fix(parse(text), target="tract", time_limit=600)):
        assert_close(run_in("tract", result.model, [{"x": x}])[0], [np.cos(np.sin(x))])

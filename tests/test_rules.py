import ast
import contextlib
import functools
import os
import re

import onnx
import onnxruntime
import pytest

import fixer
from fixer.legalize.lowering import Lowering
from fixer.plugin import Rule, RunError
from fixer.rewriter import registry
from fixer.testing import run_in

from . import nesting
from .cases import CASES, of_kind
from .support import ROOT, assert_close, in_onnxruntime, rules_of

REPAIRS = of_kind("repair", "unsafe")
RULES = [rule for rule in registry.all_rules().values() if not isinstance(rule, Lowering)]
# The Loop that a case is put into is not valid in the oldest opsets.
NESTABLE = [
    case
    for case in REPAIRS
    if isinstance(registry.named(case.rule), Rule | Lowering)
    and "domain:" not in case.model
    and case.opset > 6
    and not registry.named(case.rule).is_sweeping
]
# What they repair needs other hardware or an extra, and is in the tests of devices, phones, rescaling and loops.
REPAIRED_ELSEWHERE = (
    *("exact-gelu", "guessed-layout", "kept-layout", "masked-softmax", "stated-sizes", "tiny-floor"),
    "exported-loop",
    "float16-mask",
    "float16-norm",
    "float16-product",
    "float16-range",
    "iteration-number",
    "shared-state",
    "skipped-loop",
    "small-probabilities",
    "unsigned-weights",
)
OLD_TRACT = os.environ.get("FIXER_TRACT_0_22")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fixture(case, tmp_path):
    result = case.check(tmp_path)
    if case.kind in ("repair", "unsafe") and case.arguments.get("target") == "tract":
        for feeds, expected in case.samples():
            assert_close(in_onnxruntime(result.destination, feeds), expected)


@pytest.mark.parametrize("nest", [nesting.in_branches, nesting.in_loop, nesting.in_function])
@pytest.mark.parametrize("case", NESTABLE, ids=str)
def test_repair_works_in_every_scope(case, nest, tmp_path):
    source, fixed = case.write(nest(case.build()), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    arguments = case.arguments | {"verify": "static"} | ({"unsafe": True} if case.kind == "unsafe" else {})
    assert case.rule in rules_of(fixer.fix(source, fixed, **arguments))
    onnx.checker.check_model(fixed, full_check=True)
    for feeds, expected in case.samples():
        assert_close(in_onnxruntime(fixed, feeds), expected)
    assert not fixer.fix(fixed, **arguments).changed


def complaints(case, folder):
    """What the checker and the runtimes say of the fixture as it is."""
    source = case.write(case.build(), folder / "before.onnx")
    try:
        onnx.checker.check_model(source, full_check=True)
    except Exception as error:
        yield str(error)
    feeds, expected = zip(*case.samples()) if case.expect else ([], [])
    with contextlib.suppress(Exception):
        # In this process, so that its warnings show.
        session = onnxruntime.InferenceSession(source)
        for each in feeds:
            session.run(None, each)
    runtimes = [("onnxruntime", None), ("tract", None), *[("tract", OLD_TRACT)] * bool(OLD_TRACT)]
    for target, python in runtimes:
        try:
            for outputs, wanted in zip(run_in(target, source, feeds, python), expected):
                assert_close(outputs, wanted)
        except (RunError, AssertionError) as error:
            yield f"{target}: {error}"


@pytest.mark.parametrize("case", [case for case in REPAIRS if not case.runs_before], ids=str)
def test_fixture_fails_before_its_repair(case, tmp_path):
    target = case.arguments.get("target")
    assert any(text.startswith(target or "") for text in complaints(case, tmp_path))


@pytest.mark.parametrize(
    "rule", [rule for rule in registry.all_rules().values() if rule.cures], ids=lambda rule: rule.name
)
def test_cured_message_is_what_a_tool_prints(rule, tmp_path, capfd):
    cases = [case for case in of_kind("repair", "unsafe", "refuse", "note") if case.rule == rule.name]
    said = " ".join(" ".join(text.split()) for case in cases for text in complaints(case, tmp_path))
    said += "".join(capfd.readouterr())
    assert [message for message in rule.cures if message not in said] == []


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule_has_its_fixtures_and_its_page(rule):
    kinds = {case.kind for case in CASES if case.rule == rule.name}
    assert "keep" in kinds and (len(kinds) > 1 or rule.name in REPAIRED_ELSEWHERE)
    assert all(part in rule.page for part in ("before:", "after:", "Safety:"))
    assert rule.target != "tract" or "need" in rule.page


@functools.cache
def imports(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
    return [(node.level, node.module or "") for node in nodes]


def test_rules_use_the_public_interface_and_import_no_other_rule():
    modules = {type(rule).__module__ for rule in registry.all_rules().values()}
    for path in (ROOT / "rules").rglob("*.py"):
        package = ["fixer_rules", *path.relative_to(ROOT / "rules").parts[:-1]]
        for level, module in imports(path):
            if level:
                assert ".".join([*package[: len(package) - level + 1], module]) not in modules, path
            elif module.startswith("fixer"):
                assert module in ("fixer.plugin", "fixer.target"), path


def runtimes_named_in(source):
    """In its names and texts. Comments and docstrings may say which runtime a fact is from."""
    tree = ast.parse(source)
    docstrings = {n.value for n in ast.walk(tree) if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant)}
    fields = (value for node in ast.walk(tree) if node not in docstrings for _, value in ast.iter_fields(node))
    pattern = (
        r"(?i)(?<![a-z])(onnxruntime|ort(?=_)|tract|openvino|opencv|cv2|tensorrt|qnn|webgpu|rknn|litert|mnn)(?![a-z])"
    )
    return [name for text in fields if isinstance(text, str) for name in re.findall(pattern, text)]


def test_a_runtimes_name_is_found_wherever_it_stands():
    source = 'import cv2\nenv = {"ORT_QUIET": 1}\nsay("use tract here")\nx.openvino\ncontract = 1\n"opencv"'
    assert sorted(runtimes_named_in(source)) == ["ORT", "cv2", "openvino", "tract"]


def test_the_core_names_no_runtime_in_its_code():
    named = {path.name for path in (ROOT / "fixer").rglob("*.py") if runtimes_named_in(path.read_text("utf-8"))}
    # One keeps a released name, and the other recognizes a file format.
    assert named == {"formats.py"}

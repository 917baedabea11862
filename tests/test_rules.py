import onnx
import pytest

import fixer
from fixer.rewriter import registry
from fixer.plugin import Rule

from . import nesting
from .cases import CASES, of_kind
from .support import assert_close, in_onnxruntime, in_tract

REPAIRS = of_kind("repair", "unsafe")
# The Loop that a case is put into is not valid in the oldest opsets.
NESTABLE = [
    case
    for case in REPAIRS
    if isinstance(registry.named(case.rule), Rule) and "domain:" not in case.model and case.opset > 5
]


def fired(result, status):
    return {finding.rule for finding in result.findings if finding.status == status}


def mend(case, model, folder, **options):
    source, fixed = case.write(model, folder / "in.onnx"), folder / "out.onnx"
    arguments = case.arguments | ({"unsafe": True} if case.kind == "unsafe" else {})
    assert case.rule in fired(fixer.fix(source, fixed, **arguments, **options), "repaired")
    onnx.checker.check_model(fixed, full_check=True)
    for feeds, expected in case.samples():
        assert_close(in_onnxruntime(fixed, feeds), expected)
    assert not fixer.fix(fixed, **arguments, verify="static").changed
    return fixed


@pytest.mark.parametrize("case", REPAIRS, ids=str)
def test_repair_gives_what_numpy_gives(case, tmp_path):
    fixed = mend(case, case.build(), tmp_path)
    if case.arguments["target"] == "tract":
        feeds, expected = zip(*case.samples())
        for outputs, wanted in zip(in_tract(fixed, feeds), expected):
            assert_close(outputs, wanted)
        assert case.rule not in fired(fixer.check(tmp_path / "in.onnx"), "repaired")


@pytest.mark.parametrize("nest", [nesting.in_branches, nesting.in_loop, nesting.in_function])
@pytest.mark.parametrize("case", NESTABLE, ids=str)
def test_repair_works_in_every_scope(case, nest, tmp_path):
    mend(case, nest(case.build()), tmp_path, verify="static")


@pytest.mark.parametrize("case", of_kind("keep", "note"), ids=str)
def test_near_miss_comes_out_byte_for_byte(case, tmp_path):
    source = case.write(case.build(), tmp_path / "in.onnx")
    result = fixer.fix(source, tmp_path / "out.onnx", **case.arguments, verify="static")
    assert (tmp_path / "out.onnx").read_bytes() == source.read_bytes()
    assert (case.rule in fired(result, "note")) == (case.kind == "note")


@pytest.mark.parametrize("case", of_kind("refuse", "unsafe"), ids=str)
def test_refusal_names_a_rule_and_writes_nothing(case, tmp_path):
    with pytest.raises(fixer.NotMendedError) as caught:
        fixer.fix(case.write(case.build(), tmp_path / "in.onnx"), tmp_path / "out.onnx", **case.arguments)
    assert (case.refused_by or case.rule) in {
        finding.rule for finding in caught.value.result.findings if finding.remains
    }
    assert ("--unsafe" in str(caught.value)) == (case.kind == "unsafe")
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


@pytest.mark.parametrize("rule", registry.all_rules().values(), ids=lambda rule: rule.name)
def test_rule_has_its_fixtures_and_its_page(rule):
    kinds = {case.kind for case in CASES if case.rule == rule.name}
    assert "keep" in kinds and len(kinds) > 1
    assert all(part in rule.page for part in ("before:", "after:", "Safety:"))
    assert rule.target != "tract" or "need" in rule.page

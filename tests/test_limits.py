"""A hostile model ends quickly and clearly, under a cap on memory and processor time."""

import sys
from pathlib import Path

import pytest

import fixer
from benchmarks import fuzz
from fixer import limits
from fixer.runtimes.installed import Runtimes

from .support import command, parse, save
from .test_writing import ENDLESS

LOCAL = '"": 18, "local": 1'


def _function(name, body):
    return f'<domain: "local", opset_import: [{LOCAL}]> {name} (a) => (b) {{ {body} }}'


def _chain(count, calls):
    functions = (_function(f"f{i}", calls.format(f"local.f{i + 1}")) for i in range(count))
    text = "(float[n] x) => (float[m] y) { y = local.f0(x) }" + " ".join(functions)
    return parse(text + _function(f"f{count}", "b = Neg(a)"), imports=LOCAL)


def _nested(depth):
    model = parse("(bool c, float[n] x) => (float[n] y) { }")
    graph = model.graph
    for _ in range(depth):
        graph = (
            graph.node.add(op_type="If", input=["c"], output=["y"]).attribute.add(name="then_branch", type="GRAPH").g
        )
    graph.name = "innermost"
    return model


def _squared(count):
    nodes = " ".join(f"t{i} = Add(s{i}, one) s{i + 1} = Mul(t{i}, s{i})" for i in range(count))
    body = f"s0 = Shape(x) {nodes} y = ConstantOfShape(s{count})"
    return parse(f"(float[n] x) => (float[?] y) <int64 one = {{1}}> {{ {body} }}")


HOSTILE = {
    "recursive": (lambda: parse(
        "(float[n] x) => (float[n] y) { y = local.f(x) }" + _function("f", "b = local.f(a)"), imports=LOCAL
    ), 2),
    "multiplying": (lambda: _chain(40, "h = {0}(a) b = {0}(h)"), 2),
    "deep": (lambda: _chain(500, "b = {0}(a)"), 2),
    "nested": (lambda: _nested(60), 2),
    "huge constant": (lambda: parse(
        "(float x) => (float[?,?] y) <int64[2] s = {1000000, 1000000}> { c = ConstantOfShape(s) y = Add(c, x) }"
    ), 0),
    "huge expression": (lambda: _squared(200), 0),
    "huge count": (lambda: parse(
        "(float[n] x) => (float[n] y) { y = Scan<num_scan_inputs = 2147483647, body = b (float a) => (float a) {}>(x) }"
    ), 1),
}  # fmt: skip


def _capped():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_model_ends_within_the_caps(tmp_path, name):
    build, code = HOSTILE[name]
    ended = command("--check", save(build(), tmp_path / "in.onnx"), preexec_fn=_capped)
    assert ended.returncode == code and len(ended.stderr.splitlines()) == (code == 2)


def test_a_repair_writes_no_huge_table():
    text = '(float[3] x) => (float[?] y) <int64[2] p = {1000000000, 0}> { y = Pad<mode = "wrap">(x, p) }'
    with pytest.raises(fixer.LimitError, match="constant of 1000000000 elements"):
        fixer.check(parse(text, opset=19), target="tract", verify="static")


def test_a_run_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "RUN_SECONDS", 3)
    with pytest.raises(fixer.VerificationError, match="past the limit of 3 s"):
        fixer.fix(parse(ENDLESS))


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_a_run_past_the_memory_limit_is_stopped():
    with pytest.raises(fixer.VerificationError, match="limit on memory"):
        fixer.fix(HOSTILE["huge constant"][0]())


def test_a_dimension_name_is_never_evaluated(fix):
    model = parse("(float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, x) }")
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "open('evaluated', 'w')"
    assert fix(save(model, Path("in.onnx")), "out.onnx", "--target", "tract").code == 0
    assert not Path("evaluated").exists()


def test_damaged_models_end_verified_or_refused():
    with Runtimes() as runtimes:
        verdicts = {fuzz.verdict(seed, runtimes) for seed in range(500)}
    assert verdicts == {"sound", "repaired", "refused", "unreadable"}


@pytest.mark.parametrize(
    ("text", "imports", "target", "cause"),
    [
        ("(int64[n,2] a) => (int64[n,2] y) { y = MatMul(a, b) }", '"": 18', "tract", "undefined-value"),
        (
            "(float[n] x) => (float y) <int64 i = {0}> { s = SplitToSequence() y = SequenceAt(s, i) }",
            '"": 18',
            "tract",
            "broken-node",
        ),
        (
            "(float[n] x) => (float[n] y) { h = local.f(x) y = Neg(h) }" + _function("f", "b = Neg(a)"),
            f'"": {1 << 40}, "local": 1',
            "spec",
            "broken-node",
        ),
    ],
    ids=["operand never made", "sequence of nothing", "absurd opset"],
)
def test_no_rule_trips_over_a_fault_beside_its_node(text, imports, target, cause):
    result = fixer.check(parse(text, imports=imports), target=target)
    assert not result.ok
    assert cause in [finding.rule for finding in result.findings]

import copy
import io
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
import sympy

import fixer
from fixer.plugin import Dim, algebra

from .support import BROKEN, MENDABLE, SOUND, assert_close, in_onnxruntime, parse, save

X = np.arange(6, dtype=np.float32).reshape(3, 2)
SOURCES = {
    "path": lambda model, folder: save(model, folder / "in.onnx"),
    "text": lambda model, folder: str(save(model, folder / "in.onnx")),
    "bytes": lambda model, _: model.SerializeToString(),
    "buffer": lambda model, _: _filled(model),
    "proto": lambda model, _: model,
}


def _filled(model):
    buffer = io.BytesIO()
    buffer.write(model.SerializeToString())
    return buffer


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_is_mended_silently_and_left_unchanged(kind, tmp_path, capfd):
    model = parse(MENDABLE)
    before = copy.deepcopy(model)
    result = fixer.fix(SOURCES[kind](model, tmp_path))
    assert [(finding.rule, finding.node, finding.operator) for finding in result.repairs] == [
        ("mixed-types", "scale", "Mul")
    ]
    assert result.ok and result.changed and not result.sound and result.destination is None
    assert_close(in_onnxruntime(result.model, {"x": X}), [2 * X])
    assert model == before
    assert capfd.readouterr() == ("", "")


def test_one_run_lists_every_fault():
    model = parse("""(float[n,6] x, float[5,3] w) => (float[n,3] y, float[n,6] z, float[n,6] v) <double s = {2}> {
        [first] y = MatMul(x, w)
        [second] z = Mul(x, s)
        [third] v = Softmax<axis = 4>(z)
    }""")
    with pytest.raises(fixer.NotMendedError) as caught:
        fixer.fix(model)
    assert {(finding.node, finding.status) for finding in caught.value.result.findings} == {
        ("first", "refused"),
        ("second", "repaired"),
        ("third", "refused"),
    }


def test_five_faults_of_five_families_are_mended_in_one_run():
    model = parse("""(float[n,1,4] x) => (float[1,2] y) <double scale = {3}, int64 k = {2}> {
        y, places = TopK(scaled, k)
        scaled = Mul(flat, scale)
        flat = Squeeze<axes = [1]>(x)
    }""")
    result = fixer.fix(model)
    assert {finding.rule for finding in result.repairs} == {
        *("node-order", "attribute-for-input", "mixed-types", "operand-rank", "stale-annotation")
    }
    x = np.random.default_rng(0).random((3, 1, 4), np.float32)
    assert_close(in_onnxruntime(result.model, {"x": x}), [-np.sort(-3 * x[:, 0])[:, :2]])


@pytest.mark.parametrize(
    ("text", "sound", "ok"), [(SOUND, True, True), (MENDABLE, False, True), (BROKEN, False, False)]
)
def test_check_finds_without_raising(text, sound, ok):
    result = fixer.check(parse(text))
    assert (result.sound, result.ok) == (sound, ok)


def test_result_reads_well():
    result = fixer.fix(parse(MENDABLE.replace("[scale]", '["<b>"]')))
    assert "mixed-types at Mul '<b>'" in str(result) and str(result).endswith(
        "Mended with 1 repair; each rewrite checked, run."
    )
    assert "&lt;b&gt;" in result._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "trakt"}, "did you mean 'tract'"),
        ({"ignore": "mixed-type"}, "did you mean 'mixed-types'"),
        ({"select": ["size-as-data"]}, "needs the target 'tract'"),
        ({"dims": {"m": 2}}, "the inputs have n"),
        ({"inputs": {"z": X}}, "'z'"),
        ({"expect": [X]}, "need the inputs"),
        ({"inputs": [X], "verify": "static"}, "need a run"),
    ],
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(fixer.UsageError, match=message):
        fixer.fix(parse(MENDABLE), **arguments)


def test_ignored_rule_leaves_its_fault():
    with pytest.raises(fixer.NotMendedError):
        fixer.fix(parse(MENDABLE), ignore="mixed-types")


def imported_after(code):
    script = f"import sys\ntry:\n {code}\nexcept SystemExit: pass\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_fixed_sizes_need_no_sympy():
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[2] x) => (float[2] y) <double c = {1}> { y = Add(x, c) }'
    modules = imported_after(f"import fixer, onnx; assert fixer.fix(onnx.parser.parse_model({text!r})).changed")
    assert "fixer.inference.walker" in modules and "sympy" not in modules


def test_a_dimension_is_a_number_or_an_expression():
    size = algebra.floordiv(algebra.input_symbol("n"), 2)
    assert isinstance(size, algebra.FloorDiv) and algebra.Expr is sympy.Expr
    assert [isinstance(each, Dim) for each in (size, 3, "n")] == [True, True, False]


def test_the_library_imports_no_runtime():
    modules = imported_after("from fixer import fix, check, infer")
    assert "onnx" in modules and not modules & {"torch", "onnxruntime", "tract"}


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_imports_nothing_heavy(flag):
    modules = imported_after(f"from fixer.cli.main import main; main([{flag!r}])")
    assert "fixer.cli.main" in modules and not modules & {"onnx", "sympy", "numpy"}


def _mend_or_refuse(text):
    return fixer.fix(parse(text))


def test_results_and_errors_come_back_from_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(_mend_or_refuse, MENDABLE).result()
        error = pool.submit(_mend_or_refuse, BROKEN).exception()
    assert (
        "Mended with 1 repair" in str(result) and result.model.graph.initializer[0].data_type == onnx.TensorProto.FLOAT
    )
    assert isinstance(error, fixer.NotMendedError) and error.result.findings[0].node == "product"

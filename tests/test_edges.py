"""Odd files, paths and old opsets that users have met."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixer

from .support import MENDABLE, SOUND, assert_close, command, in_onnxruntime, parse, refusal, save

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX paths")
X = np.random.default_rng(0).standard_normal((2, 3, 4, 5), np.float32)


@posix
def test_a_model_is_read_from_standard_input(tmp_path):
    with save(MENDABLE, tmp_path / "in.onnx").open("rb") as stream:
        assert command("/dev/stdin", tmp_path / "out.onnx", stdin=stream).returncode == 0
    assert fixer.check(tmp_path / "out.onnx").sound


@posix
def test_a_link_is_written_through_and_a_folder_is_an_error(fix):
    source = save(MENDABLE, Path("in.onnx"))
    Path("link.onnx").symlink_to("real.onnx")
    assert fix(source, "link.onnx").code == 0 and Path("link.onnx").is_symlink() and fixer.check("real.onnx").sound
    assert fix(source, "new/").code == 2 and not Path("new").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_no_text(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "in.onnx").write_bytes(parse(MENDABLE).SerializeToString())
    assert fixer.fix(folder / "in.onnx", folder / "out.onnx").verification.assurance == "checked"


def test_no_model_is_written_where_the_report_cannot_be(fix):
    assert fix(save(MENDABLE, Path("in.onnx")), "out.onnx", "--report", "nowhere/report.html").code == 2
    assert not Path("out.onnx").exists()


def test_an_overlong_name_is_an_error(fix):
    assert fix("x" * 5000, "out.onnx").code == fix(save(SOUND, Path("in.onnx")), "x" * 5000).code == 2


def test_a_rank_of_70_is_no_crash():
    shape = ",".join("1" * 70)
    assert fixer.fix(parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")).ok


@pytest.mark.parametrize("array", [np.zeros((1, 2), "f,i"), [[1.0, 2.0], [3.0]]], ids=["structured", "ragged"])
def test_an_input_that_is_no_tensor_is_an_error(array):
    with pytest.raises(fixer.FixerError, match="a given array is"):
        fixer.fix(parse(SOUND), inputs={"x": array})


def with_external_data(folder, *references):
    model = parse("(float[2] x) => (float[2] y) { h = Add(x, a) y = Mul(h, b) }")
    (folder / "w.bin").write_bytes(np.float32([1, 2, 3, 4]).tobytes())
    for name, entries in zip("ab", references):
        tensor = model.graph.initializer.add(name=name, dims=[2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    return folder / "in.onnx"


def test_one_data_file_under_two_spellings_and_a_length_of_0(tmp_path):
    source = with_external_data(tmp_path, {"location": "w.bin", "length": 0}, {"location": "./w.bin", "offset": 8})
    (tmp_path / "out").mkdir()
    fixed = fixer.fix(source, tmp_path / "out" / "model.onnx").destination
    assert_close(in_onnxruntime(fixed, {"x": np.float32([1, 1])}), [np.float32([6, 12])])


def test_a_length_that_is_too_long_is_an_error(tmp_path):
    with pytest.raises(fixer.ReadError, match="has length 12"):
        fixer.check(with_external_data(tmp_path, {"location": "w.bin", "length": 12}, {"location": "w.bin"}))


@pytest.mark.parametrize(
    ("opset", "attributes", "axes"), [(13, "", (0, 2, 3)), (7, "<across_channels = 1>", (0, 1, 2, 3))]
)
def test_mean_variance_normalization(opset, attributes, axes):
    text = f"(float[2,3,4,5] x) => (float[2,3,4,5] y) {{ y = MeanVarianceNormalization{attributes}(x) }}"
    fixed = fixer.fix(parse(text, opset)).model
    onnx.checker.check_model(fixed, full_check=True)
    assert_close(in_onnxruntime(fixed, {"x": X}), [(X - X.mean(axes, keepdims=True)) / X.std(axes, keepdims=True)])


def test_raising_the_opset_keeps_a_float_mask_and_a_direction():
    dropout = parse("(float[n] x) => (float[n] y, float[n] mask) { y, mask = Dropout(x) }", 7)
    assert fixer.fix(dropout, opset=13, verify="static").model.graph.output[1].type.tensor_type.elem_type == 1
    gru = parse("(float[2,1,1] x, float[1,3,1] w) => (float[1,1,1] h) { , h = GRU<hidden_size = 1>(x, w, w) }", 1)
    (node,) = fixer.fix(gru, opset=14, verify="static").model.graph.node
    assert all(attribute.s != b"foward" for attribute in node.attribute)


def test_a_missing_kernel_raises_no_opset_in_vain():
    model = parse("(int64[n] x) => (double[n,3] y) <int64 d = {3}, double[2] v = {0, 1}> { y = OneHot(x, d, v) }", 13)
    fixed = fixer.fix(model).model
    assert fixed.opset_import[0].version == 13
    assert_close(in_onnxruntime(fixed, {"x": np.array([2, 0])}), [np.eye(3)[[2, 0]]])


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ('Pad<mode = "mirror">(x, places)', "must be one of"),
        ("ConvTranspose<group = 0>(x, x)", "must be positive"),
        ("Conv<kernel_shape = [2, 2]>(x, x)", "kernel_shape must match"),
        ("GatherND(x, far)", "long enough for the index 9"),
        ("Tile(x, negative)", "negative count"),
    ],
)
def test_a_broken_contract_is_refused_with_its_node_and_cause(node, cause):
    constants = "<int64[8] places = {0, 0, 0, 0, 0, 0, 0, 0}, int64[1] far = {9}, int64[4] negative = {1, 1, 1, -1}>"
    finding = refusal(f"(float[2,3,4,5] x) => (float[?,?,?,?] y) {constants} {{ [broken] y = {node} }}")
    assert finding.node == "broken" and cause in finding.message

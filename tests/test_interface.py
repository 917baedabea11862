"""`--rename`, `--pixels`, and images as inputs."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from PIL import Image

import fixer
from benchmarks import conversions
from fixer.judge.inputs import images
from fixer.signature import pixels, renaming

from .support import MENDABLE, ROOT, in_onnxruntime, parse, refusal, rules_of, save

BRANCHING = """(float[n,2] a, float[n,2] b, bool c) => (float[n,2] y, float["2*n",2] z) <float[n,2] d> {
    d = Sub(a, b)
    y = If(c) <then_branch = t () => (float[n,2] r) { r = Mul(a, d) },
        else_branch = e () => (float[n,2] s) { s = Neg(b) }>
    z = Concat<axis = 0>(y, a) }"""
A, B = np.array([[[1, 2]], [[5, 3]]], np.float32)


def names_of(ports):
    return [port.name for port in ports]


def dims_of(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_names_change_in_subgraphs_and_in_sums():
    asked = {"a": "left", "y": "out", "n": "batch"}
    result = fixer.fix(parse(BRANCHING), rename=asked)
    graph = result.model.graph
    assert (names_of(graph.input), names_of(graph.output)) == (["left", "b", "c"], ["out", "z"])
    declared = (*graph.output, *graph.value_info, *graph.node[1].attribute[0].g.output)
    assert [dims_of(port)[0] for port in declared] == ["batch", "2*batch", "batch", "batch"]
    assert in_onnxruntime(result.model, {"left": A, "b": B, "c": np.array(True)})[0].tolist() == (A * (A - B)).tolist()
    assert any(each.subject == "the new interface" for each in result.verification.comparisons)
    assert fixer.fix(result.model, rename=asked).sound


def test_two_names_are_swapped_and_given_arrays_keep_the_old_ones():
    feeds = {"a": A, "b": B, "c": np.array(True)}
    result = fixer.fix(parse(BRANCHING), rename={"a": "b", "b": "a"}, inputs=feeds, expect={"y": A * (A - B)})
    assert in_onnxruntime(result.model, feeds | {"a": B, "b": A})[0].tolist() == (A * (A - B)).tolist()


@pytest.mark.parametrize("names", [("a", "n", "c", "d"), ("left", "batch", "switch", "gap")], ids=["old", "new"])
def test_other_flags_take_either_name(names):
    value, dimension, switch, inner = names
    result = fixer.fix(
        parse(BRANCHING),
        rename={"a": "left", "n": "batch", "c": "switch", **({"d": "gap"} if inner == "d" else {})},
        range={value: (0, 1)},
        pin={dimension: 1},
        set={switch: True},
        outputs=["y", "d"],
    )
    assert [dims_of(port) for port in result.model.graph.input] == [[1, 2], [1, 2]]
    assert names_of(result.model.graph.output) == ["y", "gap" if inner == "d" else "d"]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"a": "b"}, "another value"),
        ({"a": "d"}, "another value"),
        ({"a": "r"}, "another value"),
        ({"a": "q", "b": "q"}, "both 'a' and 'b'"),
        ({"d": "q"}, "inside the model"),
        ({"aa": "q"}, "did you mean 'a'"),
        ({"n": "4"}, "--pin"),
        ({"a": ""}, "printable"),
    ],
)
def test_a_clash_is_an_error(asked, said):
    with pytest.raises(fixer.UsageError, match=said):
        fixer.fix(parse(BRANCHING), rename=asked)


@pytest.mark.parametrize(("dims", "asked"), [("n,m", {"n": "m"}), ('"?","?"', {"?": "n"})])
def test_two_dimensions_never_become_one(dims, asked):
    with pytest.raises(fixer.UsageError):
        fixer.fix(parse(f"(float[{dims}] x) => (float[{dims}] y) {{ y = Relu(x) }}"), rename=asked)


def test_a_broken_model_is_renamed_and_mended():
    result = fixer.fix(parse(MENDABLE), rename={"x": "in"})
    assert in_onnxruntime(result.model, {"in": A})[0].tolist() == (2 * A).tolist()


@pytest.mark.parametrize("more", [{}, {"outputs": "d"}, {"set": {"c": True}}], ids=str)
def test_a_wrong_renaming_is_refused(more, monkeypatch):
    assert fixer.fix(parse(BRANCHING), rename={"a": "p", "b": "q"}, **more).ok
    rename = renaming._values
    monkeypatch.setattr(renaming, "_values", lambda _, edit: rename({"a": "q", "b": "p"}, edit))
    assert "the new interface" in refusal(BRANCHING, rename={"a": "p", "b": "q"}, **more).message


MEAN, STD = np.array([124, 116, 104]), np.array([58, 57, 59])
PHOTO = np.random.default_rng(0).integers(0, 256, (1, 5, 6, 3), np.uint8)
KERNELS = np.random.default_rng(1).standard_normal((8, 3, 3, 3)).astype(np.float32) / 4


def passing(shape, kind="float", opset=18):
    return parse(f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Neg(x) }}", opset)


def classifier(shape="n,3,5,6"):
    model = parse(
        f"(float[{shape}] x) => (float[n,8] y) {{ c = Conv(x, w) r = Relu(c) p = GlobalMaxPool(r) y = Flatten(p) }}"
    )
    model.graph.initializer.append(from_array(KERNELS, "w"))
    return model


def classified(image):
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))
    return np.einsum("nhwcij,ocij->nohw", windows, KERNELS).max((2, 3)).clip(0)


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("kind", ["float", "double", "float16"])
@pytest.mark.parametrize(
    ("shape", "axes"), [("n,3,5,6", "nchw"), ("n,h,w,3", "nhwc"), ("3,h,w", "chw"), ("5,6,3", "hwc")]
)
def test_an_input_takes_pixels(shape, axes, kind, opset):
    asked = {"pixels": "x", "mean": MEAN, "std": "58,57,59", "bgr": True}
    result = fixer.fix(passing(shape, kind, opset), **asked)
    wanted = np.einsum(f"nhwc->{axes}", (PHOTO[..., ::-1] - MEAN) / STD)
    np.testing.assert_allclose(in_onnxruntime(result.model, {"x": PHOTO})[0], -wanted, rtol=1e-3)
    assert "is now uint8" in result.interface_changes[0]
    assert fixer.fix(result.model, **asked).sound


@pytest.mark.parametrize("shape", ["n,1,5,6", "n,5,6,1", "n,5,6"])
def test_by_default_it_divides_by_255(shape):
    (got,) = in_onnxruntime(fixer.fix(passing(shape), pixels="x").model, {"x": PHOTO[..., :1].copy()})
    np.testing.assert_allclose(got.ravel(), PHOTO[..., 0].ravel() / -255, rtol=1e-6)


@pytest.mark.parametrize("declared", ["n,5,6", "1,5,6"])
@pytest.mark.parametrize("shape", ["3,5,6", "3,5,6,1"])
def test_a_gray_batch_is_not_taken_for_channels(declared, shape):
    result = fixer.fix(passing(declared), pixels="x", shape={"x": shape})
    assert dims_of(result.model.graph.input[0]) == [3, 5, 6, 1]


def test_a_convolution_tells_where_the_channels_are():
    result = fixer.fix(classifier("n,c,5,3"), pixels="x")
    assert dims_of(result.model.graph.input[0]) == ["n", 5, 3, 3]


@pytest.mark.parametrize("shape", [(1, 3, 5, 6), (1, 5, 6, 3)], ids=["old", "new"])
def test_the_new_nodes_meet_the_other_demands(shape):
    asked = {"opset": 11, "without": "int64,Div", "shape": {"x": shape}, "precision": "float16", "target": "tract"}
    result = fixer.fix(classifier("n,3,h,w"), pixels="x", rename={"x": "image"}, bgr=True, **asked)
    assert "Div" not in {node.op_type for node in result.model.graph.node}
    assert dims_of(result.model.graph.input[0]) == [1, 5, 6, 3]
    (got,) = in_onnxruntime(result.model, {"image": PHOTO})
    np.testing.assert_allclose(got, classified(PHOTO[..., ::-1] / 255), atol=5e-3)


@pytest.mark.parametrize(
    ("model", "asked", "said"),
    [
        (passing("n,7"), {}, "3 or 4 axes"),
        (passing("n,7,8,9"), {}, "no axis has"),
        (passing("n,3,5,6", "int64"), {}, "image of floats"),
        (passing("n,3,5,6"), {"mean": (1, 2)}, "2 numbers"),
        (passing("n,3,5,6"), {"std": 0}, "above 0"),
        (passing("n,3,5,6"), {"std": "a"}, "one number"),
        (passing("n,3,5,6"), {"mean": 0.5, "std": 0.5}, "--mean 127.5 --std 127.5"),
        (passing("n,1,5,6"), {"bgr": True}, "one channel"),
        (passing("n,3,5,6"), {"range": {"x": (0, 1)}}, "0 to 255"),
        (passing("n,3,5,6"), {"pixels": "z"}, "unknown input"),
        (passing("n,3,5,6"), {"pixels": (), "mean": 3}, "--pixels"),
    ],
)
def test_what_is_no_image_is_an_error(model, asked, said):
    with pytest.raises(fixer.UsageError, match=said):
        fixer.fix(model, **{"pixels": "x", **asked})


def test_other_numbers_on_a_second_run_are_an_error():
    once = fixer.fix(classifier(), pixels="x", mean=MEAN).model
    with pytest.raises(fixer.UsageError, match="takes pixels already"):
        fixer.fix(fixer.fix(once, rename={"x": "image"}).model, pixels="image", mean=0, std=255)
    assert fixer.fix(once, pixels="x", against=classifier()).sound


def test_a_second_run_takes_the_old_names_in_other_flags():
    asked = {"rename": {"x": "image", "n": "batch"}, "pixels": "x", "dims": {"n": 1}, "inputs": {"x": PHOTO}}
    again = fixer.fix(fixer.fix(classifier(), **asked).model, **asked)
    assert again.sound and rules_of(again, "note") == {"rename"}


@pytest.mark.parametrize("more", [{}, {"outputs": "r"}, {"precision": "float16"}], ids=str)
def test_a_wrong_preprocessing_is_refused(more, monkeypatch):
    nodes = pixels.Front._nodes
    monkeypatch.setattr(pixels.Front, "_nodes", lambda *given: given[1].add("Abs", nodes(*given)))
    assert "numpy" in refusal(classifier(), pixels="x", mean=MEAN, **more).message


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, array in enumerate(np.random.default_rng(2).integers(0, 256, (8, 5, 6, 3), np.uint8)):
        Image.fromarray(array).resize((12 + number, 10)).save(folder / f"{number}.{'JPG' if number % 2 else 'png'}")
    (folder / "notes.txt").write_text("no image")
    return folder


@pytest.mark.parametrize(("shape", "rows"), [("n,3,5,6", 8), ("n,3,h,w", 8), ("3,3,5,6", 9)])
def test_a_folder_of_photographs_checks_a_conversion(shape, rows, photos):
    result = fixer.fix(classifier(shape), pixels="x", inputs=photos, precision="float16", metric="cosine=0.999")
    assert {each.samples for each in result.verification.measurements if each.given} == {rows}


def test_an_image_is_what_the_model_gets(tmp_path):
    Image.fromarray(PHOTO[0]).save(path := tmp_path / "photo.png")
    assert fixer.fix(classifier(), pixels="x", inputs=path, expect=[classified(PHOTO / 255)]).ok
    assert refusal(classifier(), pixels="x", bgr=True, inputs=path, expect=[classified(PHOTO / 255)])


def test_images_as_cameras_and_scanners_save_them(tmp_path):
    turned, exif = Image.fromarray(PHOTO[0]).transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[0x0112] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(PHOTO[0]).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(PHOTO[0, ..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert images._read(tmp_path / "turned.png", None, None, 3).tolist() == PHOTO[0].tolist()
    assert images._read(tmp_path / "alpha.png", None, None, 3).tolist() == PHOTO[0].tolist()
    assert images._read(tmp_path / "deep.png", None, None, 1).tolist() == PHOTO[0, ..., :1].tolist()
    assert images._read(tmp_path / "alpha.png", 10, None, 3).shape == (10, 12, 3)


@pytest.mark.filterwarnings("ignore")
def test_a_quantization_is_mended_on_photographs(photos):
    full = classifier()
    badly_calibrated = conversions.quantized(full, [{"x": np.full((1, 3, 5, 6), 40, np.float32)}])
    asked = {"pixels": "x", "against": full, "inputs": photos, "metric": "relative=0.02", "rename": {"y": "scores"}}
    result = fixer.fix(badly_calibrated, **asked)
    assert rules_of(result) > {"pixels", "rename"}
    got, wanted = in_onnxruntime(result.model, {"x": PHOTO})[0], classified(PHOTO / 255)
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


def test_bad_images_get_a_clear_error(fix, photos, tmp_path, monkeypatch):
    source = save(classifier(), tmp_path / "in.onnx")
    assert "--pixels" in fix(source, "out.onnx", "--inputs", photos).err
    assert "--pixels" in fix(source, "out.onnx", "--inputs", photos / "0.png").err
    assert fix(source, photos / "0.png", "--pixels", "x", "--inputs", photos).code == 2
    (photos / "cut.png").write_bytes((photos / "0.png").read_bytes()[:60])
    assert "cut.png" in fix(source, "out.onnx", "--pixels", "x", "--inputs", photos).err
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "[images]" in fix(source, "out.onnx", "--pixels", "x", "--inputs", photos).err
    assert not Path("out.onnx").exists()


def test_each_is_a_setting_that_other_models_may_not_need(fix, tmp_path):
    settings = (
        'rename = { y = "scores", absent = "other" }\npixels = ["x", "z"]\nmean = [124, 116, 104]\nstd = 58\nbgr = true'
    )
    (tmp_path / "pyproject.toml").write_text(f"[tool.onnx-fixer]\n{settings}")
    assert fix(save(classifier(), tmp_path / "in.onnx"), "out.onnx").code == 0
    assert names_of(onnx.load("out.onnx").graph.output) == ["scores"]
    (got,) = in_onnxruntime("out.onnx", {"x": PHOTO})
    np.testing.assert_allclose(got, classified((PHOTO[..., ::-1] - MEAN) / 58), rtol=1e-4)
    assert fix("--check", "out.onnx").code == 0


def recipes():
    text = (ROOT / "docs" / "recipes.md").read_text("utf-8")
    return re.findall(r"^fix (model\.onnx .*--(?:rename|pixels|precision) .*)$", text, re.MULTILINE)


@pytest.mark.parametrize("line", recipes())
def test_a_recipe_runs(line, fix, photos):
    model = fixer.fix(classifier(), rename={"x": "pixel_values", "y": "logits", "n": "batch"}).model
    save(model, photos.parent / "model.onnx")
    arguments = line.split()
    assert fix(*arguments).code == 0
    assert onnx.load(arguments[1]) != model


def test_each_flag_has_a_recipe():
    assert {"--rename", "--pixels", "--mean", "--std", "--bgr", "--precision", "--inputs"} <= set(
        " ".join(recipes()).split()
    )

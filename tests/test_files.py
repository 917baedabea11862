"""Reading, and what survives a repair."""

import copy
import random
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

import fixer
from benchmarks.fuzz import damage_bytes
from fixer import limits
from fixer.files import wire
from fixer.files.protos import tensors

from .support import MENDABLE, SOUND, in_onnxruntime, parse, save, weighted

X = np.ones((3, 2), np.float32)


def external(path, model=None, **options):
    model = model or weighted()[0]
    return save(model, path, **{"save_as_external_data": True, "location": "weights.bin"} | options)


def relocated(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[-1].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def test_all_but_the_repair_survives():
    model = parse(
        """(float[n,2] x, float[2] bias, seq(float[2]) items, map(int64, float) table)
        => (float[n,2] y, seq(float[2]) same, float[2] half) <double s = {2}, float[2] bias = {1, 2}> {
            [scale] y = Mul(x, s)
            [pass] same = Identity(items)
            half = shop.Halve(bias)
        }
        <domain: "shop", opset_import: ["": 21]> Halve (a) => (b) {
            k = Constant<value_float = 0.5>() b = Mul(a, k)
        }""",
        imports='"": 21, "shop": 1',
    )
    graph = model.graph
    model.doc_string, model.producer_name, graph.doc_string, graph.node[0].doc_string = "a", "b", "c", "d"
    for holder in (model, graph, graph.node[0], graph.input[0], graph.initializer[0]):
        holder.metadata_props.add(key="origin", value="ünchanged")
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.initializer.append(helper.make_tensor("nibbles", TensorProto.INT4, [3], [1, -2, 3]))
    values, places = helper.make_tensor("sparse", 1, [1], [5]), helper.make_tensor("", 7, [1], [2])
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4]))
    result = fixer.fix(model, target="spec", verify="static").model
    assert result.graph.initializer[0].data_type == TensorProto.FLOAT
    assert result.graph.initializer[0].metadata_props == graph.initializer[0].metadata_props
    result.graph.initializer[0].CopyFrom(graph.initializer[0])
    assert result == model


def test_a_field_of_a_later_onnx_survives(tmp_path):
    unknown = b"\xfa\x3f\x03new"
    fixer.fix(parse(MENDABLE).SerializeToString() + unknown, tmp_path / "out.onnx", verify="static")
    assert unknown in (tmp_path / "out.onnx").read_bytes()


@pytest.mark.parametrize("text", [SOUND, MENDABLE])
@pytest.mark.parametrize("layout", [{}, {"all_tensors_to_one_file": False}, {"location": "data/größe 1.bin"}])
def test_external_data_follows_the_model(tmp_path, text, layout):
    model, weight = weighted(text)
    (tmp_path / "ein ordner" / "data").mkdir(parents=True)
    (tmp_path / "模型").mkdir()
    source, fixed = external(tmp_path / "ein ordner" / "in.onnx", model, **layout), tmp_path / "模型" / "out.onnx"
    fixer.fix(source, fixed)
    source.parent.rename(tmp_path / "gone")
    assert np.array_equal(in_onnxruntime(fixed, {"x": X})[1], weight)
    assert text == MENDABLE or fixed.read_bytes() == (tmp_path / "gone" / "in.onnx").read_bytes()


def test_other_data_of_the_same_name_is_kept(tmp_path):
    (first, _), (second, weight) = weighted(seed=1), weighted(seed=2)
    external(tmp_path / "out" / "other.onnx", first)
    before = (tmp_path / "out" / "weights.bin").read_bytes()
    result = fixer.fix(external(tmp_path / "in.onnx", second), tmp_path / "out" / "fixed.onnx")
    assert (tmp_path / "out" / "weights.bin").read_bytes() == before and "weights.1.bin" in str(result)
    assert np.array_equal(in_onnxruntime(result.destination, {"x": X})[1], weight)


def test_a_hub_cache_of_links_works(tmp_path):
    external(tmp_path / "blobs" / "model.onnx")
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("model.onnx", "a1"), ("weights.bin", "b2")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    fixer.fix(tmp_path / "snapshot" / "model.onnx", tmp_path / "out.onnx")
    assert np.array_equal(in_onnxruntime(tmp_path / "out.onnx", {"x": X})[1], weighted()[1])


def test_a_repair_past_the_size_of_a_protobuf_spills_the_weights(tmp_path, monkeypatch):
    model, weight = weighted()
    source = save(model, tmp_path / "in.onnx")
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", source.stat().st_size // 2)
    fixer.fix(source, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 1000
    assert np.array_equal(in_onnxruntime(tmp_path / "out.onnx", {"x": X})[1], weight)


@pytest.mark.parametrize("suffix", [".textproto", ".json", ".onnxtxt"])
def test_text_formats_work_both_ways(fix, suffix):
    binary = save(MENDABLE, Path("in.onnx"))
    assert fix(binary, f"out{suffix}").code == 0
    assert fix(f"out{suffix}", f"again{suffix}").code == fix(f"out{suffix}", "out.onnx").code == 0
    assert Path(f"again{suffix}").read_bytes() == Path(f"out{suffix}").read_bytes()
    assert np.array_equal(in_onnxruntime("out.onnx", {"x": X})[0], 2 * X)


def _zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "")


DAMAGE = {
    "No such file": Path.unlink,
    "is empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:70]),
    "git lfs pull": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"),
    "torch checkpoint": _zipped,
    ".ort format": lambda path: path.write_bytes(b"\x14\0\0\0ORTM" + bytes(20)),
    "not UTF-8": lambda path: path.write_bytes(path.read_bytes().replace(b"scale", b"sc\xe4le")),
    "is missing from": lambda path: path.with_name("weights.bin").unlink(),
    "has 4 bytes": lambda path: path.with_name("weights.bin").write_bytes(b"1234"),
    "needs 160008": lambda path: relocated(path, offset=8),
    "no size": lambda path: relocated(path, length=-1),
    "must be a relative path": lambda path: relocated(path, location=path.with_name("weights.bin").absolute()),
    "inside the model's folder": lambda path: relocated(path, location="../model/weights.bin"),
    "link that leaves": lambda path: path.with_name("weights.bin").symlink_to(
        path.with_name("weights.bin").rename("elsewhere.bin").absolute()
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_unreadable_file_gets_one_clear_line(fix, message):
    DAMAGE[message](external(Path("model/in.onnx")))
    ended = fix("model/in.onnx", "out.onnx")
    assert ended.code == 2 and message in ended.err and len(ended.err.splitlines()) == 1
    assert not Path("out.onnx").exists()


def test_pickled_arrays_are_refused(fix):
    np.savez("inputs.npz", x=np.array([{}], object))
    ended = fix(save(SOUND, Path("in.onnx")), "out.onnx", "--inputs", "inputs.npz")
    assert ended.code == 2 and "inputs.npz" in ended.err


def _parsed(data):
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        return None


def test_the_wire_reader_agrees_with_protobuf(monkeypatch):
    monkeypatch.setattr(wire, "PARK_FROM", 32)
    model = weighted(count=12)[0]
    model.graph.node.append(helper.make_node("If", ["c"], ["z"], then_branch=copy.deepcopy(model.graph)))
    chance, parked = random.Random(0), 0
    for _ in range(5000):
        data, parking = damage_bytes(model.SerializeToString(), chance), wire.Parking()
        ours, theirs = _parsed(parking.strip(data, data)), _parsed(data)
        assert (ours is None) == (theirs is None)
        if ours is not None:
            parked += any(map(parking.span_of, tensors(ours)))
            pieces = parking.restore(ours.SerializeToString())
            assert _parsed(b"".join(p if isinstance(p, bytes) else p.read() for p in pieces)) == theirs
    assert parked > 1000


@pytest.mark.parametrize("flag", ["OUT", "--rest"])
def test_the_reference_is_never_overwritten(flag, fix, tmp_path):
    source, reference = save(MENDABLE, tmp_path / "in.onnx"), save(SOUND, tmp_path / "reference.onnx")
    before, files = reference.read_bytes(), [reference] if flag == "OUT" else ["out.onnx", flag, reference]
    assert "is the reference" in fix(source, *files, "--against", reference).err
    assert reference.read_bytes() == before

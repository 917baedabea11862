"""`fix --info`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks import fuzz

from .support import BROKEN, SOUND, STFT_EXPORT, parse, save, weighted
from .test_reports import HOSTILE_NAME, hostile_model

NESTED = """(int64[n] ids, bool c) => (float[n,2] y) <float[3,2] table = {1, 2, 3, 4, 5, 6}> {
    h = Gather(table, ids)
    g = com.microsoft.Gelu(h)
    y = If(c) <
        then_branch = a () => (float[n,2] t) { t = local.f(g) },
        else_branch = b () => (float[n,2] e) { k = Constant<value_ints = [0, 2]>() r = Neg(g) e = Reshape(r, k) }
    >
}
<domain: "local", opset_import: ["": 18]> f (a) => (b) { b = Neg(a) }"""


@pytest.fixture
def info(fix):
    def described(path):
        ended = fix("--info", path, "--format", "json")
        assert ended.code == 0, ended.err
        return json.loads(ended.out)

    return described


def test_it_counts_in_subgraphs_and_functions_and_starts_no_runtime(info, monkeypatch):
    monkeypatch.setattr("fixer.runtimes.runtime.Runtime._ask", None)
    found = info(save(parse(NESTED, imports='"": 18, "local": 1, "com.microsoft": 1'), Path("in.onnx")))
    assert found["opsets"] == {"ai.onnx": 18, "local": 1, "com.microsoft": 1}
    assert found["operators"] == {"Neg": 2} | dict.fromkeys(
        ["Constant", "Gather", "If", "Reshape", "com.microsoft.Gelu", "local.f"], 1
    )
    assert [found[key] for key in ("nodes", "nodes_in_subgraphs", "nodes_in_functions")] == [8, 4, 1]
    assert found["weights"] == {
        "float": {"tensors": 1, "elements": 6, "bytes": 24},
        "int64": {"tensors": 1, "elements": 2, "bytes": 16},
    }
    assert [(port["name"], port["range"]) for port in found["inputs"]] == [("ids", [0, 2]), ("c", None)]


def test_it_gives_conditions_and_the_sizes_of_outputs(info):
    found = info(STFT_EXPORT)
    assert found["conditions"] == ["samples >= 400"] and found["producer"].startswith("pytorch")
    assert found["outputs"][0]["shape"] == ["batch", 201, "floor((samples + 80)/160) - 2", 2]


def test_a_broken_model_is_described_with_its_fault(info):
    found = info(save(BROKEN, Path("in.onnx")))
    assert found["outputs"][0]["text"] == "float[n, 3]" and "MatMul 'product'" in found["notes"][0]


def test_damaged_models_are_described_or_unreadable(fix):
    codes = set()
    for seed in range(300):
        Path("in.onnx").write_bytes(fuzz.mutant(seed)[0])
        codes.add(fix("--info", "in.onnx").code)
    assert codes == {0, 2}


def test_the_weights_need_not_be_there(info):
    model, _ = weighted(SOUND)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.int64), "axes"))
    model.graph.node.append(onnx.helper.make_node("Unsqueeze", ["x", "axes"], ["unused"]))
    save(model, Path("in.onnx"), save_as_external_data=True, location="weights.bin", size_threshold=0)
    whole = info("in.onnx")
    Path("weights.bin").unlink()
    without = info("in.onnx")
    assert whole["external_data"] == ["weights.bin"] and whole["bytes"] > whole["weights"]["float"]["bytes"] == 160_000
    assert without["weights"] == whole["weights"] and "weights.bin" in without["notes"][0]


def test_names_stay_text(fix, info):
    assert "\x1b" not in (out := fix("--info", hostile_model()).out) and "<script>" in out
    assert info("in.onnx")["inputs"][0]["shape"][0] == HOSTILE_NAME


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "one model"),
        (["absent.onnx"], "cannot read absent.onnx"),
        (["."], "cannot read"),
        (["in.onnx", "--format", "sarif"], "text or json"),
        (["in.onnx", "--pin", "n=1"], "no --pin"),
    ],
)
def test_bad_usage_exits_2(fix, arguments, message):
    save(SOUND, Path("in.onnx"))
    ended = fix("--info", *arguments)
    assert ended.code == 2 and message in ended.err

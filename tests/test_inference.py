import copy
import random

import numpy as np
import onnx
import pytest

import fixer
from benchmarks import mutation
from benchmarks.operator_models import operator_models

from .random_graphs import random_graph
from .support import STFT_EXPORT, in_onnxruntime, parse

QUARTERS = range(4)


@pytest.mark.parametrize("quarter", QUARTERS)
def test_no_operator_model_raises_a_false_alarm(quarter, tmp_path):
    for model in operator_models()[quarter::4]:
        data = model.proto.SerializeToString()
        fixer.fix(data, tmp_path / "out.onnx", target="spec", verify="static")
        assert (tmp_path / "out.onnx").read_bytes() == data, model.name


@pytest.mark.parametrize("quarter", QUARTERS)
def test_inferred_outputs_agree_with_the_operator_models(quarter):
    known = total = 0
    for model in operator_models()[quarter::4]:
        proto = copy.deepcopy(model.proto)
        for info in proto.graph.output:
            info.ClearField("type")
        values = fixer.infer(proto).values
        for info, expected in zip(model.proto.graph.output, model.expected):
            if info.type.HasField("tensor_type"):
                found = values[info.name]
                name = onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type).lower()
                assert found.type in (None, f"tensor({name})"), model.name
                assert found.shape is None or agrees(found.shape, np.shape(expected)), model.name
                known, total = known + (found.shape == np.shape(expected)), total + 1
    assert known > 0.6 * total


def agrees(inferred, real):
    return len(inferred) == len(real) and all(dim == size for dim, size in zip(inferred, real) if isinstance(dim, int))


def test_no_mutant_of_the_operator_models_is_silently_wrong():
    verdicts = [(verdict, kind, name) for kind, name, verdict, _ in mutation.outcomes(operator_models()[::25])]
    assert [found for found in verdicts if found[0] not in ("mended", "refused")] == []
    assert sum(found[0] == "mended" for found in verdicts) > 0.9 * len(verdicts) > 500


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_every_inferred_shape_of_a_random_graph_is_the_real_one(first_seed):
    known = total = 0
    for seed in range(first_seed, first_seed + 100):
        model, runs = random_graph(random.Random(seed))
        inferred = fixer.infer(model)
        assert not inferred.notes, seed
        for sizes, feeds in runs:
            for info, array in zip(model.graph.output, in_onnxruntime(model, feeds)):
                shape = inferred.shape_at(info.name, sizes)
                assert shape is None or agrees(shape, array.shape), (seed, info.name, sizes)
                known, total = known + (shape == array.shape), total + 1
    assert known > 0.8 * total > 1000


def test_sizes_are_expressions_and_conditions_are_collected():
    inferred = fixer.infer(
        parse("""(float[batch,length,1] x, float[400] w) => (y) <int64 step = {160}, int64[2] s = {-1, 4}> {
            y = STFT(x, step, w)
            rows = Reshape(x, s)
            places = NonZero(x)
        }""")
    )
    assert inferred.values["y"].type == "tensor(float)"
    assert inferred.shape_at("y", {"batch": 2, "length": 480400}) == (2, 3001, 201, 2)
    assert inferred.values["places"].shape == (3, None)
    assert set(inferred.conditions) == {"length >= 400", "batch*length % 4 == 0"}


def test_inference_reads_on_behind_a_fault_that_can_be_repaired():
    inferred = fixer.infer(STFT_EXPORT)
    assert inferred.shape_at("spectrum", {"batch": 2, "samples": 720}) == (2, 201, 3, 2)
    assert "read as repaired" in inferred.notes[0] and not any("Unsqueeze" in name for name in inferred.values)


def test_a_loop_may_grow_and_branches_may_differ():
    values = fixer.infer(
        parse("""(float[2,3] x, int64 steps, bool c) => (grown, either) {
            grown = Loop<body = step (int64 i, bool go, s) => (on, r) {
                on = Identity(go)
                r = Concat<axis = 0>(s, x)
            }>(steps, c, x)
            either = If<then_branch = yes () => (p) { p = Neg(x) },
                        else_branch = no () => (q) { q = Concat<axis = 1>(x, x) }>(c)
        }""")
    ).values
    assert (values["grown"].shape, values["either"].shape) == ((None, 3), (2, None))


def test_inference_goes_on_from_what_an_unknown_operator_declares():
    text = "(float[n] x) => (y) <float[n,4] h> { h = shop.Spread(x) y = Transpose(h) }"
    inferred = fixer.infer(parse(text, imports='"": 18, "shop": 1'))
    assert inferred.values["y"].shape == (4, "n") and "Spread" in inferred.notes[0]

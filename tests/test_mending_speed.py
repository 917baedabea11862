"""Which mix is kept where a run takes long enough to matter. No test reads a clock: they look at the kernels."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import fixer
from benchmarks import conversions

from .support import needs, rules_of
from .test_mending import FORMS, error_of, images, network

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
WIDTH, LAYERS = 512, 4
MATRICES = {f"w{n}": RANDOM.standard_normal((WIDTH, WIDTH), np.float32) / 16 for n in range(LAYERS)}
# Two channels of the input are a hundred times the others, and count no more than those.
SIZES = np.where(np.arange(WIDTH) < 2, 100, 1).astype(np.float32)
MATRICES["w0"] /= SIZES[:, None]
KERNELS = {f"k{n}": RANDOM.standard_normal((32, 32, 3, 3), np.float32) / 17 for n in range(LAYERS)}
for kernel in KERNELS.values():
    kernel[0] *= 3


def model_of(signature, body, weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


class Dense:
    body = " ".join(f"[dense{n}] m{n} = MatMul(r{n}, w{n}) r{n + 1} = Relu(m{n})" for n in range(LAYERS))
    model = model_of(f"(float[n,{WIDTH}] r0) => (float[n,{WIDTH}] r{LAYERS})", body, MATRICES)

    @staticmethod
    def inputs(seed):
        return np.random.default_rng(seed).standard_normal((256, WIDTH), np.float32) * SIZES

    @staticmethod
    def wanted(x):
        for matrix in MATRICES.values():
            x = np.maximum(x @ matrix, 0)
        return x


class Residual:
    body = " ".join(
        f"[conv{n}] c{n} = Conv<pads = [1, 1, 1, 1]>(r{n}, k{n}) [add{n}] r{n + 1} = Add(c{n}, r{n})"
        for n in range(LAYERS)
    )
    model = model_of(f"(float[n,32,16,16] r0) => (float[n,32,16,16] r{LAYERS})", body, KERNELS)

    @staticmethod
    def inputs(seed):
        return np.random.default_rng(seed).standard_normal((32, 32, 16, 16), np.float32)

    @staticmethod
    def wanted(x):
        for kernel in KERNELS.values():
            padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
            x = x + np.einsum("nchwij,ocij->nohw", windows, kernel, optimize=True)
        return x


def optimized(model, net, folder):
    """Its error on other inputs, and its kernels, both with the optimizer on."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(folder / "optimized.onnx")
    x = net.inputs(9)
    (got,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"r0": x})
    got, wanted = got.reshape(len(x), -1), net.wanted(x).reshape(len(x), -1)
    error = np.mean(np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1))
    graph = onnx.load(folder / "optimized.onnx").graph
    stored = {tensor.name for tensor in graph.initializer}
    assert not [node for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in stored]
    return error, Counter(node.op_type for node in graph.node)


def mend(converted, net, bound, **options):
    # A named onnxruntime also gets weights that do not saturate on this CPU.
    options.setdefault("target", "onnxruntime")
    return fixer.fix(converted, against=net.model, inputs=[net.inputs(1)], metric={"relative": bound}, **options)


def chosen(result):
    (step,) = (step for step in result.verification.mending if step.is_chosen)
    return step


def test_outliers_are_equalized_and_every_integer_kernel_stays(tmp_path):
    result = mend(conversions.quantized(Dense.model), Dense, 0.05)
    error, kernels = optimized(result.model, Dense, tmp_path)
    assert "equalized" in rules_of(result) and error <= 0.05
    assert kernels["DynamicQuantizeMatMul"] + kernels["MatMulIntegerToFloat"] == LAYERS


@pytest.mark.parametrize("calibration", [None, [{"r0": Dense.inputs(0)}]], ids=["dynamic", "static"])
def test_a_tight_bound_keeps_some_integer_kernels_and_dequantizes_no_weight_in_a_run(calibration, tmp_path):
    result = mend(conversions.quantized(Dense.model, calibration), Dense, 0.015)
    error, kernels = optimized(result.model, Dense, tmp_path)
    assert error <= 0.015 and 0 < kernels["MatMul"] + kernels["FusedGemm"] < LAYERS
    assert chosen(result).relative_time < 1 and "slower" not in repr(result)
    assert result.model.ByteSize() < 0.5 * Dense.model.ByteSize()


@pytest.mark.parametrize("bound", [0.03, 0.015, 0.003])
def test_prefer_size_gives_no_larger_a_model_and_prefer_speed_no_slower_one(bound, tmp_path):
    converted = conversions.quantized(Dense.model)
    fast, small = (mend(converted, Dense, bound, prefer=goal) for goal in ("speed", "size"))
    assert small.model.ByteSize() <= fast.model.ByteSize()
    assert chosen(fast).relative_time <= chosen(small).relative_time
    assert max(optimized(each.model, Dense, tmp_path)[0] for each in (fast, small)) <= bound


def test_where_no_mix_is_faster_the_smallest_is_kept():
    converted = conversions.by_onnxruntime(Dense.model)
    fast, small = (mend(converted, Dense, 0.0004, prefer=goal) for goal in ("speed", "size"))
    assert fast.changed and fast.model == small.model
    assert "no mix that meets the bound is faster than the reference" in repr(fast)


def test_a_short_run_keeps_the_smallest_and_says_that_it_is_slower():
    converted = FORMS["qdq"](network())
    given = {"against": network(), "inputs": [images(2)], "metric": {"relative": error_of(converted, images(2)) / 3}}
    result = fixer.fix(converted, **given)
    assert result.model == fixer.fix(converted, prefer="size", **given).model
    assert "under 1 ms" in repr(result) and "slower than the reference" in repr(result)


def test_a_reference_with_a_fixed_batch_is_still_timed():
    fixed = model_of(f"(float[256,{WIDTH}] r0) => (float[256,{WIDTH}] r{LAYERS})", Dense.body, MATRICES)
    given = {"inputs": [Dense.inputs(1)], "metric": "relative=0.015", "target": "onnxruntime"}
    assert chosen(fixer.fix(conversions.quantized(Dense.model), against=fixed, **given)).relative_time < 1


def test_blocks_of_8_bits_multiply_integers(tmp_path):
    result = mend(FORMS["blocks"](onnx.ModelProto.FromString(Dense.model.SerializeToString())), Dense, 0.1)
    nodes = [node for node in result.model.graph.node if node.op_type == "MatMulNBits"]
    assert nodes and {onnx.helper.get_node_attr_value(node, "accuracy_level") for node in nodes} == {4}
    assert optimized(result.model, Dense, tmp_path)[0] <= 0.1


def residual():
    return conversions.quantized(Residual.model, [{"r0": Residual.inputs(0)}])


def test_convolutions_beside_a_value_with_two_readers_get_their_integer_kernels(tmp_path):
    result = mend(residual(), Residual, 0.06)
    error, kernels = optimized(result.model, Residual, tmp_path)
    assert error <= 0.06 and kernels["QLinearConv"] == LAYERS and "faster-form" in rules_of(result)


def test_some_convolutions_go_to_float_and_the_same_bytes_come_twice(tmp_path):
    first, second = (mend(residual(), Residual, 0.035) for _ in range(2))
    error, kernels = optimized(first.model, Residual, tmp_path)
    assert error <= 0.035 and 0 < kernels["QLinearConv"] < LAYERS
    assert first.model.SerializeToString() == second.model.SerializeToString()


@needs("openvino")
def test_another_target_keeps_its_signed_values_and_its_dequantizers():
    result = mend(residual(), Residual, 0.06, target="openvino")
    types = {tensor.data_type for tensor in result.model.graph.initializer}
    assert result.changed and "faster-form" not in rules_of(result) and onnx.TensorProto.UINT8 not in types

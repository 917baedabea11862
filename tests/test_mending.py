"""Metrics, and the mending of models that miss them. What should come out is computed in numpy."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import fixer
from benchmarks import conversions

from .support import in_onnxruntime, needs, parse, refusal, rules_of, save

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
# The channels of the middle layer differ a hundredfold, and the last layer undoes that.
SPREAD = np.geomspace(0.1, 10, 64).astype(np.float32)
WEIGHTS = {
    "kernel": RANDOM.standard_normal((16, 2, 3, 3), np.float32) / 4,
    "bias": RANDOM.standard_normal(16, np.float32) / 4,
    "middle": RANDOM.standard_normal((64, 64), np.float32) / 8 * SPREAD,
    "last": RANDOM.standard_normal((64, 64), np.float32) / 8 / SPREAD[:, None] ** 0.5,
}
BODY = """[conv] c = Conv(x, kernel, bias) [relu] r = Relu(c)
    [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) [flat] f = Flatten(p)
    [middle] m = MatMul(f, middle) [last] y = MatMul(m, last)"""


def network(batch="n", opset=17):
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in WEIGHTS.items())
    header = f'<ir_version: 8, opset_import: ["" : {opset}]> g '
    model = onnx.parser.parse_model(f"{header}(float[{batch},2,6,6] x, {inputs}) => (float[{batch},64] y) {{ {BODY} }}")
    del model.graph.input[1:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in WEIGHTS.items())
    return model


def in_numpy(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    features = np.maximum(
        np.einsum("nchwij,ocij->nohw", windows, WEIGHTS["kernel"]) + WEIGHTS["bias"][:, None, None], 0
    )
    return features.reshape(-1, 16, 2, 2, 2, 2).max((3, 5)).reshape(-1, 64) @ WEIGHTS["middle"] @ WEIGHTS["last"]


def images(seed, count=64):
    return np.random.default_rng(seed).standard_normal((count, 2, 6, 6), np.float32)


def error_of(model, x):
    wanted = in_numpy(x)
    return np.mean(np.linalg.norm(in_onnxruntime(model, {"x": x})[0] - wanted, axis=1) / np.linalg.norm(wanted, axis=1))


def static(model, scale=1, **options):
    return conversions.quantized(model, [{"x": images(1) * np.float32(scale)}], **options)


def in_blocks(model):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32)
    quantizer.process()
    return quantizer.model.model


UNSIGNED = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
FORMS = {
    "qdq": static,
    "qoperator": lambda model: static(model, quant_format=quantization.QuantFormat.QOperator, **UNSIGNED),
    "dynamic": lambda model: conversions.quantized(model, weight_type=quantization.QuantType.QUInt8),
    "blocks": in_blocks,
    "float16": conversions.by_onnxruntime,
}


def fused_operators(model, keeps_int8):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, "fused.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.qdqisint8allowed", str(int(keeps_int8)))
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return {node.op_type for node in onnx.load("fused.onnx").graph.node}


@pytest.mark.parametrize("opset", [12, 21])
@pytest.mark.parametrize(
    ("form", "share"), [*((form, 0.8) for form in FORMS), *((form, 0.3) for form in list(FORMS)[:-1])]
)
def test_each_form_is_mended_until_the_bound_holds_on_unseen_inputs(form, share, opset):
    converted = FORMS[form](network(opset=opset))
    bound = share * error_of(converted, images(2))
    result = fixer.fix(converted, against=network(opset=opset), inputs=[images(2)], metric={"relative": bound})
    assert result.changed and not result.interface_changes
    assert error_of(result.model, images(3, 256)) <= bound
    onnx.checker.check_model(result.model, full_check=True)
    constants = [node.attribute[0].t for node in result.model.graph.node if node.op_type == "Constant"]
    kept = {tensor.data_type for tensor in (*result.model.graph.initializer, *constants) if len(tensor.dims) > 1}
    assert kept - {onnx.TensorProto.FLOAT}
    (measured,) = (each for each in result.verification.measurements if each.bound)
    assert measured.samples == 32 and measured.value == pytest.approx(error_of(result.model, images(2)), rel=0.3)


@pytest.mark.parametrize("form", ["qdq", "qoperator", "dynamic"])
def test_scales_for_each_channel_come_first_and_keep_the_integer_kernels(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    converted = FORMS[form](network())
    bound = 0.95 * error_of(converted, images(2))
    result = fixer.fix(converted, against=network(), inputs=[images(2, 512)], metric=f"relative={bound}")
    # A CPU that saturates gets unsigned weights too.
    assert rules_of(result) - {"unsigned-weights"} == {"per-channel"}
    keeps_int8 = "unsigned-weights" not in rules_of(result)
    before = fused_operators(converted, keeps_int8)
    assert fused_operators(result.model, keeps_int8) == before and "MatMul" not in before


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_a_range_from_the_wrong_inputs_is_taken_anew(form):
    clipped = static(network(), scale=0.3, quant_format=form, **UNSIGNED)
    result = fixer.fix(clipped, against=network(), inputs=[images(2)], metric="relative=0.1")
    assert "new-range" in rules_of(result) <= {"per-channel", "new-range"}
    assert error_of(result.model, images(3)) <= 0.1 < error_of(clipped, images(3))


def test_a_fixed_batch_is_parted_by_its_rows():
    converted = static(network(batch=64))
    bound = error_of(converted, images(2)) / 2
    result = fixer.fix(converted, against=network(batch=64), inputs=[images(2)], metric={"relative": bound})
    assert error_of(result.model, images(3)) <= bound


def test_a_bound_that_holds_changes_nothing():
    converted = static(network(), **UNSIGNED)
    assert fixer.fix(converted, against=network(), inputs=[images(2)], metric="cosine=0.9").sound


@pytest.mark.parametrize("options", [{}, {"per_channel": True}, {"activation_type": quantization.QuantType.QUInt8}])
def test_int8_weights_give_the_same_with_the_optimizer_on_whether_or_not_this_cpu_saturates(options):
    converted, x = static(network(), **options), images(3)
    unasked = fixer.fix(converted)
    assert not unasked.changed and "saturating-weights" in {finding.rule for finding in unasked.findings}
    result = fixer.fix(converted, target="onnxruntime")
    (got,) = onnxruntime.InferenceSession(result.model.SerializeToString()).run(None, {"x": x})
    errors = np.linalg.norm(got - in_numpy(x), axis=1) / np.linalg.norm(in_numpy(x), axis=1)
    assert errors.mean() <= 1.05 * error_of(converted, x)


def test_a_bound_that_only_floats_meet_is_refused_with_the_best_that_was_reached():
    finding = refusal(static(network()), against=network(), inputs=[images(2)], metric="relative=1e-7")
    assert finding.rule == "precision" and "the best is" in finding.message


@pytest.mark.parametrize(("inputs", "said"), [([images(2, 3)], "too few samples"), (None, "real inputs")])
def test_mending_needs_enough_real_samples(inputs, said):
    with pytest.raises(fixer.VerificationError, match=said):
        fixer.fix(static(network()), against=network(), inputs=inputs, metric="relative=0.001")


def test_the_recipe_for_a_quantized_model_runs(fix):
    recipes = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text("utf-8")
    command = next(
        line for line in recipes.partition("## The quantized model lost accuracy")[2].splitlines() if "--metric" in line
    )
    save(network(), Path("full.onnx")), save(static(network()), Path("int8.onnx")), Path("samples").mkdir()
    for seed in range(8):
        np.savez(f"samples/{seed}.npz", x=images(seed, 8))
    ended = fix(*command.split()[1:], "--format", "json")
    steps = json.loads(ended.out)["files"][0]["verification"]["mending"]
    assert ended.code == 0 and sum(step["is_chosen"] for step in steps) == 1
    got, wanted = in_onnxruntime("fixed.onnx", {"x": images(99)})[0], in_numpy(images(99))
    assert np.mean((got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)) >= 0.9999
    assert Path("report.html").read_text("utf-8").count("<circle") == 2 * len(steps)


SCORES = "(float[n,3] x) => (float[n,3] y) { y = Identity(x) }"
CLOSE = np.float32([[1, 1.0001, 0], [3, 2, 1], [0, 1, 2], [5, 1, 1]])
SWAPPED = np.float32([[1.0001, 1, 0], *CLOSE[1:]])


def test_a_changed_class_is_never_sound_without_a_word():
    result = fixer.fix(parse(SCORES), inputs=[CLOSE], expect=[SWAPPED])
    assert result.sound and "changes on 1 of 4 given samples" in repr(result).splitlines()[-1]
    assert "changes" not in repr(fixer.fix(parse(SCORES), inputs=[CLOSE], expect=[CLOSE]))


@pytest.mark.parametrize("metric", ["top1=1", "cosine=0.999", "y:relative=0.01"])
def test_a_failure_names_a_bound_that_passes(metric):
    given = {"inputs": [CLOSE], "expect": [SWAPPED + np.float32([0.5, 0, 0])]}
    passing = refusal(SCORES, **given, metric=metric).message.partition("--metric ")[2].split()[0]
    assert fixer.fix(parse(SCORES), **given, metric=passing).ok


def test_the_metrics_are_means_over_the_rows():
    wanted = CLOSE + np.float32([0.5, 0, -0.25])
    result = fixer.fix(parse(SCORES), inputs=[CLOSE], expect=[wanted], metric=["cosine=0", "relative=9"])
    norms = [np.linalg.norm(each, axis=1) for each in (CLOSE, wanted, CLOSE - wanted)]
    assert {each.metric: each.value for each in result.verification.measurements} == pytest.approx(
        {
            "cosine": np.mean((CLOSE * wanted).sum(1) / norms[0] / norms[1]),
            "relative": np.mean(norms[2] / norms[1]),
            "top1": 0.75,
        }
    )


@pytest.mark.parametrize("metric", [(), "cosine=0.999"])
def test_only_the_positions_that_a_mask_keeps_count(metric):
    text = "(float[n,t,3] x, int64[n,t] attention_mask) => (float[n,t,3] y) { y = Identity(x) }"
    x, wanted = np.tile(CLOSE, (2, 1, 1)), np.tile(CLOSE, (2, 1, 1))
    wanted[1, 3] = -9
    mask = np.array([[1, 1, 1, 1], [1, 1, 1, 0]])
    given = {"expect": [wanted], "metric": metric}
    assert "--mask attention_mask=0" in refusal(text, inputs=[x, mask], **given).action
    result = fixer.fix(parse(text), inputs=[x, mask], mask={"attention_mask": 0}, **given)
    assert result.verification.compared_share == 7 / 8
    assert "--mask" not in refusal(text, inputs=[x, mask[::-1]], **given).action
    assert refusal(text, inputs=[x, mask[::-1]], mask={"attention_mask": 0}, **given).rule == "mismatch"


@pytest.mark.parametrize("metric", ["cosine", "cosin=0.9", "top1=90", "z:top1=1", "relative=nan", "cosine=0,99"])
def test_a_bad_metric_is_named(metric):
    with pytest.raises(fixer.UsageError):
        fixer.fix(parse(SCORES), inputs=[CLOSE], expect=[CLOSE], metric=metric)


@needs("openvino")
def test_a_target_is_judged_by_the_metric():
    result = fixer.fix(static(network()), target="openvino", inputs=[images(2)], metric="cosine=0.99")
    assert any(each.bound and "openvino" in each.subject for each in result.verification.measurements)
    assert refusal(network(), target="openvino", inputs=[images(2)], metric="relative=0").rule == "openvino-rejects"

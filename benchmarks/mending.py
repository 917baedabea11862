"""Mends published models after onnxruntime's quantizer, and holds their size and speed against leaving nodes out.

python -m benchmarks.mending FOLDER [NAME ...]
"""

import bisect
import logging
import re
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import qdq_loss_debug

import fixer

from . import conversions

SAMPLES, CALIBRATION, TOKENS = 32, 16, 24
# The bounds, as the quantized model's error over these.
CUTS = 3, 10
ROUNDS = 9


def crops(count, seed):
    from sklearn.datasets import load_sample_images

    random, photos, found = np.random.default_rng(seed), load_sample_images().images, []
    for index in range(count):
        top, left = random.integers(200), random.integers(400)
        found.append(photos[index % 2][top : top + 224, left : left + 224] / 255)
    pixels = (np.array(found) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixels": pixels.transpose(0, 3, 1, 2).astype(np.float32)}


def sentences(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = sorted(set(re.findall(r"[A-Z][a-z ,]{50,160}\.", " ".join(" ".join(topics.values()).split()))))
    np.random.default_rng(0).shuffle(texts)

    def batch(count, seed):
        own = texts[seed::3][:count]
        found = tokenizer(own, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np")
        return {name: found[name].astype(np.int64) for name in ("input_ids", "attention_mask")}

    return batch


class Text(torch.nn.Module):
    def __init__(self, model, pools):
        super().__init__()
        self.model, self.pools = model, pools

    def forward(self, ids, mask):
        if not self.pools:
            return self.model(input_ids=ids, attention_mask=mask, use_cache=False)[0]
        hidden, weights = self.model(input_ids=ids, attention_mask=mask)[0], mask[..., None].float()
        return (hidden * weights).sum(1) / weights.sum(1)


def resnet():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True), crops


def minilm(name="sentence-transformers/all-MiniLM-L6-v2"):
    from transformers import AutoModel

    return Text(AutoModel.from_pretrained(name, attn_implementation="eager"), pools=True), sentences(name)


def distilbert():
    return minilm("distilbert/distilbert-base-uncased")


def distilgpt2(name="distilbert/distilgpt2"):
    from transformers import AutoModelForCausalLM

    return Text(AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager"), pools=False), sentences(name)


# The quantizer's manual advises static quantization for convolutions, and dynamic for transformers.
MODELS = {
    "resnet18": (resnet, True),
    "minilm": (minilm, False),
    "distilbert": (distilbert, False),
    "distilgpt2": (distilgpt2, False),
}


def export(module, feeds, path):
    axes = {name: {0: "batch"} for name in (*feeds, "output")}
    example = tuple(torch.from_numpy(array[:2]) for array in feeds.values())
    options = {"input_names": list(feeds), "output_names": ["output"], "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(module.eval(), example, path, dynamo=False, **options)


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(model, feeds):
    return session(model).run(None, feeds)[0]


def time_over(model, full, feeds):
    """Its CPU time over the float model's, for one row and for the batch. They take turns, and the best run counts."""
    sessions, ratios = [session(model), session(full)], []
    for rows in (1, SAMPLES):
        own, seconds = {name: array[:rows] for name, array in feeds.items()}, [[], []]
        for _ in range(ROUNDS if rows == 1 else ROUNDS // 3):
            for each, taken in zip(sessions, seconds):
                start = time.thread_time()
                each.run(None, own)
                taken.append(time.thread_time() - start)
        ratios.append(min(seconds[0]) / min(seconds[1]))
    return ratios


def error(model, feeds, wanted):
    """The mean relative error of the rows, without their padding."""
    got = run(model, feeds)
    kept = feeds["attention_mask"] == 1 if wanted.ndim == 3 else np.ones(wanted.shape, bool)
    return float(np.mean([np.linalg.norm(a[k] - b[k]) / np.linalg.norm(b[k]) for a, b, k in zip(got, wanted, kept)]))


class Reader:
    def __init__(self, feeds):
        self.rows = iter([feeds])

    def __iter__(self):
        return self.rows


def worst_nodes_first(source, full, rows, folder):
    """By the local error of each node's output and weight, as `qdq_loss_debug` gives it. It reads only QDQ models."""
    quantized, kinds = folder / "ranked.onnx", ["Conv", "MatMul", "Gemm", "Gather"]
    options = {} if len(rows[0]) == 1 else {"op_types_to_quantize": kinds}
    onnx.save(conversions.quantized(full, rows, **options), quantized)
    qdq_loss_debug.modify_model_output_intermediate_tensors(quantized, folder / "tapped.onnx")
    values = qdq_loss_debug.collect_activations(str(folder / "tapped.onnx"), Reader(rows[0]))
    pairs = qdq_loss_debug.create_activation_matching(values).items()
    ratio = qdq_loss_debug.compute_signal_to_quantization_noice_ratio
    ratios = {name: ratio(found["pre_qdq"], found["post_qdq"]) for name, found in pairs}
    ratios |= qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching(str(source), str(quantized)))
    scores = {
        node.name: [ratios[name] for name in (*node.input, *node.output) if name in ratios] for node in full.graph.node
    }
    return sorted((name for name in scores if scores[name]), key=lambda name: min(scores[name]))


def measure(name, folder):
    make, is_static = MODELS[name]
    (module, batch), source = make(), folder / f"{name}.onnx"
    calibration, given, unseen = batch(CALIBRATION, 0), batch(SAMPLES, 1), batch(2 * SAMPLES, 2)
    if not source.exists():
        export(module, given, source)
    full, rows = onnx.load(source), [calibration] if is_static else None
    quantized, wanted = conversions.quantized(full, rows), run(full, unseen)
    before = error(quantized, unseen, wanted)
    onnx.save(quantized, folder / f"{name}-int8.onnx")
    np.savez(folder / f"{name}.npz", **given)

    def row(title, model):
        share, (one, many) = model.ByteSize() / full.ByteSize(), time_over(model, full, given)
        figures = f"{share:.1%} of the float size, {one:.2f} of its time for one row and {many:.2f} for {SAMPLES}"
        print(f"{name}, {title}: error {error(model, unseen, wanted):.4f}, {figures}", flush=True)

    row("as quantized", quantized)
    for cut in CUTS:
        start, metric = time.monotonic(), {"relative": before / cut}
        result = fixer.fix(folder / f"{name}-int8.onnx", against=source, inputs=given, metric=metric)
        seconds = time.monotonic() - start
        (folder / f"{name}-{cut}.txt").write_text(repr(result), "utf-8")
        estimate = next(step.relative_time for step in result.verification.mending if step.is_chosen)
        row(f"mended to {before / cut:.4f} in {seconds:.0f} s, estimated at {estimate:.2f}", result.model)
    ranked = worst_nodes_first(source, full, [{key: array[:4] for key, array in calibration.items()}], folder)

    def without(count):
        # The dynamic quantizer renames a Gemm when it makes a MatMul of it.
        names = [name + suffix for name in ranked[:count] for suffix in ("", "_MatMul")]
        return conversions.quantized(full, rows, nodes_to_exclude=names)

    # The baseline may even look at the unseen inputs.
    bound = before / CUTS[0]
    count = bisect.bisect_left(range(len(ranked)), True, key=lambda n: error(without(n), unseen, wanted) <= bound)
    row(f"without the {count} worst of {len(ranked)} nodes", without(count))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for each in sys.argv[2:] or MODELS:
        measure(each, Path(sys.argv[1]))

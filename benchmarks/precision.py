"""Converts published models to float16 with each converter, and uses the results in real float16 arithmetic.

python -m benchmarks.precision FOLDER [smollm2] [flan-t5] [vit] [gigabyte]
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import onnxruntime

from . import decoding, mending, real_float16, speed

T5, VIT = "google/flan-t5-small", "google/vit-base-patch16-224"
QUESTION = "Translate to German: The weather is fine today, so we will walk along the river and have dinner in town."
PHOTOS = 16
PEERS = {"onnxconverter-common": "onnxconverter_common", "onnxruntime": "onnxruntime.transformers"}
PEER = (
    "import sys, warnings, onnx; from {} import float16; warnings.simplefilter('ignore'); "
    "onnx.save(float16.convert_float_to_float16(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])"
)
WIDTH, LAYERS = 2048, 64


def export_t5(path):
    import torch
    import transformers

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.T5ForConditionalGeneration.from_pretrained(T5, attn_implementation="eager")

        def forward(self, ids, mask, written):
            return self.model(input_ids=ids, attention_mask=mask, decoder_input_ids=written, use_cache=False).logits

    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
    axes["decoder_input_ids"] = {0: "batch", 1: "written"}
    example = torch.ones(2, 7).long(), torch.ones(2, 7).long(), torch.ones(2, 3).long()
    torch.onnx.export(Whole().eval(), example, path, input_names=list(axes), dynamic_axes=axes, dynamo=False)


def translate(run):
    import transformers

    feeds, tokens = dict(transformers.AutoTokenizer.from_pretrained(T5)(QUESTION, return_tensors="np")), [0]
    for _ in range(decoding.TOKENS):
        tokens.append(int(run(feeds | {"decoder_input_ids": np.array([tokens])})[0][0, -1].argmax()))
    return tokens[1:]


def export_vit(path):
    import torch
    import transformers

    model = transformers.ViTForImageClassification.from_pretrained(VIT, attn_implementation="eager")
    example, axes = (torch.zeros(2, 3, 224, 224),), {"pixels": {0: "batch"}}
    torch.onnx.export(model.eval(), example, path, input_names=["pixels"], dynamic_axes=axes, dynamo=False)


def classify(run):
    return [int(run({"pixels": photo[None]})[0].argmax()) for photo in mending.crops(PHOTOS, 0)["pixels"]]


MODELS = {
    "smollm2": ("smollm2-cached.onnx", decoding.export_language_model, lambda run: decoding.decode_text(run)[-20:]),
    "flan-t5": ("flan-t5.onnx", export_t5, translate),
    "vit": ("vit.onnx", export_vit, classify),
}


def convert(converter, source, result, *flags):
    """In a process of its own. Returns the seconds, and the peak memory in MB."""
    command = [sys.executable, "-c", PEER.format(PEERS.get(converter)), source, result]
    if converter == "onnx-fixer":
        command = [sys.executable, "-m", "fixer", source, result, "--precision", "float16", "-q", *flags]
    start = time.monotonic()
    used = subprocess.run(
        [sys.executable, "-c", speed._PEAK_KIB_AND_CPU, *command], check=True, stdout=subprocess.PIPE
    ).stdout
    return time.monotonic() - start, int(used.split()[0]) >> 10


def outcome(path, use, wanted):
    try:
        onnxruntime.InferenceSession(path)
    except Exception:
        return "does not load"
    # One converter leaves its Casts out of order, which onnxruntime forgives.
    model = onnx_ir.load(path)
    model.graph.sort()
    return f"{sum(np.equal(use(real_float16.runner(onnx_ir.to_proto(model))), wanted))} of {len(wanted)}"


def published(folder, name):
    file, export, use = MODELS[name]
    source = folder / file
    if not source.exists():
        export(source)
    wanted = use(decoding.in_onnxruntime(source))
    for converter in ("onnx-fixer", *PEERS):
        result = folder / f"{name}.{converter}.onnx"
        try:
            seconds, _ = convert(converter, source, result)
        except subprocess.CalledProcessError:
            print(f"| {name} | {converter} | fails | | |", flush=True)
            continue
        size = result.stat().st_size / source.stat().st_size
        print(f"| {name} | {converter} | {outcome(result, use, wanted)} | {size:.0%} | {seconds:.0f} s |", flush=True)


def gigabyte(folder):
    source, random = folder / "gigabyte.onnx", np.random.default_rng(0)
    if not source.exists():
        steps = "\n".join(f"p{n} = MatMul(h{n}, w{n})\nh{n + 1} = Tanh(p{n})" for n in range(LAYERS))
        header = f'<ir_version: 8, opset_import: ["": 17]> g (float[n, {WIDTH}] h0) => (float[n, {WIDTH}] h{LAYERS})'
        model = onnx.parser.parse_model(f"{header} {{ {steps} }}")
        arrays = (random.standard_normal((WIDTH, WIDTH), np.float32) / 45 for _ in range(LAYERS))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(arrays))
        onnx.save(model, source)
    for converter in ("onnx-fixer", *PEERS):
        runs = [convert(converter, source, folder / "half.onnx", "--verify", "static") for _ in range(3)]
        print(f"| 1 GB | {converter} | {min(runs)[0]:.1f} s | {min(runs)[1]} MB |", flush=True)


def main(folder, *names):
    Path(folder).mkdir(exist_ok=True)
    for name in names or (*MODELS, "gigabyte"):
        if name == "gigabyte":
            gigabyte(Path(folder))
        else:
            published(Path(folder), name)


if __name__ == "__main__":
    main(*sys.argv[1:])

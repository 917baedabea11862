"""Converts SmolLM2 to float16 with each converter, mends it, and runs the result in real float16 arithmetic.

python -m benchmarks.float16 FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnx.reference import ReferenceEvaluator

import fixer
from fixer.testing import run_in

from . import conversions, real_exports

PROMPT = "The capital of France is Paris, and the capital of Italy is"


def infinite_values(path, feeds):
    """onnx.reference computes float16 in float16."""
    with np.errstate(all="ignore"):
        values = ReferenceEvaluator(onnx.load(path)).run(None, feeds, intermediate=True)
    floats = {
        name: array for name, array in values.items() if isinstance(array, np.ndarray) and array.dtype.kind == "f"
    }
    return {name for name, array in floats.items() if not np.isfinite(array).all()}


def main(folder):
    source = Path(folder, "smollm2.onnx")
    source.parent.mkdir(parents=True, exist_ok=True)
    model, _ = real_exports.published("smollm2")
    tokens = transformers.AutoTokenizer.from_pretrained(real_exports.LANGUAGE_MODEL)(PROMPT, return_tensors="pt")
    inputs = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    if not source.exists():
        real_exports.export(model, inputs, source, axes={name: {0: "batch", 1: "sequence"} for name in inputs})
    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    with torch.no_grad():
        wanted = model(*inputs.values()).numpy()
    masks = infinite_values(source, feeds)
    print("| converter | new infinite values | error against torch | same next tokens | growth |\n" + "|---" * 5 + "|")
    for name, convert in conversions.FLOAT16.items():
        half, fixed = source.with_name(f"{name}.onnx"), source.with_name(f"{name}.fixed.onnx")
        if not half.exists():
            onnx.save(convert(onnx.load(source)), half)
        fixer.fix(half, fixed, inputs=feeds)
        ((got,),) = run_in("onnxruntime", fixed, [feeds])
        error, same = (
            np.linalg.norm(got - wanted) / np.linalg.norm(wanted),
            np.mean(got.argmax(-1) == wanted.argmax(-1)),
        )
        growth = fixed.stat().st_size / half.stat().st_size - 1
        print(
            f"| {name} | {len(infinite_values(fixed, feeds) - masks)} | {error:.2%} | {same:.0%} | {growth:.2%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

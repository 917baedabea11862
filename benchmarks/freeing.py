"""Exports models at a fixed batch with both exporters, frees the batch, and holds a batch of 7 against torch.

python -m benchmarks.freeing FOLDER [small|published] [TRACED_BATCH]
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import fixer
from fixer.testing import run_in
from fixer.text import one_line

from . import real_exports


def outcome(model, make_inputs, path, traced, *, dynamo):
    example = make_inputs(traced)
    try:
        if not path.exists():
            real_exports.export(model, example, path, dynamo=dynamo)
    except Exception as error:
        return "not exported", one_line(error, 100)
    try:
        result = fixer.fix(path, shape={name: ["batch", *array.shape[1:]] for name, array in example.items()})
    except fixer.NotMendedError as error:
        return "refused", next(f"{f.operator} {f.node}: {f.message}" for f in error.result.findings if f.remains)
    inputs = make_inputs(7)
    with torch.no_grad():
        wanted = model(*inputs.values()).numpy()
    ((got,),) = run_in("onnxruntime", result.model, [{name: tensor.numpy() for name, tensor in inputs.items()}])
    error = np.abs(got - wanted).max() / np.abs(wanted).max() if got.shape == wanted.shape else np.inf
    return "right" if error < 1e-3 else "WRONG", f"relative error {error:.1e}"


def main(folder, kind="small", traced="1"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    counts = Counter()
    for name in real_exports.SMALL if kind == "small" else ("minilm", "vit", "resnet-50"):
        model, make_inputs = getattr(real_exports, kind)(name)
        for exporter in ("torchscript", "dynamo"):
            path = Path(folder, f"{name}.{exporter}.{traced}.onnx")
            verdict, detail = outcome(model, make_inputs, path, int(traced), dynamo=exporter == "dynamo")
            counts[verdict] += 1
            print(f"{verdict} {path.stem}: {detail}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])

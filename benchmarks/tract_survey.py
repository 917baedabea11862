"""Exports many models afresh, and counts those that run rightly in tract before and after `fix --target tract`.

python -m benchmarks.tract_survey FOLDER [NAME_PART]     Exports already in FOLDER are used again.
"""

import contextlib
import functools
import io
import logging
import pickle
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import fixer
from fixer.files.protos import bodies
from fixer.runtimes.worker import EngineError, Worker
from fixer.text import one_line


def exports():
    import torch

    from . import sklearn_models, torch_models

    for name in torch_models.MODELS:
        for dtype in ("float32", "float64")[: 1 + (name in torch_models.IN_DOUBLE)]:
            for exporter in ("torchscript", "dynamo"):
                how = {"dynamo": exporter == "dynamo", "dtype": getattr(torch, dtype)}
                yield f"{exporter}.{name}.{dtype}", functools.partial(torch_models.export, name, **how)
    for name in sklearn_models.MODELS:
        for dtype in ("float32", "float64")[: 1 + (name in sklearn_models.IN_DOUBLE)]:
            how = {"exporter": "skl2onnx", "dtype": np.dtype(dtype)}
            yield f"skl2onnx.{name}.{dtype}", functools.partial(sklearn_models.export, name, **how)
    for name in sklearn_models.BY_HUMMINGBIRD:
        yield f"hummingbird.{name}.float32", functools.partial(sklearn_models.export, name, exporter="hummingbird")


def export_all(folder):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    for name, export in exports():
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                samples = export(folder / f"{name}.onnx")
        except Exception as error:
            print(f"{name}: the exporter fails: {one_line(error, 150)}")
        else:
            (folder / f"{name}.samples").write_bytes(pickle.dumps(samples))


def agree(got, wanted):
    """scikit-learn returns a vector where its exporters return a column."""
    return np.squeeze(got).shape == np.squeeze(wanted).shape and np.allclose(got.ravel(), wanted.ravel(), 1e-3, 1e-3)


def in_tract(worker, path, samples):
    """'right', 'wrong', or tract's error."""
    try:
        worker.ask("load", "tract", str(path))
        results = [worker.ask("run", feeds) for feeds, _ in samples]
    except EngineError as error:
        return one_line(error, 400)
    pairs = (pair for got, (_, wanted) in zip(results, samples) for pair in zip(got, wanted))
    return "right" if all(agree(*pair) for pair in pairs) else "wrong"


def lacking_operators(worker, path):
    """The model's operators that tract's importer does not know, learnt by loading each alone."""
    operators = {(node.domain, node.op_type) for body in bodies(onnx.load(path)) for node in body.node}
    return sorted(op for domain, op in operators if _is_unknown(worker, path.parent / "probe.onnx", domain, op))


@functools.cache
def _is_unknown(worker, probe, domain, op):
    node = onnx.helper.make_node(op, ["x"], ["y"], domain=domain)
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "probe", [x], [y])), probe)
    return "Unimplemented" in in_tract(worker, probe, [])


def outcome(worker, path, samples):
    if in_tract(worker, path, samples) == "right":
        kind = "ran before"
    else:
        kind = "failed before, " + (
            "lacking an operator" if lacking_operators(worker, path) else "with tract's operators"
        )
    fixed = path.with_suffix(".fixed")
    try:
        fixer.fix(path, fixed, target="tract")
    except fixer.NotMendedError as error:
        left = [f"{f.rule} at {f.operator}: {f.message}" for f in error.result.findings if f.remains]
        return kind, "refused", (left or error.result.verification.failures)[0]
    after = in_tract(worker, fixed, samples)
    return (kind, "runs rightly", "") if after == "right" else (kind, "SILENTLY WRONG", after)


def main(folder, part=""):
    folder = Path(folder)
    if not any(folder.glob("*.samples")):
        folder.mkdir(parents=True, exist_ok=True)
        export_all(folder)
    counts, worker = Counter(), Worker()
    for path in sorted(path for path in folder.glob("*.samples") if part in path.name):
        kind, verdict, reason = outcome(worker, path.with_suffix(".onnx"), pickle.loads(path.read_bytes()))
        counts[kind, verdict] += 1
        if reason:
            print(f"{path.stem}: {kind}; {verdict}: {one_line(reason, 300)}", flush=True)
    worker.close()
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{count:4} {kind}: {verdict}")


if __name__ == "__main__":
    main(*sys.argv[1:])

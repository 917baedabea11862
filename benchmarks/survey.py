"""Exports many models afresh, and counts those that meet a demand before and after `fix`.

python -m benchmarks.survey FOLDER [FLAGS]     Exports already in FOLDER are used again. --help lists the flags.
"""

import argparse
import contextlib
import functools
import io
import logging
import multiprocessing
import os
import pickle
import statistics
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import fixer
from fixer.files.protos import bodies
from fixer.plugin import RunError
from fixer.runtimes import targets
from fixer.testing import run_in
from fixer.text import one_line

OTHER_VALUES = "other values"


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


def whole_exports():
    from . import architectures

    return architectures.exports()


def export_all(folder, named_exports):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    for name, export in named_exports:
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                samples = export(folder / f"{name}.onnx")
        except Exception as error:
            print(f"{name}: the exporter fails: {one_line(error, 150)}")
        else:
            (folder / f"{name}.samples").write_bytes(pickle.dumps(samples))


def published_exports():
    from . import packaged

    return packaged.exports()


def agree(got, wanted, tolerance=3e-4):
    """scikit-learn returns a vector where its exporters return a column, and OpenCV 4 drops axes of size 1."""
    if np.squeeze(got).shape != np.squeeze(wanted).shape:
        return False
    return np.allclose(got.ravel().astype(float), wanted.ravel().astype(float), tolerance, tolerance, equal_nan=True)


def roughly_agree(got, wanted):
    """A device that computes in float16 may be off by 5% in the norm."""
    if got.size != wanted.size:
        return False
    return np.linalg.norm(got.ravel() - wanted.ravel().astype(float)) <= 0.05 * np.linalg.norm(wanted)


def fault(demand, path, samples):
    """Why the model does not meet the demand, or None."""
    model = onnx.load(path)
    if demand.opset and any(not entry.domain and entry.version > demand.opset for entry in model.opset_import):
        return "the opset is newer"
    if any({node.op_type, node.domain} & set(demand.without) for body in bodies(model) for node in body.node):
        return "it holds a banned operator"
    try:
        results = run_in(demand.target, path, [feeds for feeds, _ in samples], demand.python)
    except RunError as error:
        return one_line(error, 300)
    pairs = (pair for got, (_, wanted) in zip(results, samples) for pair in zip(got, wanted))
    # Trained weights amplify the rounding of other kernels more than random ones do.
    is_right = functools.partial(agree, tolerance=5e-3) if demand.published else agree
    if demand.precision or targets.named(demand.target).computes_in_float16:
        is_right = roughly_agree
    return None if all(is_right(*pair) for pair in pairs) else OTHER_VALUES


def beside_its_noise(demand, path, fixed, samples):
    """The result's largest relative error, and the original's when its inputs move by their last bit."""
    feeds = [each for each, _ in samples]
    random = np.random.default_rng(0)

    def nudge(x):
        # Up for all would only scale it, which dynamic quantization undoes.
        return np.nextafter(x, random.choice([-np.inf, np.inf], x.shape).astype(x.dtype)) if x.dtype.kind == "f" else x

    nudged = [{name: np.asarray(nudge(x)) for name, x in each.items()} for each in feeds]

    def error(results):
        pairs = [pair for got, (_, wanted) in zip(results, samples) for pair in zip(got, wanted)]
        if any(got.size != wanted.size for got, wanted in pairs):
            return np.inf
        return max(np.linalg.norm(a.ravel() - b.ravel().astype(float)) / (np.linalg.norm(b) or 1) for a, b in pairs)

    return error(run_in(demand.target, fixed, feeds, demand.python)), error(run_in("onnxruntime", path, nudged))


def outcome(demand, path):
    """The verdict, its reason, and the seconds of CPU that `fix` took."""
    samples = pickle.loads(path.with_suffix(".samples").read_bytes())[: 1 if demand.pinned else None]
    feeds = [each for each, _ in samples]
    try:
        own = run_in("onnxruntime", path, feeds)
    except RunError:
        return "unsound export", "", 0
    if not all(agree(*pair) for got, (_, wanted) in zip(own, samples) for pair in zip(got, wanted)):
        return "unsound export", "", 0
    # An estimator's method gives only the first output.
    samples = list(zip(feeds, own))
    has_run = not demand.precision and fault(demand, path, samples) is None
    with tempfile.TemporaryDirectory() as folder:
        start, fixed = cpu_seconds(), Path(folder, path.name)
        refusal = refusal_of(demand, path, fixed, feeds[0])
        seconds = cpu_seconds() - start
        if refusal:
            return "ran before and is refused" if has_run else "refused", refusal, seconds
        after = fault(demand, fixed, samples)
        if after is OTHER_VALUES:
            # With dynamic quantization the last bit of an input can move the outputs by percents.
            error, noise = beside_its_noise(demand, path, fixed, samples)
            said = f"off by {error:.2g}; the last bit of the inputs moves the original by {noise:.2g}"
            return "within its own noise" if error <= 2 * noise else "WRONG", said, seconds
    return ("WRONG", after, seconds) if after else ("ran before" if has_run else "right", "", seconds)


def refusal_of(demand, path, destination, feeds):
    try:
        fixer.fix(
            path,
            destination,
            target=demand.target,
            opset=demand.opset,
            without=demand.without,
            time_limit=demand.time_limit,
            precision=demand.precision,
            range=stated_ranges(feeds) if demand.precision else None,
            shape={name: array.shape for name, array in feeds.items() if array.ndim} if demand.pinned else None,
            runtime_python={demand.target: demand.python} if demand.python else None,
        )
    except fixer.NotMendedError as error:
        return next(f"{f.rule} at {f.operator}: {f.message}" for f in error.result.findings if f.remains)
    except fixer.FixerError as error:
        return str(error)
    return None


def stated_ranges(feeds):
    """A user whose floats are far from standardized says so."""
    floats = {name: array for name, array in feeds.items() if array.dtype.kind == "f" and array.size}
    return {name: (x.min(), x.max()) for name, x in floats.items() if 8 < np.abs(x).max() < np.inf}


def cpu_seconds():
    """With the child processes that have ended."""
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--whole", action="store_true", help="whole architectures in place of small models")
    parser.add_argument("--published", action="store_true", help="published models in place of small models")
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--python", help="of the environment that holds the target's runtime")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--without", type=lambda text: text.split(","), default=[])
    parser.add_argument("--precision")
    parser.add_argument("--pinned", action="store_true")
    parser.add_argument("--time-limit", type=float, default=120)
    parser.add_argument("--only", default="", help="a part of the exports' names")
    demand = parser.parse_args()
    if not any(demand.folder.glob("*.samples")):
        demand.folder.mkdir(parents=True, exist_ok=True)
        chosen = published_exports if demand.published else whole_exports if demand.whole else exports
        export_all(demand.folder, chosen())
    paths = sorted(path.with_suffix(".onnx") for path in demand.folder.glob("*.samples") if demand.only in path.name)
    counts, times = Counter(), []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for path, (verdict, reason, seconds) in zip(paths, pool.map(functools.partial(outcome, demand), paths)):
            counts[verdict] += 1
            times.append(seconds)
            if reason or demand.published or demand.precision:
                print(f"{verdict} {path.stem} ({seconds:.0f} s): {one_line(reason, 400)}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
    print(f"seconds of CPU: median {statistics.median(times):.1f}, most {max(times):.1f}")


if __name__ == "__main__":
    main()

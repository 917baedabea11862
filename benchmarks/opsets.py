"""Takes ONNX's operator test models to older opsets, beside `onnx.version_converter`.

    python -m benchmarks.opsets [11 13 17 | without] [--only TEXT]

A model counts where its opset is above the one asked for and onnxruntime or the reference gives its expected outputs.
`without` asks each model to do without its own operator, which tries every lowering.
"""

import argparse
import functools
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import fixer
from fixer.options import Options
from fixer.pipeline import driver
from fixer.pipeline.work import Job
from fixer.runtimes.installed import Runtimes

from .operator_models import operator_models, with_constant_operands


def _agrees(got, wanted):
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(_agrees, got, wanted))
    if got is None or wanted is None:
        return got is wanted
    got, wanted = np.asarray(got), np.asarray(wanted)
    if wanted.dtype.kind in "OUS":
        return got.astype(str).tolist() == wanted.astype(str).tolist()
    tolerance = 1e-2 if wanted.itemsize < 4 else 1e-3
    same_form = (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    return same_form and np.allclose(got.astype(float), wanted.astype(float), tolerance, tolerance / 10, equal_nan=True)


def is_right(proto, feeds, expected):
    """Whether the model is valid, and onnxruntime or the reference gives the expected outputs."""
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level, quiet.intra_op_num_threads = 4, 1
    for load in (
        lambda: onnxruntime.InferenceSession(proto.SerializeToString(), quiet),
        lambda: ReferenceEvaluator(proto),
    ):
        try:
            onnx.checker.check_model(proto, full_check=True)
            with np.errstate(all="ignore"):
                if _agrees(load().run(None, feeds), expected):
                    return True
        except Exception:  # Either may raise anything for what it lacks.
            continue
    return False


@functools.cache
def _runtimes():
    return Runtimes({})


def ours(proto, feeds, expected, **demand):
    try:
        result = driver.run(Job(proto, Options(targets=("spec",), **demand)), _runtimes())
    except fixer.FixerError as error:
        return "refused", str(error)
    if not result.ok:
        return "refused", "; ".join([f.message for f in result.findings if f.remains] or result.verification.failures)
    return ("right" if is_right(result.model, feeds, expected) else "wrong"), ""


def theirs(proto, feeds, expected, opset):
    try:
        converted = onnx.version_converter.convert_version(proto, opset)
    except Exception:
        return "refused"
    return "right" if is_right(converted, feeds, expected) else "wrong"


def _outcomes(demand, index):
    model = operator_models()[index]
    proto, feeds = with_constant_operands(model)
    opset = max((entry.version for entry in proto.opset_import if not entry.domain), default=0)
    is_due = len(proto.graph.node) == 1 if demand == "without" else opset > int(demand)
    if not is_due or not is_right(proto, feeds, model.expected):
        return None
    if demand == "without":
        return *ours(proto, feeds, model.expected, without=(proto.graph.node[0].op_type,)), "not asked"
    return *ours(proto, feeds, model.expected, opset=int(demand)), theirs(proto, feeds, model.expected, int(demand))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demands", nargs="*", default=["11", "13", "17"])
    parser.add_argument("--only", default="", help="a part of the models' names; several are separated by commas")
    parser.add_argument("--verbose", action="store_true", help="say why each model was refused")
    options = parser.parse_args()
    names = [model.name for model in operator_models()]
    wanted = options.only.split(",")
    chosen = [i for i, name in enumerate(names) if "_expanded" not in name and any(part in name for part in wanted)]
    for demand in options.demands:
        counts = Counter(), Counter()
        with ProcessPoolExecutor() as pool:
            for index, found in zip(chosen, pool.map(functools.partial(_outcomes, demand), chosen, chunksize=4)):
                if found is not None:
                    counts[0][found[0]] += 1
                    counts[1][found[2]] += 1
                    if found[0] == "wrong" or (options.verbose and found[1]):
                        print(found[0], names[index], found[1][:400], flush=True)
        print(f"{demand}: fix {dict(counts[0])}, version_converter {dict(counts[1])}", flush=True)


if __name__ == "__main__":
    main()

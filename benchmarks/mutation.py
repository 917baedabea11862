"""Puts each kind of fault into each operator test model where it applies, mends it, and checks the outputs.

python -m benchmarks.mutation [KIND_PART]
"""

import contextlib
import copy
import sys
import warnings
from collections import Counter

import numpy as np
import onnx.reference

import fixer
from fixer.options import Options
from fixer.pipeline import driver
from fixer.pipeline.work import Job
from fixer.runtimes.installed import Runtimes
from fixer.text import one_line
from tests.support import in_onnxruntime

from .faults import FAULTS
from .operator_models import operator_models, with_constant_operands


def _same(got, wanted):
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(_same, got, wanted))
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.shape != wanted.shape or wanted.dtype.kind in "OUS":
        return got.tolist() == wanted.tolist()
    # A float32 FFT misses its zeros by the last bit of its largest value.
    last_bit = np.spacing(abs(wanted[np.isfinite(wanted)]).max(initial=0)) if wanted.dtype == np.float32 else 0
    close = np.allclose(got.astype(float), wanted.astype(float), 1e-3, max(1e-5, last_bit), equal_nan=True)
    return got.dtype == wanted.dtype and close


def gives(proto, feeds, expected):
    """The reference lacks some forms that the checker and onnxruntime take, and onnxruntime the newest opset."""
    for run in (
        lambda: onnx.reference.ReferenceEvaluator(proto).run(None, feeds),
        lambda: _in_onnxruntime(proto, feeds),
    ):
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            if _same(run(), expected):
                return True
    return False


def _in_onnxruntime(proto, feeds):
    return in_onnxruntime(fixer.fix(proto, select="opset-stamp,ir-version,broken-node", verify="static").model, feeds)


def outcomes(models, kinds=FAULTS):
    """The kind, the model's name, the verdict and its reason. A model that no engine gets right is left out."""
    with Runtimes() as runtimes:
        for model in models:
            sound, feeds = with_constant_operands(model)
            if not gives(sound, feeds, model.expected):
                continue
            for kind in kinds:
                if FAULTS[kind](mutant := copy.deepcopy(sound)):
                    yield kind, model.name, *_verdict(kind, mutant, feeds, model.expected, runtimes)


def _verdict(kind, mutant, feeds, expected, runtimes):
    options = Options(("onnxruntime" if "stamp" in kind else "spec",), verify="static")
    try:
        result = driver.run(Job(mutant, options), runtimes)
    except fixer.RuleError as error:
        return "CRASHED", str(error)
    if not result.ok:
        return "refused", ([f.message for f in result.findings if f.remains] or result.verification.failures)[0]
    return ("mended", "") if gives(result.model, feeds, expected) else ("WRONG", str([f.rule for f in result.findings]))


def main(part=""):
    counts = {kind: Counter() for kind in FAULTS if part in kind}
    for kind, name, verdict, reason in outcomes(operator_models(), counts):
        counts[kind][verdict] += 1
        if reason:
            print(f"{kind}: {name}: {verdict}: {one_line(reason, 200)}", file=sys.stderr)
    print("| fault | models | mended | refused | wrong |\n|---|---|---|---|---|")
    for kind, count in (*counts.items(), ("all", sum(counts.values(), Counter()))):
        wrong, share = count["WRONG"] + count["CRASHED"], count["mended"] / max(count.total(), 1)
        print(f"| {kind} | {count.total()} | {share:.1%} | {count['refused']} | {wrong} |")


if __name__ == "__main__":
    main(*sys.argv[1:])

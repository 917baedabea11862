"""Runs a model in real float16 or bfloat16 arithmetic, with no code of the product."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class MatMul(OpRun):
    """numpy has no fast product of halves. As on a GPU's tensor cores, the sum is in float32."""

    def _run(self, left, right):
        wide = np.float32 if left.itemsize == 2 and left.dtype.kind in "fV" else left.dtype
        return (np.matmul(left.astype(wide), right.astype(wide)).astype(left.dtype),)


def runner(model):
    """onnx.reference gives each value the type that the model says."""
    evaluator = ReferenceEvaluator(model if isinstance(model, onnx.ModelProto) else onnx.load(model), new_ops=[MatMul])

    def run(feeds):
        with np.errstate(all="ignore"):
            return evaluator.run(None, {name: feeds[name] for name in evaluator.input_names if name in feeds})

    return run

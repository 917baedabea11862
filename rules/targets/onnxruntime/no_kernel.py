from __future__ import annotations

from fixer.plugin import BaseRule


class NoKernel(BaseRule):
    """The node is valid, onnxruntime has no kernel for it, and no lowering computes the same.

        before: y = ReduceSum(x: uint64)
        after:  nothing is written

    Safety: it changes nothing. With `--target spec` the model passes.
    """

    name = "no-kernel"
    target = "onnxruntime"
    cures = ("NOT_IMPLEMENTED",)

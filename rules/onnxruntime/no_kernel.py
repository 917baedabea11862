from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Rule

from .missing_kernel import lacks_kernel


class NoKernel(Rule):
    """The node is valid, onnxruntime has no kernel for it, and no other type or operator computes the same.

        before: y = ReduceSum(x: uint64)
        after:  nothing is written

    Safety: it changes nothing. With `--target spec` the model passes.
    """

    name = "no-kernel"
    target = "onnxruntime"
    order = 990
    faults = (None,)
    cures = ("NOT_IMPLEMENTED",)

    def match(self, node: Node, context: Context) -> Problem | None:
        if context.onnxruntime is None or context.onnxruntime.runs(node):
            return None
        advice = "export it in another type, or pass --target spec if another runtime will run it"
        return Problem(lacks_kernel(node), advice=advice, note="onnxruntime" not in context.targets)

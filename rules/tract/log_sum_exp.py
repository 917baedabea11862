from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, dtypes


class LogSumExp(Rule):
    """tract computes ReduceLogSumExp by its plain formula, which gives infinity for large or very small numbers.

    Naive Bayes and mixture models then give other classes, without an error. The largest element is taken out
    first, as onnxruntime does. All versions of tract need this.

        before: y = ReduceLogSumExp(x)
        after:  y = Add(Log(ReduceSum(Exp(Sub(x, top)))), top), where top = ReduceMax(x)

    Safety: safe.
    """

    name = "log-sum-exp"
    target = "tract"
    operators = ("ReduceLogSumExp",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, axes = node.inputs[0], node.integers("axes")
        if data.fact.dtype not in (dtypes.FLOAT16, dtypes.FLOAT, dtypes.DOUBLE) or node.opset < 8:
            return None
        if (axes is None and node.input(1)) or (not axes and node.attr("noop_with_empty_axes")):
            return None
        along, keep = {"axes": axes} if axes else {}, node.attr("keepdims")
        finite = np.finfo(dtypes.to_numpy(data.fact.dtype))

        def stabilize(edit: Edit) -> None:
            top = edit.add("ReduceMax", data, keepdims=1, **along)
            # An infinite top would be taken from itself.
            top = edit.add("Max", top, edit.constant(finite.min, data.fact.dtype))
            top = edit.add("Min", top, edit.constant(finite.max, data.fact.dtype))
            total = edit.add("ReduceSum", edit.add("Exp", edit.add("Sub", data, top)), keepdims=keep, **along)
            top = top if keep else edit.add("ReduceMax", top, keepdims=0, **along)
            edit.replace(node, edit.add("Add", edit.add("Log", total), top))

        return Problem("tract overflows in it", Repair("take the largest element out first", stabilize))

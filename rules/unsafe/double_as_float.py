from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Node, Problem, Repair, Rule, dtypes

from ..casting import compute_in, describe, refused_type, tied_inputs
from ..onnxruntime.missing_kernel import lacks_kernel, runs_with


class DoubleAsFloat(Rule):
    """An operator is given doubles, and the spec or onnxruntime has it for float32 only.

        before: y = Conv(x: double, w: double)
        after:  y = Cast<to = double>(Conv(Cast<to = float>(x), w: float))

    Safety: unsafe. The node's result has the precision of float32.
    """

    name = "double-as-float"
    order = 95
    faults = ("type", None)
    cures = ("Could not find an implementation for Conv", "typestr: T, has unsupported type: tensor(double)")

    def match(self, node: Node, context: Context) -> Problem | None:
        if node.fault is not None:
            refused = refused_type(node)
            usable = refused is not None and refused[1] == dtypes.DOUBLE and dtypes.FLOAT in refused[2]
            message, inputs = node.fault.message, tied_inputs(node, refused[0]) if refused and usable else []
        elif context.onnxruntime is not None and not context.onnxruntime.runs(node):
            message, inputs = lacks_kernel(node), runs_with(node, context, dtypes.DOUBLE, dtypes.FLOAT)
        else:
            return None
        if not inputs:
            return None
        apply = partial(compute_in, node=node, inputs=inputs, dtype=dtypes.FLOAT, result=dtypes.DOUBLE)
        repair = Repair(describe(dtypes.FLOAT, dtypes.DOUBLE), apply, "the node loses the precision of double")
        return Problem(message, repair, note=node.fault is None and "onnxruntime" not in context.targets)

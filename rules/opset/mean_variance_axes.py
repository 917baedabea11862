from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Context, Edit, Node, Phase, Problem, Repair, Rule, replacing

_STANDARD_IN, _CHECKED_BY_BODY = 9, range(13, 29)
_OLD_FLAGS = ("across_channels", "normalize_variance")


class MeanVarianceAxes(Rule):
    """A MeanVarianceNormalization does not state its axes, and the ONNX check fails on it.

    At opsets 13 to 28 the check expands the operator without its default. The experimental form had the flag
    `across_channels` instead, which onnxruntime reads as adding axis 1 to the default.

        before: y = MeanVarianceNormalization<across_channels = 1>(x[N, C, H, W])
        after:  y = MeanVarianceNormalization<axes = [0, 1, 2, 3]>(x)

    Safety: safe.
    """

    name = "mean-variance-axes"
    order = Phase.FORM
    operators = ("MeanVarianceNormalization",)
    cures = ("One and only one of the attributes 'value', 'value_*' or 'sparse_value' must be specified",)

    def match(self, node: Node, context: Context) -> Problem | None:
        is_old = any(name in node.attrs for name in _OLD_FLAGS)
        if "axes" in node.attrs or not node.input(0) or not (is_old or node.opset in _CHECKED_BY_BODY):
            return None
        axes = (0, 1, 2, 3) if node.attr("across_channels") else (0, 2, 3)
        divides = bool(node.attr("normalize_variance", 1))

        def state(edit: Edit) -> None:
            if not divides:
                replacing(node, lambda op: op.Sub(node.inputs[0], op.reduce("Mean", node.inputs[0], axes)))(edit)
                return
            for name in _OLD_FLAGS:
                edit.set_attr(node, name, None)
            edit.set_attr(node, "axes", axes)
            if node.opset < _STANDARD_IN:
                edit.require_opset(_STANDARD_IN, node=node)

        meaning = partial(_normalized, axes, divides) if is_old else None
        return Problem("it does not state its axes", Repair(f"normalize over {list(axes)}", state, meaning=meaning))


def _normalized(axes: tuple[int, ...], divides: bool, data: Array) -> Array:
    if not data.size:
        return data
    centred = data.astype(np.float64) - data.mean(axes, np.float64, keepdims=True)
    deviation = np.sqrt(np.square(centred).mean(axes, keepdims=True)) + 1e-9
    return np.asarray(centred / deviation if divides else centred, data.dtype)

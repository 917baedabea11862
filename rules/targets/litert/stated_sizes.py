from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import OVERRIDABLE, Array, Context, Edit, Node, Problem, Repair, Rule, Value, dtypes


class StatedSizes(Rule):
    """onnx2tf takes a size for dynamic unless it is written out, and then gets the shapes behind it wrong.

    An operand that is the same in every run becomes a constant, and a Reshape of a static tensor loses its -1.

        before: float[2, 6] y = Reshape(Pad(x, Concat(before, after)), {-1, 6})
        after:  float[2, 6] y = Reshape(Pad(x, {0, 1, 0, 1}), {2, 6})

    Safety: safe.
    """

    name = "stated-sizes"
    target = "litert"
    is_workaround = True
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        if all(value.constant is not None for value in node.outputs):
            # Its reader has the turn.
            return None
        stated = {index: array for index, value in enumerate(node.inputs) if (array := _computed(value)) is not None}
        if node.is_op("Reshape") and (sizes := _static_sizes(node)) is not None:
            stated[1] = sizes
        if not stated:
            return None
        names = ", ".join(repr(node.inputs[index].name) for index in stated)
        return Problem(f"onnx2tf does not work out {names}", Repair("state the numbers", partial(_state, node, stated)))


def _computed(value: Value) -> Array | None:
    is_computed = value.producer is not None and value.stored_tensor is None and not value.fact.marks & OVERRIDABLE
    return value.constant if is_computed and value.fact.dtype in dtypes.INTEGERS else None


def _static_sizes(reshape: Node) -> Array | None:
    sizes, written = reshape.outputs[0].fact.static_shape, reshape.inputs[-1].constant
    if len(reshape.inputs) < 2 or sizes is None or 0 in sizes or written is None or (written > 0).all():
        return None
    return np.array(sizes, np.int64)


def _state(node: Node, stated: dict[int, Array], edit: Edit) -> None:
    for index, array in stated.items():
        edit.set_input(node, index, edit.constant(array))

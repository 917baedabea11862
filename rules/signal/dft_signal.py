from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Fact, Node, Phase, Problem, Repair, Rule

from ..axes import with_axes, without_axes


class DftSignal(Rule):
    """The input of a DFT lacks its last axis, which is 1 for a real signal and 2 for a complex one.

    A last axis of size 1 or 2, or a dynamic one, is taken for a length only where the readers or the declared
    outputs show that. A signal of rank 1 also gets a batch axis.

        before: y = DFT<axis = 1>(x[N, 12])
        after:  y = DFT<axis = 1>(Unsqueeze(x, {2}))

    Safety: safe. The samples stay as they are.
    """

    name = "dft-signal"
    order = Phase.SPECIFIC
    operators = ("DFT",)
    faults = ("rank", None)
    cures = ("axis attribute value 1 is invalid for a tensor of rank 2",)

    def match(self, node: Node, context: Context) -> Problem | None:
        signal, output = node.inputs[0], node.outputs[0]
        shape, given = signal.fact.shape, node.integers("axis")
        axis = given[0] if given else None if node.input("axis") else -2
        if not shape or (node.fault is None and len(shape) > 2 and isinstance(shape[-1], int)):
            return None
        axes = [0, 2] if len(shape) == 1 else [len(shape)]
        # An axis that named the last one, or the only one, must still name the samples.
        new_axis = 1 if len(shape) == 1 and axis in (0, -1) else len(shape) - 1 if axis == -1 else axis
        wanted = with_axes(signal.fact, axes)
        (result,) = context.trial({signal: wanted}, node).results
        result = result if result.shape is not None else _with_open_length(wanted, new_axis, context)
        evidence = context.trial({output: result})
        if node.fault is None and evidence >= context.trial({output: output.fact}):
            return None
        if len(shape) > 2 and shape[-1] in (1, 2) and evidence.outputs:
            return None
        unbatched = len(shape) == 1 and context.trial({output: without_axes(result, [0])}) < evidence

        def apply(edit: Edit) -> None:
            edit.unsqueeze_input(node, 0, axes)
            if new_axis != axis and node.opset < 20:
                edit.set_attr(node, "axis", new_axis)
            elif new_axis != axis:
                edit.set_constant(node, 2, np.array(new_axis, np.int64))
            if unbatched:
                edit.change_output(node, 0, lambda value: edit.squeeze(value, [0]))

        message = f"the input {signal.name!r} is {signal.fact}, and lacks the last axis of a real signal"
        return Problem(message, Repair(f"unsqueeze it to {wanted}", apply))


def _with_open_length(signal: Fact, axis: int | None, context: Context) -> Fact:
    dims = [*(signal.shape or ())[:-1], 2]
    if axis is not None and -len(dims) <= axis < len(dims):
        dims[axis] = context.symbols.inner(signal)
    return signal.with_shape(dims)

from __future__ import annotations

import numpy as np
from onnx import numpy_helper

from fixer.plugin import FED, Array, Context, Edit, Node, Pattern, Problem, Repair, Rule, Value, dtypes

_ONE_AXIS_FROM = 13
_FAR_BELOW = -1e30
_PATTERN = Pattern("IsNaN", Pattern("Softmax", Pattern("Add", "left", "right")))
_MOVES = ("Expand", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


class MaskedSoftmax(Rule):
    """An IsNaN looks for the rows of a Softmax that are masked throughout, as PyTorch's attention does for padding.

    onnx2tf and LiteRT's Add make minus infinity the lowest finite number, so such a row is not NaN there. The mask
    itself is asked too.

        before: y = IsNaN(Softmax(Add(scores, mask)))
        after:  y = Or(IsNaN(Softmax(Add(scores, mask))), Less(ReduceMax(mask), -1e30))

    Safety: safe. The mask is made of constants, of which only minus infinity is that low.
    """

    name = "masked-softmax"
    target = "litert"
    operators = ("IsNaN",)
    faults = (None,)
    pattern = _PATTERN

    def match(self, node: Node, context: Context) -> Problem | None:
        softmax, operands = node.inputs[0].producer, _PATTERN.match(node)
        assert softmax is not None and operands is not None
        mask = next(filter(_is_mask, operands.values()), None)
        rank, is_mended = node.inputs[0].fact.rank, any(each.is_op("Or") for each in node.outputs[0].readers)
        if mask is None or not rank or node.opset < _ONE_AXIS_FROM or is_mended:
            return None
        from_the_end = softmax.attr("axis") % rank - rank
        if (mask.fact.rank or 0) < -from_the_end:
            return None

        def ask_the_mask(edit: Edit) -> None:
            largest = edit.add("ReduceMax", mask, axes=[from_the_end])
            is_masked = edit.add("Less", largest, edit.constant(_FAR_BELOW, dtypes.FLOAT))
            edit.change_output(node, 0, lambda is_nan: edit.add("Or", is_nan, is_masked))

        message = f"in LiteRT, a row of {softmax.label!r} that is masked throughout is not NaN"
        return Problem(message, Repair("find such rows in the mask", ask_the_mask))


def _is_mask(value: Value) -> bool:
    """Whether the inputs decide where it is minus infinity."""
    numbers = _numbers(value) if value.fact.marks & FED and value.fact.dtype == dtypes.FLOAT else None
    if numbers is None:
        return False
    low = numbers[numbers < _FAR_BELOW]
    return bool(low.size and np.isneginf(low).all())


def _numbers(value: Value) -> Array | None:
    """All that it may hold, where it only chooses among constants."""
    node = value.producer
    if value.constant is not None:
        return np.unique(value.constant)
    if node is not None and node.is_op("ConstantOfShape"):
        return numpy_helper.to_array(node.attr("value")).ravel() if "value" in node.attrs else np.zeros(1)
    if node is None or not node.is_op("Where", *_MOVES):
        return None
    choices = [_numbers(each) for each in (node.inputs[1:] if node.op == "Where" else node.inputs[:1])]
    known = [numbers for numbers in choices if numbers is not None]
    return np.concatenate(known) if len(known) == len(choices) else None

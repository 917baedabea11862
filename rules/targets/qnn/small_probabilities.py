from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from fixer.plugin import Edit, Node, Problem, Repair, RunContext, RunRule, Trait, Value, dtypes, has_trait

# Below this the steps of the NPU's table are over 1% of the probabilities.
_SMALL = 0.03
# Nobody asks for a lower score, so an output that stays below it says "nothing" either way.
_LOWEST_THRESHOLD = 0.01
# The NPU's Exp gives about 1 for some numbers far below this.
_LOWEST_EXPONENT = -104


class SmallProbabilities(RunRule):
    """An output holds small probabilities from a Sigmoid, which Qualcomm's NPU rounds to steps of about 0.0005.

    Most of a detector's scores are that small, and their order is then lost. Negative inputs go through an Exp, which
    keeps their digits. An output that never reaches 0.01 is left alone. This holds for onnxruntime-qnn 2.7.

        before: y = Sigmoid(x)
        after:  e = Exp(Max(Min(x, 0), -104)); y = Where(x < 0, e / (1 + e), Sigmoid(x))

    Safety: safe. Both are the same function, as Exp(-104) is 0 in float32.
    """

    name = "small-probabilities"
    target = "qnn"
    is_workaround = True
    is_precaution = True

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        sigmoids = (node for node in runs.model.main if node.is_op("Sigmoid") and node.opset >= 9)
        results = [node.outputs[0] for node in sigmoids if node.outputs[0].fact.dtype == dtypes.FLOAT]
        results = [value for value in results if _is_handed_out(value)]
        found = runs.values(results) if results else []
        for value in results:
            arrays = [each[value] for each in found if value in each and each[value].size]
            typical = min((float(np.sqrt(np.mean(np.square(array)))) for array in arrays), default=1.0)
            is_read = any(array.max() >= _LOWEST_THRESHOLD for array in arrays)
            if typical < _SMALL and is_read and value.producer is not None:
                message = f"{value.name!r} is about {typical:.2g}, and the NPU's Sigmoid has steps of 0.0005"
                repair = Repair("compute small values with Exp", partial(_write, value.producer))
                yield Problem(message, repair, node=value.producer)


def _is_handed_out(value: Value) -> bool:
    moves = (node for node in value.readers if has_trait(node.op, Trait.MOVES_ELEMENTS))
    return bool(value.exports) or any(_is_handed_out(result) for node in moves for result in node.outputs)


def _write(sigmoid: Node, edit: Edit) -> None:
    x = sigmoid.inputs[0]

    def exact_below_0(result: Value) -> Value:
        power = edit.add("Exp", edit.add("Max", edit.add("Min", x, 0), _LOWEST_EXPONENT))
        return edit.add("Where", edit.add("Less", x, 0), edit.add("Div", power, edit.add("Add", power, 1)), result)

    edit.change_output(sigmoid, 0, exact_below_0)

from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Fact, Meaning, Node, Phase, Problem, Repair, Rule, Value

_KEEPING_ZEROS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand")


class ZeroBias(Rule):
    """A bias of zeros has the wrong length, as where an exporter makes one up for each input channel.

        before: y = ConvTranspose(x[1, 4, 5, 5], w[4, 6, 3, 3], {0, 0, 0, 0})
        after:  y = ConvTranspose(x, w)

    Safety: safe. Zeros add nothing at any length, also where they are quantized.
    """

    name = "zero-bias"
    order = Phase.OPERANDS
    operators = ("Conv", "ConvTranspose", "QLinearConv", "Gemm", "LayerNormalization", "RNN", "GRU", "LSTM")
    faults = ("shape",)

    def match(self, node: Node, context: Context) -> Problem | None:
        assert node.schema is not None and node.fault is not None
        index = node.schema.input_index["C" if node.op == "Gemm" else "B"]
        bias = node.input(index)
        if bias is None or not node.schema.input(index).optional or not _is_zero(bias):
            return None
        if node in context.trial({bias: Fact(bias.fact.dtype)}, node).faulty:
            return None
        repair = Repair(
            f"drop {bias.name!r}, which is all zeros",
            lambda edit: edit.set_input(node, index, None),
            meaning=Meaning.WHOLE_MODEL,
        )
        return Problem(node.fault.message, repair)


def _is_zero(value: Value) -> bool:
    node = value.producer
    if (array := value.constant) is not None or node is None:
        return array is not None and not array.any()
    if node.op == "DequantizeLinear":
        levels, zero = node.inputs[0].constant, node.input(2)
        if zero is None or _is_zero(zero):
            return _is_zero(node.inputs[0])
        is_aligned = levels is not None and zero.constant is not None and zero.constant.size in (1, levels.size)
        return is_aligned and bool(np.all(levels == zero.constant))
    if node.op == "QuantizeLinear":
        return _is_zero(node.inputs[0]) and ((zero := node.input(2)) is None or _is_zero(zero))
    return node.is_op(*_KEEPING_ZEROS) and _is_zero(node.inputs[0])

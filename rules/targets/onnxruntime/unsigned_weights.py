from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Builder, Context, Node, Problem, Repair, Rule, Value, replacing

from .saturation import weights_at


class UnsignedWeights(Rule):
    """The installed onnxruntime saturates on the model's int8 weights, so they are stored as uint8.

        before: y = MatMulInteger(a: uint8, w: int8)
        after:  y = MatMulInteger(a, w + 128: uint8, , 128)

    Safety: safe. The weights and their zero point are shifted alike. On ARM, onnxruntime may not fuse uint8 weights
    with int8 activations, so mend a model for ARM there.
    """

    name = "unsigned-weights"
    target = "onnxruntime"
    is_workaround = True
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        indices, kernels = weights_at(node), context.abilities(self.target)
        if not indices or kernels is None or not kernels.saturate:
            return None
        repair = Repair("store its weights as uint8", replacing(node, partial(_unsigned, node, indices)))
        return Problem("onnxruntime's products of uint8 and int8 saturate on this CPU", repair)


def _unsigned(node: Node, indices: list[tuple[int, int]], op: Builder) -> list[Value]:
    def shifted(levels: Array) -> Value:
        return op.constant((levels.astype(np.int16) + 128).astype(np.uint8))

    inputs = [node.input(index) for index in range(max(len(node.inputs), indices[-1][1] + 1))]
    scale_shape = op.shape(node.inputs[1]) if node.op == "DequantizeLinear" else ()
    for weight, zero in indices:
        given = inputs[zero]
        inputs[weight] = shifted(op.array(node.inputs[weight]))
        inputs[zero] = shifted(op.array(given) if given else np.zeros(scale_shape, np.int8))
    return op.copy(node, inputs)

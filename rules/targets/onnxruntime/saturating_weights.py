from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from fixer.plugin import Array, Builder, Context, Model, ModelRule, Node, Problem, Repair, Rule, Value, replacing

from .saturation import WEIGHTS, can_saturate

_PRODUCTS = ("MatMul", "Gemm", "Conv")


class SaturatingWeights(ModelRule):
    """Products of uint8 activations and int8 weights may saturate on x86 without VNNI.

    Weights of 8 bits can, and those of 7 cannot. Where the installed onnxruntime shows it, `unsigned-weights` mends it.

        before: y = MatMulInteger(a: uint8, w: int8)
        after:  the same, with a note

    Safety: it changes nothing.
    """

    name = "saturating-weights"
    target = "onnxruntime"
    stage = "facts"

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        if model.operators.isdisjoint({*WEIGHTS, "DequantizeLinear"}):
            return
        if node := next((node for node in model.nodes() if _weight_at(node) is not None), None):
            message = "its int8 weights are large enough to saturate onnxruntime's products on x86 without VNNI"
            yield Problem(message, advice="for such CPUs, quantize with reduce_range", note=True, node=node)


class UnsignedWeights(Rule):
    """The installed onnxruntime saturates on the model's int8 weights, so they are stored as uint8.

        before: y = MatMulInteger(a: uint8, w: int8)
        after:  y = MatMulInteger(a, w + 128: uint8, , 128)

    Safety: safe. The weights and their zero point are shifted alike.
    """

    name = "unsigned-weights"
    target = "onnxruntime"
    is_workaround = True
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        indices, kernels = _weight_at(node), context.abilities(self.target)
        if indices is None or kernels is None or not kernels.saturate:
            return None
        repair = Repair("store its weights as uint8", replacing(node, partial(_unsigned, node, *indices)))
        return Problem("onnxruntime's products of uint8 and int8 saturate on this CPU", repair)


def _weight_at(node: Node) -> tuple[int, int] | None:
    """The indices of a weight that can saturate, and of its zero point."""
    if node.is_op("DequantizeLinear"):
        products = (reader for reader in node.outputs[0].readers if reader.is_op(*_PRODUCTS))
        sources = (product.inputs[0].producer for product in products)
        activations = [source.inputs[0] for source in sources if source and source.is_op("DequantizeLinear")]
        indices = 0, 2
    elif node.op in WEIGHTS:
        activations, indices = node.inputs[:1], WEIGHTS[node.op]
    else:
        return None
    weight, zero = map(node.input, indices)
    tensor = weight and weight.stored_tensor
    if (
        not tensor
        or (zero and zero.stored_tensor is None)
        or all(v.fact.type_name == "tensor(int8)" for v in activations)
    ):
        return None
    levels = node.scope.model.read_array(tensor)
    return indices if levels is not None and can_saturate(levels) else None


def _unsigned(node: Node, weight: int, zero: int, op: Builder) -> list[Value]:
    def shifted(levels: Array) -> Value:
        return op.constant((levels.astype(np.int16) + 128).astype(np.uint8))

    inputs = [node.input(index) for index in range(max(len(node.inputs), zero + 1))]
    given, scale_shape = inputs[zero], op.shape(node.inputs[1]) if node.op == "DequantizeLinear" else ()
    inputs[weight] = shifted(op.array(node.inputs[weight]))
    inputs[zero] = shifted(op.array(given) if given else np.zeros(scale_shape, np.int8))
    return op.copy(node, inputs)

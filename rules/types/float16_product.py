from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fixer.plugin import (
    Builder,
    Context,
    Edit,
    Model,
    ModelRule,
    Node,
    Phase,
    Problem,
    Repair,
    Value,
    dtypes,
    replacing,
)

from ..quantizing import dynamic_levels


class Float16Product(ModelRule):
    """A dynamically quantized product has sums that float16 cannot hold, and a target computes in float16.

    Its operands are scaled, and not its sums. The input is still rounded to 8 bits, and the weight is stored as floats.

        before: y = Mul(Cast(MatMulInteger(q, w, zero, w_zero)), Mul(scale, w_scale)), after DynamicQuantizeLinear
        after:  y = MatMul((levels - zero) * scale, (w - w_zero) * w_scale)

    Safety: safe.
    """

    name = "float16-product"
    order = Phase.SEARCH
    is_workaround = is_lowering = True

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        groups: dict[Node, dict[Node, Callable[[Builder], Value]]] = {}
        for node in list(model.nodes()) if context.has_float16_target else ():
            if node.is_op("Mul") and (found := _rescaled(node)) and context.can_write(node, partial(_scaled, *found)):
                groups.setdefault(found[0], {})[node] = partial(_scaled, *found)
        for quantizer, writers in groups.items():
            repair = Repair("scale their operands first", partial(_replace_all, writers))
            yield Problem("the integer sums of its products are past the range of float16", repair, node=quantizer)


def _rescaled(node: Node) -> tuple[Node, Node, Value] | None:
    """The quantizer, the integer product, and the scale of its weight."""
    cast, scales = (value.producer for value in node.inputs)
    product = cast.inputs[0].producer if cast and cast.is_op("Cast") and cast.attr("to") == dtypes.FLOAT else None
    if (
        product is None
        or scales is None
        or not product.is_op("MatMulInteger", "ConvInteger")
        or not scales.is_op("Mul")
    ):
        return None
    quantizer, scale = product.inputs[0].producer, scales.inputs[1]
    if quantizer is None or not quantizer.is_op("DynamicQuantizeLinear"):
        return None
    is_paired = list(quantizer.outputs[1:]) == [scales.inputs[0], product.input(2)]
    # A vector would run along the last axis, which only a MatMul has for its channels.
    ranks = (0, 1) if product.op == "MatMulInteger" else (0,)
    is_plain = all(value.fact.rank in ranks or value.fact.size == 1 for value in (scale, *product.inputs[3:]))
    return (quantizer, product, scale) if is_paired and is_plain else None


def _scaled(quantizer: Node, product: Node, scale: Value, op: Builder) -> Value:
    levels, own_scale, zero = dynamic_levels(op, quantizer.inputs[0])
    stored_zero = 0 if product.input(3) is None else op.array(product.inputs[3]).astype(np.float32)
    weight = op.constant((op.array(product.inputs[1]).astype(np.float32) - stored_zero) * op.array(scale))
    attrs = {name: product.attr(name) for name in product.attrs}
    return op.node(
        product.op.removesuffix("Integer"), op.Mul(op.Sub(levels, zero), own_scale), weight, outputs=None, **attrs
    )


def _replace_all(writers: dict[Node, Callable[[Builder], Value]], edit: Edit) -> None:
    """In one rewrite, whose check then sees the quantizer that they share."""
    for node, write in writers.items():
        replacing(node, write)(edit)

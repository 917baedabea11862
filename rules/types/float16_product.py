from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fixer.plugin import (
    Builder,
    Context,
    Edit,
    Meaning,
    Model,
    ModelRule,
    Node,
    Pattern,
    Phase,
    Problem,
    Repair,
    Value,
    dtypes,
    replacing,
)

from ..quantizing import dynamic_levels

# Older quantizers add the bias to the integer sums.
_ROUNDED_BIAS = Pattern(
    "Add", "product", Pattern("Reshape", Pattern("Cast", Pattern("Floor", Pattern("Div", "bias", "scales"))), "shape")
)
_FEW_UNITS = 1024


class Float16Product(ModelRule):
    """A dynamically quantized product has sums that float16 cannot hold, and a target computes in float16.

    Its operands are scaled, and not its sums. The input is still rounded to 8 bits, and the weight is stored as floats.
    A bias that was rounded to a unit of the sums keeps that rounding where it is more than a thousandth.

        before: y = Mul(Cast(MatMulInteger(q, w, zero, w_zero)), Mul(scale, w_scale)), after DynamicQuantizeLinear
        after:  y = MatMul((levels - zero) * scale, (w - w_zero) * w_scale)

    Safety: safe.
    """

    name = "float16-product"
    order = Phase.SEARCH
    is_workaround = is_lowering = True

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        groups: dict[Node, dict[Node, Callable[[Builder], Value]]] = {}
        with_a_bias: set[Node] = set()
        for node in list(model.nodes()) if context.has_float16_target else ():
            if node.is_op("Mul") and (found := _rescaled(node)) and context.can_write(node, partial(_scaled, found)):
                groups.setdefault(found.quantizer, {})[node] = partial(_scaled, found)
                with_a_bias |= {found.quantizer} if found.bias else set()
        for quantizer, writers in groups.items():
            meaning = Meaning.WHOLE_MODEL if quantizer in with_a_bias else None
            repair = Repair("scale their operands first", partial(_replace_all, writers), meaning=meaning)
            yield Problem("the integer sums of its products are past the range of float16", repair, node=quantizer)


class _Product(NamedTuple):
    quantizer: Node
    product: Node
    weight_scale: Value
    bias: tuple[Value, Value] | None
    """With the shape that it is given."""


def _rescaled(node: Node) -> _Product | None:
    cast, scales = (value.producer for value in node.inputs)
    product = cast.inputs[0].producer if cast and cast.is_op("Cast") and cast.attr("to") == dtypes.FLOAT else None
    bias = None
    if product is not None and scales is not None and (found := _ROUNDED_BIAS.match(product)):
        divisor = found["scales"].producer
        if divisor is not None and divisor.is_op("Mul") and _same_operands(divisor, scales):
            product, bias = found["product"].producer, (found["bias"], found["shape"])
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
    return _Product(quantizer, product, scale, bias) if is_paired and is_plain else None


def _same_operands(one: Node, other: Node) -> bool:
    own, others = one.inputs[-1].constant, other.inputs[-1].constant
    return one.inputs[0] is other.inputs[0] and own is not None and others is not None and np.array_equal(own, others)


def _scaled(found: _Product, op: Builder) -> Value:
    quantizer, product, scale, bias = found
    levels, own_scale, zero = dynamic_levels(op, quantizer.inputs[0])
    stored_zero = 0 if product.input(3) is None else op.array(product.inputs[3]).astype(np.float32)
    weight = op.constant((op.array(product.inputs[1]).astype(np.float32) - stored_zero) * op.array(scale))
    attrs = {name: product.attr(name) for name in product.attrs}
    real = op.Mul(op.Sub(levels, zero), own_scale)
    result = op.node(product.op.removesuffix("Integer"), real, weight, outputs=None, **attrs)
    if bias is None:
        return result
    # Only a bias of few units shows its rounding, and float16 cannot count more.
    unit, (exact, shape) = op.Mul(own_scale, scale), bias
    is_coarse = op.Less(op.Abs(exact), op.Mul(unit, _FEW_UNITS))
    return op.Add(result, op.Reshape(op.Where(is_coarse, op.Mul(op.Floor(op.Div(exact, unit)), unit), exact), shape))


def _replace_all(writers: dict[Node, Callable[[Builder], Value]], edit: Edit) -> None:
    """In one rewrite, whose check then sees the quantizer that they share."""
    for node, write in writers.items():
        replacing(node, write)(edit)

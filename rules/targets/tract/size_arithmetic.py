from __future__ import annotations

from functools import partial

from fixer.plugin import (
    OVERRIDABLE,
    Builder,
    Context,
    Node,
    Phase,
    Problem,
    Repair,
    Rule,
    Value,
    dtypes,
    replacing,
)

from ...size_writer import SizeWriter, size_makers
from .size_operands import SIZE_OPERANDS

_FOLLOWED = (
    *("Shape", "Size", "Gather", "Slice", "Split", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Identity", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Min", "Max", "ConstantOfShape", "Equal", "Where", "Transpose"),
)


class SizeArithmetic(Rule):
    """A size is computed in int32, in floats, or by an operator that tract does not follow symbolically.

    tract must know the shape of each value when it loads a model, and loses a symbol in any type but int64. The
    size is computed again, in int64, from the shapes that it stands for. All versions of tract need this.

        before: y = Expand(z, Cast<to = int64>(Concat(Cast<to = int32>(Shape(x))[:1], int32 {3})))
        after:  y = Expand(z, Concat(Shape(x)[:1], {3}))

    Safety: safe.
    """

    name = "size-arithmetic"
    target = "tract"
    is_workaround = True
    order = Phase.WIDENING
    operators = tuple(SIZE_OPERANDS)
    faults = (None,)
    cures = ("shape input is variable",)

    def match(self, node: Node, context: Context) -> Problem | None:
        for name in SIZE_OPERANDS[node.op]:
            value = node.input(name)
            if value is None or value.fact.value is None or value.fact.marks & OVERRIDABLE:
                continue
            if node.op == "TopK" and value.producer is not None and value.producer.is_op("CastLike"):
                continue
            makers = list(size_makers([value]))
            lost = next((maker for maker in makers if not _is_followed(maker)), None)
            if lost is None or not any(_measures_symbol(maker) for maker in makers):
                continue
            if value.fact.numbers is not None or (
                value.fact.dtype == dtypes.INT64 and all(map(SizeWriter.around(node).has, value.fact.value.flat))
            ):
                message = f"its {name} goes through {lost.op} {lost.label!r}, where tract loses track of sizes"
                return Problem(
                    message,
                    Repair("compute it in int64 from the shapes", replacing(node, partial(_rebuilt, node, name))),
                )
        return None


def _is_followed(maker: Node) -> bool:
    return maker.is_op(*_FOLLOWED) and maker.outputs[0].fact.dtype in (dtypes.INT64, dtypes.BOOL)


def _measures_symbol(maker: Node) -> bool:
    return maker.is_op("Shape", "Size") and maker.inputs[0].fact.static_shape is None


def _rebuilt(node: Node, name: str, op: Builder) -> list[Value]:
    old, sizes = node.input(name), SizeWriter.around(node)
    assert old is not None and old.fact.value is not None
    dims = old.fact.value.ravel().tolist()
    if old.fact.numbers is not None:
        new = op.constant(old.fact.numbers)
    else:
        new = sizes.vector(op, dims) if old.fact.rank else sizes.scalar(op, dims[0])
    return op.copy(node, [new if value is old else value for value in node.inputs])

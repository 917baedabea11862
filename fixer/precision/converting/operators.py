"""What single operators do to large and to small numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import FED
from ...graph.schemas import MICROSOFT
from ...graph.view import Node, Value
from ...inference.operators import Trait, has_trait
from ...sizes import algebra
from .causes import Cause
from .flow import floats

NORMS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
BOUNDING = (
    *("Softmax", "Hardmax", "Sigmoid", "HardSigmoid", "Tanh", "Softsign", "Erf", "Sign", "Sin", "Cos", "Atan", "Log"),
    *("Exp", "LpNormalization", "BatchNormalization", *NORMS),
)
"""No large value goes on past them."""
GROWING_SUMS = ("ReduceSum", "ReduceL1", "ReduceProd", "CumSum", "ReduceSumSquare")
INNER_SUMS = ("ReduceMean", "GlobalAveragePool", "ReduceL2", "ReduceLogSum", "GlobalLpPool")
"""Their results are far smaller than their sums."""
# By operator, the inputs that are indices, coordinates or angles.
_POSITIONS = {
    **dict.fromkeys(("Floor", "Ceil", "Round", "Sin", "Cos", "Tan", "AffineGrid"), (0,)),
    **dict.fromkeys(("Mod", "OneHot"), (0, 1)),
    **dict.fromkeys(("GridSample", "RoiAlign", "MaxRoiPool", "Upsample"), (1,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
}
_CHOICES = (
    "ArgMax",
    "ArgMin",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "NonZero",
    "Unique",
    "BitCast",
)
_MASKS = {
    ("", "Attention"): 3,
    (MICROSOFT, "Attention"): 5,
    (MICROSOFT, "MultiHeadAttention"): 5,
    (MICROSOFT, "GroupQueryAttention"): 10,
}


def exact_operands(node: Node) -> Iterator[tuple[Value, Cause, str]]:
    """Those whose last digits matter, each with the reason."""
    if node.is_op("Cast") and node.attr("to") in dtypes.INTEGERS:
        yield from ((value, Cause.INDEX, "becomes an integer") for value in floats(*node.inputs))
    elif node.is_op(*_POSITIONS):
        operands = floats(*(value for index, value in enumerate(node.inputs) if index in _POSITIONS[node.op]))
        yield from (
            (each, Cause.INDEX, "is an index, a coordinate or an angle") for each in operands if each.fact.size != 0
        )
    elif node.is_op(*_CHOICES) or has_trait(node.op, Trait.ORDERS | Trait.HAS_THRESHOLDS):
        yield from ((value, Cause.CHOICE, "decides a choice") for value in floats(*node.inputs))


def fused_mask(node: Node) -> Value | None:
    """What an attention node adds to its scores."""
    index = _MASKS.get((node.domain, node.op))
    return None if index is None else node.input(index)


def magnified(node: Node) -> Value | None:
    """The float32 operand whose small elements make large differences."""
    exponent = node.inputs[1].constant if node.is_op("Pow") else None
    is_root = exponent is not None and bool((exponent < 1).any())
    if not (is_root or node.is_op("Div", "Log", "Sqrt", "Reciprocal")):
        return None
    return next(iter(floats(node.inputs[1 if node.op == "Div" else 0])), None)


def keeps_small(node: Node) -> bool:
    return node.is_op("Add", "Max", "Clip", "Sqrt", "Abs") or has_trait(node.op, Trait.ONLY_ADDS | Trait.MOVES_ELEMENTS)


def keeps_large(node: Node) -> bool:
    """A quotient by anything but a constant is taken for a mean, and so is a product with such a reciprocal."""
    if node.is_op("Mul"):
        return not any(_is_a_reciprocal(value) for value in node.inputs)
    return not node.is_op(*BOUNDING) and not (node.is_op("Div") and node.inputs[1].fact.marks & FED)


def _is_a_reciprocal(value: Value) -> bool:
    node = value.producer
    while node is not None and has_trait(node.op, Trait.MOVES_ELEMENTS):
        node = node.inputs[0].producer
    divisor = magnified(node) if node is not None and node.is_op("Div", "Reciprocal", "Pow") else None
    return divisor is not None and bool(divisor.fact.marks & FED)


def has_fixed_turns(loop: Node) -> bool:
    if loop.op == "Scan":
        axis = (loop.integers("scan_input_axes") or [0])[-1]
        return (shape := loop.inputs[-1].fact.shape) is not None and isinstance(shape[axis], int)
    # Exporters write "while" as a huge limit.
    limit = None if (count := loop.input(0)) is None else count.constant
    return limit is not None and int(limit.item()) < (1 << 31) - 1


def is_a_square(node: Node) -> bool:
    if node.is_op("Pow"):
        return (exponent := node.inputs[1].constant) is not None and bool((exponent >= 2).all())
    return node.is_op("ReduceL2", "ReduceSumSquare") or (node.is_op("Mul") and node.inputs[0] is node.inputs[1])


def is_no_limit(node: Node, bound: Value, huge: Array) -> bool:
    """Whether these numbers only stand for no limit, as the end of a half type does too."""
    is_upper = node.is_op("Min") or (node.is_op("Clip") and node.input(2) is bound)
    is_lower = node.is_op("Max") or (node.is_op("Clip") and node.input(1) is bound)
    return bool((is_upper and (huge > 0).all()) or (is_lower and (huge < 0).all()))


def summed_count(node: Node) -> int | None:
    """How many elements go into one result. None where that is no fixed number."""
    data, result = node.inputs[0].fact.shape, node.outputs[0].fact.shape
    if node.is_op("AveragePool", "LpPool"):
        return int(math.prod(node.attr("kernel_shape")))
    if data is None or result is None:
        return None
    summed = list(data)
    if node.is_op("CumSum", "Softmax", "LogSoftmax", "LpNormalization"):
        summed = [data[axis] for axis in node.integers("axis") or range(len(data))] if data else []
    else:
        for dim in (dim for dim in result if dim in summed):
            summed.remove(dim)
    sizes = [algebra.evaluate(dim, {}) for dim in summed]
    return None if None in sizes else math.prod(filter(None, sizes))


def multiplies_along_a_dynamic_axis(node: Node) -> bool:
    """As for a Gram matrix, whose elements grow with the size of the image."""
    shapes = [value.fact.shape or () for value in node.inputs]
    summed = []
    if node.is_op("MatMul") and all(shapes):
        summed = [[shapes[0][-1], shapes[1][-2:][0]]]
    elif node.is_op("Gemm") and all(shapes[:2]):
        summed = [[shapes[0][0 if node.attr("transA") else 1], shapes[1][1 if node.attr("transB") else 0]]]
    elif node.is_op("Einsum"):
        terms, _, result = node.attr("equation").replace(" ", "").partition("->")
        sizes: dict[str, list[algebra.Dim]] = {}
        for term, shape in zip(terms.split(","), shapes):
            head, _, tail = term.partition("...")
            for letter, size in (*zip(head, shape), *zip(tail[::-1], shape[::-1])):
                sizes.setdefault(letter, []).append(size)
        summed = [each for letter, each in sizes.items() if letter not in result and (result or len(each) > 1)]
    return any(all(not isinstance(dim, int) and algebra.on_inputs(dim) for dim in dims) for dims in summed)

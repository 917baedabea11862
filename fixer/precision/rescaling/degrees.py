"""How the result of a node follows when its operands are multiplied by a positive factor."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from ...graph import dtypes
from ...graph.view import Node
from ...inference.operators import Trait, has_trait
from ...retyping.places import is_of, tied_outputs

_ONE, _ZERO = Fraction(1), Fraction(0)
_MOST_ROOTS, _HIGHEST_POWER = 4, 8

# With all operands of its result's type times a factor, the result is that many times as large.
_PROPORTIONAL = (
    *("Add", "Sub", "Sum", "Mean", "Max", "Min", "Neg", "Abs", "Relu", "LeakyRelu", "Clip", "Where", "Pad", "Split"),
    *("Tile", "Gather", "GatherElements", "GatherND", "Trilu", "CumSum", "DepthToSpace", "SpaceToDepth"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
)
_WITH_A_NUMBER_IN_AN_ATTRIBUTE = {"min", "max", "value"}
_PRODUCTS = ("Mul", "MatMul", "Gemm", "Conv", "ConvTranspose")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
NORMS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
"""Their epsilon is added to a square of the first operand."""
_BY_THE_FIRST = {
    "Sqrt": Fraction(1, 2),
    "Reciprocal": -_ONE,
    "ReduceSumSquare": 2 * _ONE,
    "PRelu": _ONE,
    # A Log gives the factor back as a term, which is taken off again.
    **dict.fromkeys(("Log", "Sign", "Shape", "Size", "ArgMax", "ArgMin", "LpNormalization", *NORMS), _ZERO),
}


@dataclass(frozen=True)
class Factor:
    """Operands that must share a factor, and the power of it by which the result grows."""

    operands: tuple[int, ...]
    degree: Fraction


@dataclass(frozen=True)
class Homogeneity:
    factors: tuple[Factor, ...]
    terms: tuple[int, ...] = ()
    """Operands that are added last, and so must have the factor of the result."""

    @property
    def is_proportional(self) -> bool:
        return [factor.degree for factor in self.factors] == [1]


def of(node: Node) -> Homogeneity | None:
    """None where no factor passes the node. An operand that is not named must stay as it is."""
    if not node.is_op(node.op) or node.schema is None or node.fault:
        return None
    found = _by_operator(node)
    if found is None:
        return None
    operands = [*(index for factor in found.factors for index in factor.operands), *found.terms]
    return found if operands and all(is_of(node.inputs[index], dtypes.FLOAT) for index in operands) else None


def _by_operator(node: Node) -> Homogeneity | None:
    op = node.op
    if op in _PROPORTIONAL or has_trait(op, Trait.MOVES_ELEMENTS):
        if _WITH_A_NUMBER_IN_AN_ATTRIBUTE & node.attrs.keys() or op == "CastLike":
            return None
        if op == "Cast":
            return _of_the_first(_ONE) if node.attr("to") == dtypes.FLOAT else None
        data = tuple(index for index, value in enumerate(node.inputs) if value and tied_outputs(node, index))
        return Homogeneity((Factor(data, _ONE),))
    if op == "Mul" and node.inputs[0] is node.inputs[1]:
        return Homogeneity((Factor((0, 1), 2 * _ONE),))
    if op in _PRODUCTS:
        return Homogeneity((Factor((0,), _ONE), Factor((1,), _ONE)), (2,) if node.input(2) else ())
    if op == "Div":
        return Homogeneity((Factor((0,), _ONE), Factor((1,), -_ONE)))
    if op == "BatchNormalization" and len(node.outputs) == 1 and not node.attr("training_mode"):
        return Homogeneity((Factor((0, 3), _ONE), Factor((1,), _ONE)), (2,))
    if op == "Resize" and not node.attr("extrapolation_value"):
        return _of_the_first(_ONE)
    if op == "Pow":
        return _of_a_power(node)
    if op in _COMPARISONS:
        return Homogeneity((Factor((0, 1), _ZERO),))
    has_statistics = op in NORMS and any(node.outputs[1:])
    return _of_the_first(_BY_THE_FIRST[op]) if op in _BY_THE_FIRST and not has_statistics else None


def _of_the_first(degree: Fraction) -> Homogeneity:
    return Homogeneity((Factor((0,), degree),))


def _of_a_power(node: Node) -> Homogeneity | None:
    power = node.inputs[1].constant
    if power is None or power.size != 1 or not abs(power.item()) <= _HIGHEST_POWER:
        return None
    degree = Fraction(power.item())
    return _of_the_first(degree) if degree.denominator <= _MOST_ROOTS else None

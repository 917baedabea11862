"""The range of each integer value, from constants, sizes, the tables that an input indexes, and the operators."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.facts import OVERRIDABLE, Range
from ..graph.view import Node, Value
from ..sizes import algebra
from ..sizes.algebra import Dim

_LOOKUPS = ("Gather", "GatherElements")
_RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_TABLES = ("values_", "default_", "classlabels_", "cats_", "imputed_value_")
_LARGEST_POWER = 64
RangeOf = Callable[[Value], Range]
Largest = Callable[[Dim | None], float]
"""How large a size may be. None is one of which nothing is known."""


def _any_size(dim: Dim | None) -> float:
    return dim if isinstance(dim, int) else math.inf


class Operands:
    """What a rule for one operator sees."""

    def __init__(self, node: Node, range_of: RangeOf, largest: Largest) -> None:
        self.node, self._range_of, self._largest = node, range_of, largest

    def size(self, dim: Dim | None) -> float:
        """How large it may be."""
        return self._largest(dim)

    def __getitem__(self, index: int) -> Range:
        return self._range_of(self.node.inputs[index])

    def like_result(self) -> list[Range]:
        """Those of the inputs that share the first output's type variable."""
        schema = self.node.schema
        assert schema is not None
        variable, inputs = schema.output(0).variable, enumerate(self.node.inputs)
        return [self._range_of(value) for index, value in inputs if value and schema.input(index).variable == variable]

    def length(self, axis: int | None = None) -> float:
        """Of an axis of the first input, or of its longest."""
        shape = self.node.inputs[0].fact.shape
        if shape is None:
            return self.size(None)
        return max(map(self.size, shape if axis is None or not shape else [shape[axis]]), default=1)

    @property
    def terms(self) -> float:
        """How many elements one sum may have."""
        node, shape = self.node, self.node.inputs[0].fact.shape
        if node.op.startswith("Cum"):
            return self.length(next(iter(node.integers("axis") or ()), None))
        axes = node.integers("axes")
        return max(
            1,
            self.size(shape and algebra.product(shape[a] for a in axes or range(len(shape)))) if shape != () else 1,
        )


Transfer = Callable[[Operands], Range | None]
_TRANSFERS: dict[str, Transfer] = {}


def _bounds(operators: str) -> Callable[[Transfer], Transfer]:
    def register(transfer: Transfer) -> Transfer:
        _TRANSFERS.update(dict.fromkeys(operators.split(), transfer))
        return transfer

    return register


def hull(ranges: Sequence[Range]) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


def holds(outer: Range, inner: Range) -> bool:
    return outer.low <= inner.low and inner.high <= outer.high


def clipped(own: Range, limits: Range) -> Range:
    return Range(*(min(max(end, limits.low), limits.high) for end in own))


def _product(left: Range, right: Range) -> Range:
    corners = [a * b if a and b else 0 for a, b in itertools.product(left, right)]
    return Range(min(corners), max(corners))


@_bounds("Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Concat Where Compress")
@_bounds("Gather GatherElements GatherND DepthToSpace SpaceToDepth ReverseSequence OneHot")
def _chosen(operands: Operands) -> Range:
    return hull(operands.like_result())


@_bounds("ReduceMax ReduceMin")
def _extreme(operands: Operands) -> Range | None:
    """Of no elements it is the end of the type."""
    shape = operands.node.inputs[0].fact.shape
    return operands[0] if shape is not None and all(algebra.at_least(dim, 1) for dim in shape) else None


@_bounds("Pad Trilu Relu ReduceMean")
def _chosen_or_zero(operands: Operands) -> Range:
    found = hull([*operands.like_result(), Range(0, 0)])
    return Range(0, found.high) if operands.node.op == "Relu" else found


@_bounds("EyeLike")
def _diagonal(operands: Operands) -> Range:
    return Range(0, 1)


@_bounds("ScatterND ScatterElements")
def _scattered(operands: Operands) -> Range | None:
    reduction, shape = operands.node.attr("reduction", "none"), operands.node.inputs[2].fact.shape
    if reduction != "add":
        return None if reduction == "mul" else _chosen(operands)
    added = _product(operands[2], Range(0, operands.size(None if shape is None else algebra.product(shape))))
    return Range(operands[0].low + added.low, operands[0].high + added.high)


@_bounds("Add Sub Neg")
def _sum(operands: Operands) -> Range:
    first, second = (Range(0, 0), operands[0]) if operands.node.op == "Neg" else (operands[0], operands[1])
    second = second if operands.node.op == "Add" else Range(-second.high, -second.low)
    return Range(first.low + second.low, first.high + second.high)


@_bounds("Mul")
def _times(operands: Operands) -> Range:
    return _product(operands[0], operands[1])


def _power(base: Range, exponent: float) -> Range:
    most = max(base.magnitude, 1)
    most = most**exponent if exponent <= _LARGEST_POWER and most < 1 << 64 else (1 if most == 1 else math.inf)
    return Range(-most if base.low < 0 else 0, most)


@_bounds("Pow")
def _raised(operands: Operands) -> Range | None:
    exponent = operands.node.inputs[1]
    if (numbers := exponent.constant) is not None and numbers.size and numbers.min() >= 0:
        return _power(operands[0], math.ceil(numbers.max()))
    return _power(operands[0], operands[1].high) if operands[1].low >= 0 else None


@_bounds("ReduceProd CumProd")
def _multiplied(operands: Operands) -> Range:
    return _power(operands[0], operands.terms)


@_bounds("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot")
def _of_bits(operands: Operands) -> Range | None:
    own = operands.like_result()
    if operands.node.op == "BitwiseNot":
        is_signed = of_type(operands.node.outputs[0].fact.dtype).low < 0
        return Range(-1 - own[0].high, -1 - own[0].low) if is_signed else None
    if operands.node.op == "BitwiseAnd" and (unsigned := [each.high for each in own if each.low >= 0]):
        return Range(0, min(unsigned))
    both = hull(own)
    top = both.magnitude if math.isinf(both.magnitude) else 1 << int(both.magnitude).bit_length()
    return Range(-top if both.low < 0 else 0, top - 1)


@_bounds("Div")
def _quotient(operands: Operands) -> Range:
    top, bottom = operands[0], operands[1]
    if bottom.low < 0:
        return Range(-top.magnitude, top.magnitude)
    low, high = (end if math.isinf(end) else math.copysign(1, end) * (abs(end) // max(bottom.low, 1)) for end in top)
    return Range(min(low, 0), max(high, 0))


@_bounds("Mod")
def _remainder(operands: Operands) -> Range:
    signed, most = operands[0 if operands.node.attr("fmod") else 1], operands[1].magnitude - 1
    return Range(-most if signed.low < 0 else 0, most if signed.high > 0 else 0)


@_bounds("Abs Sign")
def _unsigned(operands: Operands) -> Range:
    return Range(0, operands[0].magnitude) if operands.node.op == "Abs" else Range(-1, 1)


@_bounds("Min Max")
def _limited(operands: Operands) -> Range:
    choose, ranges = min if operands.node.op == "Min" else max, operands.like_result()
    return Range(choose(each.low for each in ranges), choose(each.high for each in ranges))


@_bounds("Clip")
def _clipped(operands: Operands) -> Range:
    found = operands[0]
    for index, choose in ((1, max), (2, min)):
        if operands.node.input(index):
            found = Range(choose(found.low, operands[index].low), choose(found.high, operands[index].high))
    return found


@_bounds("Cast CastLike")
def _cast(operands: Operands) -> Range | None:
    return operands[0] if operands.node.inputs[0].fact.dtype in (*dtypes.INTEGERS, dtypes.BOOL) else None


@_bounds("CumSum ReduceSum")
def _summed(operands: Operands) -> Range:
    return _product(operands[0], Range(0, operands.terms))


@_bounds("ReduceL1 ReduceL2 ReduceSumSquare")
def _norm(operands: Operands) -> Range:
    most = operands[0].magnitude
    return _product(Range(0, most * most if operands.node.op == "ReduceSumSquare" else most), Range(0, operands.terms))


@_bounds("MatMul")
def _summed_products(operands: Operands) -> Range:
    return _product(_product(operands[0], operands[1]), Range(0, operands.length(-1)))


@_bounds("Einsum")
def _contracted(operands: Operands) -> Range | None:
    terms, arrow, result = operands.node.attr("equation").replace(" ", "").partition("->")
    shapes = [value.fact.shape for value in operands.node.inputs]
    if not arrow or "." in terms or None in shapes:
        return None
    axes = (pair for term, shape in zip(terms.split(","), shapes) for pair in zip(term, shape or ()))
    summed = {letter: dim for letter, dim in axes if letter not in result and dim != 1}
    count = Range(0, operands.size(algebra.product(summed.values())))
    return functools.reduce(_product, operands.like_result(), count)


@_bounds("Range")
def _counted(operands: Operands) -> Range:
    return (
        Range(operands[0].low, max(operands[0].high, operands[1].high))
        if operands[2].low > 0
        else hull([operands[0], operands[1]])
    )


@_bounds("ArgMax ArgMin NonZero NonMaxSuppression Shape")
def _index(operands: Operands) -> Range:
    node = operands.node
    return Range(0, operands.size(None) if node.op == "NonMaxSuppression" else operands.length(node.attr("axis")))


@_bounds("ConstantOfShape")
def _filled(operands: Operands) -> Range:
    number = int(onnx.numpy_helper.to_array(operands.node.attr("value")).item())
    return Range(number, number)


def _from_its_tables(node: Node, range_of: RangeOf) -> Range | None:
    """A label, a category or what stands in for a missing value."""
    assert node.schema is not None
    entries = (node.attr(name) for name in node.schema.attributes if name.startswith(_TABLES))
    arrays = (onnx.numpy_helper.to_array(e) if isinstance(e, onnx.TensorProto) else np.ravel(e) for e in entries)
    found = [Range(int(each.min()), int(each.max())) for each in arrays if each.size and each.dtype.kind in "iu"]
    return hull([*found, *([range_of(node.inputs[0])] if node.op == "Imputer" else [])]) if found else None


def on_the_way(node: Node, range_of: RangeOf, largest: Largest) -> Range | None:
    """The sum that a mean or a root is taken of."""
    if not node.is_op("ReduceMean", "ReduceL2"):
        return None
    operands = Operands(node, range_of, largest)
    terms = operands[0] if node.op == "ReduceMean" else _product(operands[0], operands[0])
    return _product(terms, Range(0, operands.terms))


def of_result(node: Node, index: int, range_of: RangeOf, largest: Largest = _any_size) -> Range | None:
    """What the operator alone allows, before the result wraps around. None where it says nothing."""
    if node.schema is None or not node.inputs:
        return None
    if node.domain:
        return _from_its_tables(node, range_of)
    operands = Operands(node, range_of, largest)
    if node.op == "TopK":
        return _index(operands) if index else operands[0]
    transfer = _TRANSFERS.get(node.op)
    return None if transfer is None else transfer(operands)


def of_type(dtype: int) -> Range:
    if dtype not in dtypes.INTEGERS:
        return Range(0, 1) if dtype == dtypes.BOOL else Range(-math.inf, math.inf)
    kind = dtypes.to_numpy(dtype)
    limits = np.iinfo(kind if kind.kind in "iu" else np.int8)
    return Range(int(limits.min), int(limits.max))


def of_elements(value: Value) -> Range | None:
    """Of a constant, or of sizes that inference follows."""
    fact = value.fact
    if fact.marks & OVERRIDABLE or fact.dtype not in dtypes.INTEGERS:
        return None
    if (array := value.constant) is not None:
        return Range(int(array.min()), int(array.max())) if array.size else Range(0, 0)
    if fact.value is None or any(item is None for item in fact.value.flat):
        return None
    lows = (algebra.lower_bound(item, 0) for item in fact.value.flat)
    highs = (-algebra.lower_bound(algebra.mul(item, -1), 0) for item in fact.value.flat)
    return Range(min(lows, default=0), max(highs, default=0))


def of(value: Value) -> Range:
    """What is certain of a value, at any size."""
    return value.fact.range or of_elements(value) or of_type(value.fact.dtype)


def within_type(found: Range | None, dtype: int) -> Range | None:
    """A result that may wrap around may be anything. Sizes do not reach the end of int64."""
    if found is None:
        return None
    limits = of_type(dtype)
    ends = [end for end in found if dtype != dtypes.INT64 or not math.isinf(end)]
    return found if found != limits and all(limits.low <= end <= limits.high for end in ends) else None


def of_input(value: Value) -> Range | None:
    """The model stops on an index outside a stored table."""
    sizes, pending = [], [value]
    for indices in pending:
        for node in (node for node in indices.readers if node.scope is value.scope and node.schema and node.outputs):
            table = node.inputs[0].stored_tensor
            if node.is_op(*_LOOKUPS) and node.inputs[0] is not indices and table is not None:
                sizes += list(table.dims)[node.attr("axis") :][:1]
            elif node.is_op(*_RESHAPES) and node.inputs[0] is indices and node.outputs[0] not in pending:
                pending.append(node.outputs[0])
    return Range(-min(sizes), min(sizes) - 1) if sizes else None

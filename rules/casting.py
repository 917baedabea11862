"""Tells in which other element type a node may run."""

from __future__ import annotations

from fixer.plugin import FED, Node, Value, dtypes

SELECTING = frozenset({
    "Abs", "ArgMax", "ArgMin", "Clip", "Concat", "DepthToSpace", "Equal", "Expand", "Flatten", "Gather",
    "GatherElements", "GatherND", "GlobalMaxPool", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max",
    "MaxPool", "Min", "NonZero", "OneHot", "Pad", "ReduceMax", "ReduceMin", "Relu", "ReverseSequence", "Sign",
    "Slice", "SpaceToDepth", "Split", "Tile", "TopK", "Trilu", "Unique", "Where",
})  # fmt: skip
"""Operators that only compare or move elements, so that any type which holds them gives the same result."""

SENSITIVE = frozenset({
    "Pow", "Exp", "Log", "Sqrt", "Reciprocal", "Softmax", "LogSoftmax", "CumSum", "ReduceMean", "ReduceSum", "ReduceL2",
    "ReduceSumSquare", "ReduceLogSumExp", "LayerNormalization", "RMSNormalization", "GroupNormalization",
    "InstanceNormalization",
})  # fmt: skip
"""Operators for which authors cast up to float32, as their operands or results outgrow float16."""

FRACTIONAL = ("Div", "Mean", "ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "Erf")

WIDER = (dtypes.BY_NAME["uint8"], dtypes.INT32, dtypes.INT64, dtypes.FLOAT, dtypes.DOUBLE)


def is_fixed(value: Value) -> bool:
    """Whether the value is the same in every run."""
    return not value.fact.marks & FED


def tied_inputs(node: Node, index: int) -> list[int]:
    """The inputs that must have the type of this one."""
    schema = node.schema
    assert schema is not None
    variable = schema.input(index).variable
    return [
        place
        for place in range(len(node.inputs))
        if node.input(place) and (place == index or (variable and schema.input(place).variable == variable))
    ]


def refused_type(node: Node) -> tuple[int, int, frozenset[int]] | None:
    """The index and the type of a tensor that the operator does not take, and the types that it does."""
    index = node.fault.operand if node.fault else None
    if index is None or node.schema is None or node.bodies:
        return None
    fact, allowed = node.inputs[index].fact, node.schema.input(index).dtypes
    return (index, fact.dtype, allowed) if fact.kind == "tensor" and fact.dtype not in allowed else None


def describe(dtype: int, result: int | None = None) -> str:
    back = f", and cast the result to {dtypes.name(result)}" if result and result != dtype else ""
    return f"compute in {dtypes.name(dtype)}{back}"

"""Where a node has a type, and may have another. Its schema tells."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import dtypes
from ..graph.view import Node, Port, Scope, Value
from . import constants

_NAMING_A_TYPE = ("to", "dtype", "output_dtype")
_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)


def is_of(value: Value, dtype: int) -> bool:
    return bool(value) and value.fact.kind == "tensor" and value.fact.dtype == dtype


def takes_any_type(node: Node, index: int) -> bool:
    return index == 0 and node.is_op("Cast", "CastLike", "Shape", "Size")


def operands(node: Node, old: int, new: int) -> list[int]:
    """The inputs of the old type that may have the new one."""
    own = [index for index, value in enumerate(node.inputs) if is_of(value, old) and not takes_any_type(node, index)]
    if node.bodies:
        # The count and the condition have fixed types.
        return [index for index in own if index >= {"If": 1, "Loop": 2}.get(node.op, 0)]
    if any(value.fact.kind != "tensor" for value in node.outputs if value) or node.function:
        return []
    if node.schema is None:
        # A vendor's operator that takes a half type takes float32 too.
        return own if old in _HALVES and new == dtypes.FLOAT else []
    if old == dtypes.INT64 and any(name.endswith(("int64", "int64s")) for name in node.attrs):
        return []
    return [index for index in own if new in node.schema.input(index).dtypes]


def tied_outputs(node: Node, index: int) -> list[int]:
    """The outputs that have the type of this input."""
    schema = node.schema
    assert schema is not None
    if index == 0 and "dtype" in schema.attributes and node.attr("dtype") is None:
        # As with EyeLike, whose schema does not tie the two.
        return [0]
    variable = schema.input(index).variable
    return [
        place
        for place, value in enumerate(node.outputs)
        if value and variable and schema.output(place).variable == variable
    ]


def type_attributes(node: Node, old: int, new: int) -> list[str]:
    """Those that tell the node to give the old type, by its number or by a tensor of it."""
    if node.schema is None or node.is_op("Constant") or not is_of(node.outputs[0], old):
        return []
    names = [*(name for name in _NAMING_A_TYPE if node.attr(name) == old), *constants.in_attributes(node, old)]
    return names if new in node.schema.output(0).dtypes else []


def results(node: Node, old: int, new: int, changed: Sequence[int] | None = None) -> list[int]:
    """The outputs that change their type with its attributes and operands, or with the operands in `changed`."""
    changed = operands(node, old, new) if changed is None else changed
    if node.bodies or (changed and node.schema is None):
        return [place for place, value in enumerate(node.outputs) if is_of(value, old)]
    tied = {place for index in changed for place in tied_outputs(node, index)}
    return sorted(tied | ({0} if type_attributes(node, old, new) else set()))


def passed_ports(node: Node, body: Scope) -> tuple[list[Port], list[Port]]:
    """A body's inputs and results, without the count and the condition of a Loop."""
    return (body.inputs[2:], body.outputs[1:]) if node.op == "Loop" else (body.inputs, body.outputs)

from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, convert, dtypes, schemas

from ..casting import SELECTING, compute_in, describe, tied_inputs
from ..gemm import as_matmul, has_exact_factors

_WIDER = (dtypes.BY_NAME["uint8"], dtypes.INT32, dtypes.INT64, dtypes.FLOAT, dtypes.DOUBLE)


class MissingKernel(Rule):
    """The node is valid, and onnxruntime's CPU provider has no kernel for its type or its opset.

    The kernels are learnt from the installed onnxruntime. The node runs in a wider type that holds its values, is
    written with other operators, or is converted to an opset that has a kernel.

        before: y = Where(c, a: bool, b: bool)
        after:  y = Cast<to = bool>(Where(c, Cast<to = uint8>(a), Cast<to = uint8>(b)))

    Safety: safe. `double-as-float` covers the case that loses precision.
    """

    name = "missing-kernel"
    target = "onnxruntime"
    order = 90
    faults = (None,)
    cures = ("Could not find an implementation for",)

    def match(self, node: Node, context: Context) -> Problem | None:
        kernels = context.onnxruntime
        if kernels is None or kernels.runs(node):
            return None
        repair = _other_operators(node) or _wider_type(node, context) or _later_opset(node, context)
        return Problem(lacks_kernel(node), repair) if repair else None


def lacks_kernel(node: Node) -> str:
    types = ", ".join(dict.fromkeys(dtypes.name(value.fact.dtype) for value in node.inputs if value))
    return f"onnxruntime has no kernel for {node.op} on {types} at opset {node.opset}"


def runs_with(node: Node, context: Context, found: int, dtype: int) -> list[int]:
    """The inputs of type `found`, if onnxruntime runs the node with `dtype` in their place."""
    schema, types = node.schema, [value.fact.dtype if value else 0 for value in node.inputs]
    assert schema is not None and context.onnxruntime is not None
    every = [index for index, own in enumerate(types) if own == found and dtype in schema.input(index).dtypes]
    for inputs in (tied_inputs(node, every[0]), every) if every else ():
        if context.onnxruntime.runs(node, [dtype if index in inputs else own for index, own in enumerate(types)]):
            return inputs
    return []


def _other_operators(node: Node) -> Repair | None:
    dtype = node.inputs[0].fact.dtype if node.inputs else 0
    if dtype in dtypes.INTEGERS and node.is_op("Relu"):
        return Repair(
            "use Max with 0", lambda edit: edit.replace(node, edit.add("Max", node.inputs[0], edit.constant(0, dtype)))
        )
    if dtype in dtypes.INTEGERS and node.is_op("Gemm") and has_exact_factors(node):
        return Repair("use MatMul and Add", partial(as_matmul, node=node))
    return None


def _wider_type(node: Node, context: Context) -> Repair | None:
    # These read the bits of a type, or its range.
    if node.is_op("BitCast", "BitShift", "QuantizeLinear", "DequantizeLinear"):
        return None
    for found in dict.fromkeys(value.fact.dtype for value in node.inputs if value):
        for dtype in _WIDER:
            keeps_kind = (dtype in dtypes.FLOATS) == (found in dtypes.FLOATS) or node.op in SELECTING
            if (
                dtype != found
                and keeps_kind
                and dtypes.holds(dtype, found)
                and (inputs := runs_with(node, context, found, dtype))
            ):
                return Repair(
                    describe(dtype, found), partial(compute_in, node=node, inputs=inputs, dtype=dtype, result=found)
                )
    return None


def _later_opset(node: Node, context: Context) -> Repair | None:
    assert context.onnxruntime is not None
    for schema in schemas.history(node.op, node.domain):
        if schema.since > node.opset and not schema.deprecated and context.onnxruntime.lists(node, schema):
            if context.opset_obstacle(schema.since, node.domain):
                return None

            def lift(edit: Edit, opset: int = schema.since) -> None:
                convert.lift(edit, node, opset)

            return Repair(f"convert it to opset {schema.since}", lift)
    return None

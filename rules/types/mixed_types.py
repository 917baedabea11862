from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Retyper, Rule, Value, dtypes, tied_outputs

from ..casting import SELECTING, SENSITIVE, describe, tied_inputs
from ..evidence import expected_type
from .promotion import common_types, exact_for_comparison


class MixedTypes(Rule):
    """Operands that must share an element type do not.

    A constant takes the type of the data that it meets, if it fits. Data is widened, as torch and numpy do. Where
    the readers and the declared outputs expect another of the operands' types, they decide. A constant with other
    readers is copied.

        before: y = Mul(x: float, scale: double constant)
        after:  y = Mul(x, scale: float constant)

    Safety: safe. No data is narrowed, a quotient by a float stays a fraction, and only constants are rounded before
    the operator.
    """

    name = "mixed-types"
    order = Phase.OPERANDS
    faults = ("type",)
    cures = ("has inconsistent type tensor(double)", "Type parameter (T) of Optype (Add) bound to different types")

    def match(self, node: Node, context: Context) -> Problem | None:
        schema = node.schema
        if schema is None or node.fault is None or node.fault.operand is None or node.bodies:
            return None
        allowed = schema.input(node.fault.operand).dtypes
        tied = [index for index in tied_inputs(node, node.fault.operand) if node.inputs[index].fact.dtype]
        values = [node.inputs[index] for index in tied]
        found = {value.fact.dtype for value in values}
        computes = node.op not in SELECTING
        choices = common_types(values, computes=computes) if len(found) > 1 and allowed != {dtypes.BOOL} else []
        outputs = [node.outputs[place] for place in tied_outputs(node, node.fault.operand)]
        if not choices or (not outputs and not found <= allowed and allowed <= dtypes.INTEGERS):
            return None
        choices = [dtype for dtype in choices if dtype in allowed] or choices
        if outputs:
            dtype, result = _with_result(node, context, outputs[0], choices, found & allowed)
        else:
            result = dtype = exact_for_comparison(values, choices)
        return Problem(
            node.fault.message,
            Repair(describe(dtype, result), lambda edit: Retyper(edit, dtype).node(node, tied, result)),
        )


def _holds_result(node: Node, dtype: int, usual: int) -> bool:
    """That the operands fit an integer type says nothing about their quotient, or about a narrow product."""
    if dtype == usual or dtype in dtypes.FLOATS:
        return True
    is_declared = any(stated.type.tensor_type.elem_type == dtype for stated in node.outputs[0].claims)
    stays_whole = usual not in dtypes.FLOATS or node.op in ("Add", "Sub", "Mul", "Sum", "Range", "MatMul")
    return stays_whole and (is_declared or dtype in (dtypes.INT32, dtypes.INT64))


def _with_result(node: Node, context: Context, output: Value, choices: list[int], own: set[int]) -> tuple[int, int]:
    """The type to compute in, and the type that the result's readers expect. `own` are the operands' types."""
    if node.op not in SELECTING:
        choices = [dtype for dtype in choices if _holds_result(node, dtype, choices[0])]
    may_round = choices[0] in dtypes.FLOATS and not any(reader.is_op(*SENSITIVE) for reader in output.readers)
    narrower = sorted(own & dtypes.FLOATS) if may_round else []
    result = expected_type(context, output, output.fact, [*choices, *narrower], by_constants=False)
    return result if result in choices else choices[0], result

from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Retyper, Rule, dtypes, tied_outputs

from ..casting import FRACTIONAL, SELECTING, describe, refused_type, tied_inputs
from ..evidence import expected_type

_LOGICAL = {"Add": "Or", "Mul": "And", "BitwiseAnd": "And", "BitwiseOr": "Or", "BitwiseXor": "Xor", "BitwiseNot": "Not"}


class BoolArithmetic(Rule):
    """An operator that takes only numbers is given bools.

    The sum and the product of two masks are Or and And, as in torch and numpy, unless the readers expect a number.
    An operator that only selects computes in int32 and casts back. A count stays a number: int32, or the type that
    the readers expect.

        before: n = CumSum(mask: bool, axis)
        after:  n = CumSum(Cast<to = int32>(mask), axis)

    Safety: safe. A count is cast back to bool only where it is a matrix product that is declared so, as in numpy.
    """

    name = "bool-arithmetic"
    order = Phase.WIDENING
    faults = ("type",)
    cures = ("typestr: T, has unsupported type: tensor(bool)",)

    def match(self, node: Node, context: Context) -> Problem | None:
        refused = refused_type(node)
        if refused is None or refused[1] != dtypes.BOOL or node.fault is None:
            return None
        index, _, allowed = refused
        numbers = [dtypes.INT32, dtypes.INT64] * (node.op not in FRACTIONAL) + [
            dtypes.FLOAT,
            dtypes.DOUBLE,
            dtypes.FLOAT16,
        ]
        usable = [dtype for dtype in numbers if dtype in allowed]
        if not usable:
            return None
        outputs = [node.outputs[place] for place in tied_outputs(node, index)]
        stays_bool = node.op in SELECTING or node.op in _LOGICAL or node.op == "ReduceProd"
        choices = [dtypes.BOOL] * stays_bool + (numbers if dtypes.INT32 in allowed else usable)
        choices += [dtypes.BOOL] if node.op in ("MatMul", "Einsum") else []
        result = expected_type(context, outputs[0], outputs[0].fact, choices) if outputs else usable[0]
        if result == dtypes.BOOL and node.op in _LOGICAL:
            repair = Repair(f"use {_LOGICAL[node.op]}", lambda edit: edit.set_op(node, _LOGICAL[node.op]))
        elif result == dtypes.BOOL and node.op == "ReduceMax":
            repair = Repair(describe(usable[0], result), lambda edit: _any(edit, node, usable[0]))
        else:
            dtype = result if result in usable and _computes_well(node, result) else usable[0]
            repair = Repair(
                describe(dtype, result), lambda edit: Retyper(edit, dtype).node(node, tied_inputs(node, index), result)
            )
        return Problem(node.fault.message, repair)


def _any(edit: Edit, node: Node, dtype: int) -> None:
    """The largest of no numbers is the lowest of their type, which a Cast would make true."""
    edit.cast_input(node, 0, dtype)
    edit.change_output(node, 0, lambda value: edit.add("Greater", value, edit.constant(0, dtype)))


def _computes_well(node: Node, dtype: int) -> bool:
    """tract multiplies no int64 matrices, and float16 cannot count far."""
    return dtype != dtypes.FLOAT16 and not (dtype == dtypes.INT64 and node.is_op("MatMul", "Einsum"))

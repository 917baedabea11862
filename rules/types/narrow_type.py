from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, dtypes

from ..casting import compute_in, describe, refused_type, tied_inputs, tied_outputs
from ..evidence import expected_type

_ACCUMULATING = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", "CumSum", "CumProd")


class NarrowType(Rule):
    """An operator does not take a narrow integer or a 16-bit float, and takes a wider type that holds it.

    The trees of sk2torch multiply and compare int8. A sum or a product along an axis stays wide, unless its readers
    expect the narrow type.

        before: y = MatMul(a: int8, b: int8)
        after:  y = Cast<to = int8>(MatMul(Cast<to = int32>(a), b: int32))

    Safety: safe. Integers give the same bits.
    """

    name = "narrow-type"
    order = Phase.WIDENING
    faults = ("type",)
    cures = ("typestr: T, has unsupported type: tensor(int8)", "Type 'tensor(int8)' of input parameter")

    def match(self, node: Node, context: Context) -> Problem | None:
        refused = refused_type(node)
        if refused is None or refused[1] not in dtypes.NUMBERS or node.fault is None:
            return None
        index, found, allowed = refused
        wider = (dtypes.INT32, dtypes.INT64) if found in dtypes.INTEGERS else (dtypes.FLOAT, dtypes.DOUBLE)
        dtype = next((wide for wide in wider if wide in allowed and dtypes.holds(wide, found)), None)
        tied = tied_inputs(node, index)
        if dtype is None or any(node.inputs[place].fact.dtype not in (found, 0) for place in tied):
            return None
        result = found
        if node.op in _ACCUMULATING and found in dtypes.INTEGERS and tied_outputs(node, index):
            result = expected_type(context, node.outputs[0], node.outputs[0].fact, (dtype, found, dtypes.INT64))
        return Problem(
            node.fault.message,
            Repair(describe(dtype, result), lambda edit: compute_in(edit, node, tied, dtype, result)),
        )

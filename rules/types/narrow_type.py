from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Retyper, Rule, dtypes, tied_outputs

from ..casting import FRACTIONAL, SELECTING, describe, refused_type, tied_inputs
from ..evidence import expected_type


class NarrowType(Rule):
    """An operator does not take a narrow integer or a 16-bit float, and takes a wider type that holds it.

    The trees of sk2torch multiply and compare int8. A computed integer stays wide, unless its readers or its
    declaration expect the narrow type.

        before: y = MatMul(a: int8, b: int8)
        after:  y = Cast<to = int8>(MatMul(Cast<to = int32>(a), b: int32))

    Safety: safe. The wider type holds the result.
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
        wider = _wider_types(node, found)
        dtype = next((wide for wide in wider if wide in allowed and dtypes.holds(wide, found)), None)
        tied = tied_inputs(node, index)
        # Not every runtime squares int64, and a double holds such a sum exactly.
        dtype = dtypes.DOUBLE if node.op == "ReduceSumSquare" and dtype == dtypes.INT64 else dtype
        if dtype is None or any(node.inputs[place].fact.dtype not in (found, 0) for place in tied):
            return None
        result = found
        if node.op not in SELECTING and tied_outputs(node, index):
            is_fraction = node.op in FRACTIONAL and node.op != "Div" and dtypes.FLOAT in allowed
            choices = [dtypes.FLOAT] * is_fraction + [dtype, found, dtypes.INT32, dtypes.INT64]
            output = node.outputs[0]
            result = expected_type(
                context, output, output.fact, choices if found in dtypes.INTEGERS else (found, dtype)
            )
            dtype = result if is_fraction and result == dtypes.FLOAT else dtype
        return Problem(
            node.fault.message,
            Repair(describe(dtype, result), lambda edit: Retyper(edit, dtype).node(node, tied, result)),
        )


def _wider_types(node: Node, found: int) -> tuple[int, ...]:
    if found not in dtypes.INTEGERS:
        return dtypes.FLOAT, dtypes.DOUBLE
    has_short_result = dtypes.to_numpy(found).itemsize == 1 and not node.op.startswith(("Reduce", "Cum", "Pow"))
    is_roomy = has_short_result or node.op in SELECTING or node.op in ("Add", "Sub", "Div", "Neg")
    return (dtypes.INT32, dtypes.INT64) if is_roomy else (dtypes.INT64, dtypes.INT32)

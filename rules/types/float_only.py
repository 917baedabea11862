from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Retyper, Rule, dtypes, tied_outputs

from ..casting import SELECTING, describe, refused_type, tied_inputs
from ..evidence import expected_type


class FloatOnly(Rule):
    """An operator that takes only floats is given integers.

    The integers are cast first, and the result stays a float. Floor, Ceil and Round of an integer are that integer.
    An operator that only selects computes in a float type that holds the integers, and casts back.

        before: y = Exp(n: int64)
        after:  y = Exp(Cast<to = float>(n))

    Safety: safe, but for selecting among 64-bit integers, which no float holds: that needs `--unsafe`.
    """

    name = "float-only"
    order = Phase.SEARCH
    faults = ("type",)
    cures = ("typestr: T, has unsupported type: tensor(int64)",)

    def match(self, node: Node, context: Context) -> Problem | None:
        refused = refused_type(node)
        if refused is None or refused[1] not in dtypes.INTEGERS or node.fault is None:
            return None
        index, found, allowed = refused
        if node.op in ("Floor", "Ceil", "Round"):
            return Problem(
                node.fault.message, Repair("pass the integers through", lambda edit: edit.set_op(node, "Identity"))
            )
        floats = [dtype for dtype in (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16) if dtype in allowed]
        if not floats:
            return None
        caution, outputs = "", [node.outputs[place] for place in tied_outputs(node, index)]
        if node.op in SELECTING or allowed & dtypes.INTEGERS:
            dtype = next((wide for wide in floats if dtypes.holds(wide, found)), 0)
            caution = "" if dtype else "large integers are rounded"
            dtype, result = dtype or max(floats[:2], key=lambda wide: wide == dtypes.DOUBLE), found
        else:
            result = expected_type(context, outputs[0], outputs[0].fact, floats) if outputs else floats[0]
            dtype = floats[0] if result == dtypes.FLOAT16 else result
        tied = tied_inputs(node, index)
        return Problem(
            node.fault.message,
            Repair(describe(dtype, result), lambda edit: Retyper(edit, dtype).node(node, tied, result), caution),
        )

from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Repair, Rule, Value, dtypes, replacing

from ...casting import is_fixed
from .integers import as_integers, has_cast_like

_MOVING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice")


class Int64Cast(Rule):
    """Data is cast to int64, which tract turns into its type for symbolic sizes, and a reader needs real integers.

    CastLike, or Where for a bool, gives real integers. A model older than opset 15 is raised to it where CastLike
    is needed. A Cast whose result is only an index is left alone. All versions of tract need this.

        before: y = CumSum(Cast<to = int64>(mask), 1)
        after:  y = CumSum(Where(mask, 1, 0), 1)

    Safety: safe.
    """

    name = "int64-cast"
    target = "tract"
    is_workaround = True
    operators = ("Cast",)
    faults = (None,)
    cures = ("TDim is not a number", "Unsupported DatumType in the public API TDim")

    def match(self, node: Node, context: Context) -> Problem | None:
        source, output = node.inputs[0], node.outputs[0]
        is_size = source.fact.value is not None and not is_fixed(source)
        if node.attr("to") != dtypes.INT64 or is_size or not _needs_integers(output):
            return None
        message = "tract turns its int64 into a symbolic type, and what follows needs real integers"
        if source.fact.dtype == dtypes.INT64:
            return Problem(message, Repair("leave the Cast out", lambda edit: edit.replace(node, source)))
        if is_fixed(source) and source.constant is not None:
            array = dtypes.converted(source.constant, dtypes.INT64)
            return Problem(message, Repair("store the result", lambda edit: edit.replace(node, edit.constant(array))))
        if source.fact.dtype == dtypes.BOOL and node.opset >= 9:
            choose = replacing(node, lambda op: op.Where(source, op.constant(1), op.constant(0)))
            return Problem(message, Repair("choose 1 or 0 with Where", choose))
        repair = Repair("use CastLike", replacing(node, lambda op: as_integers(op, source)))
        return Problem(message, repair) if has_cast_like(node, context) else None


def _needs_integers(value: Value) -> bool:
    if value.exports:
        return True
    for reader in value.readers:
        is_data = reader.inputs[0] is value
        if reader.is_op(*_MOVING) and is_data:
            if _needs_integers(reader.outputs[0]):
                return True
        elif not (reader.is_op("Cast", "Shape", "MatMul") or (reader.is_op("Gather") and not is_data)):
            return not is_fixed(value) or reader.is_op("CumSum")
    return False

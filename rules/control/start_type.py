from __future__ import annotations

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule, Value, dtypes

from .layout import body_of


class StartType(Rule):
    """A constant enters a Scan or a Loop in another type than the body declares for it, and works in.

        before: Scan(start: double constant, x) { body (float state, float item) }
        after:  Scan(start: float constant, x)

    Safety: safe. The constant must fit the type.
    """

    name = "start-type"
    order = Phase.SPECIFIC
    operators = ("Scan", "Loop")
    cures = ("Inferred elem type differs from existing elem type",)

    def match(self, node: Node, context: Context) -> Problem | None:
        body = body_of(node)
        for index, (operand, port) in enumerate(zip(node.inputs, body.inputs if body else ())):
            declared = port.info.type.tensor_type.elem_type if port.info else 0
            found, array = operand.fact.dtype, operand.constant
            if array is None or declared == found or not {declared, found} <= dtypes.NUMBERS:
                continue
            if dtypes.fits(array, declared) and _is_read_as(port.value, declared):
                return _retyped(node, index, declared)
        return None


def _is_read_as(value: Value, dtype: int) -> bool:
    """A declaration alone proves nothing."""
    broken = (reader for reader in value.readers if reader.fault and reader.fault.kind == "type")
    return any(other.fact.dtype == dtype for reader in broken for other in reader.inputs)


def _retyped(node: Node, index: int, dtype: int) -> Problem:
    def store(edit: Edit) -> None:
        edit.cast_input(node, index, dtype)

    operand, name = node.inputs[index], dtypes.name(dtype)
    repair = Repair(f"store it as {name}", store, meaning=Meaning.EXACT)
    return Problem(f"{operand.name!r} is {operand.fact}, and the body takes {name}", repair)

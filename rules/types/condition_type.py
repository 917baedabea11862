from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, Value, dtypes

from ..evidence import expected_type

_LOGIC = ("And", "Or", "Xor", "Not")


class ConditionType(Rule):
    """A condition, or an operand of a logical operator, is a number where it must be a bool.

    Any value but 0 is true. Where the readers of And, Or, Xor or Not expect a number back, or an operand is
    a constant such as 4, the operator may have been meant bit by bit. That is mended only if the operands are
    known to be 0 or 1.

        before: y = Where(mask: uint8, a, b)
        after:  y = Where(Cast<to = bool>(mask), a, b)

    Safety: safe.
    """

    name = "condition-type"
    order = Phase.PARAMETERS
    faults = ("type",)
    cures = ("condition typestr: B, has unsupported type",)

    def match(self, node: Node, context: Context) -> Problem | None:
        schema = node.schema
        wrong = [
            index
            for index, value in enumerate(node.inputs)
            if schema and schema.input(index).dtypes == {dtypes.BOOL} and value.fact.dtype in dtypes.NUMBERS
        ]
        if not wrong or node.fault is None:
            return None
        result = dtypes.BOOL
        if node.is_op(*_LOGIC):
            choices = dtypes.BOOL, node.inputs[wrong[0]].fact.dtype
            result = expected_type(context, node.outputs[0], node.outputs[0].fact, choices)
        doubtful = [node.inputs[index] for index in wrong if not _is_flag(node.inputs[index])]
        has_bit_mask = node.is_op("And", "Xor") and len(wrong) == 2 and any(map(_may_be_bits, doubtful))
        if doubtful and (result in dtypes.INTEGERS or has_bit_mask):
            why = "an operand has other bits than the lowest" if has_bit_mask else "its readers expect an integer"
            message = f"{node.fault.message}, and {why}, so it may be meant bit by bit"
            return Problem(message, advice=f"use Bitwise{node.op}, or cast the operands to bool")

        def cast(edit: Edit) -> None:
            for index in wrong:
                edit.cast_input(node, index, dtypes.BOOL)
            if result != dtypes.BOOL:
                edit.cast_output(node, 0, result)

        return Problem(node.fault.message, Repair("cast it to bool", cast))


def _may_be_bits(value: Value) -> bool:
    is_shifted = value.producer is not None and value.producer.op.startswith("Bit")
    return value.fact.dtype in dtypes.INTEGERS and (value.constant is not None or is_shifted)


def _is_flag(value: Value) -> bool:
    if value.constant is not None:
        return dtypes.fits(value.constant, dtypes.BOOL)
    producer = value.producer
    return producer is not None and producer.is_op("Cast") and producer.inputs[0].fact.dtype == dtypes.BOOL

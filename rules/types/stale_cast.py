from __future__ import annotations

from fixer.plugin import Context, Meaning, Node, Pattern, Problem, Repair, Rule, dtypes

from ..casting import SENSITIVE

_SQUARE = Pattern("Mul", "x", "x")


class StaleCast(Rule):
    """A Cast still goes to the float type of before a conversion, while its declaration and its readers have moved on.

    The float16 converter retypes values and weights, and misses Casts. Where only the declaration differs, that is
    corrected instead. A Cast up before a square, a sum or a softmax is its author's, and stays.

        before: h: float16 = Cast<to = float>(x); y = Mul(h, w: float16)
        after:  h: float16 = Cast<to = float16>(x); y = Mul(h, w)

    Safety: safe. The declaration and the readers agree on what was meant.
    """

    name = "stale-cast"
    operators = ("Cast",)
    faults = (None,)
    cures = ("Type (tensor(float16)) of output arg", "does not match expected type (tensor(float))")

    def match(self, node: Node, context: Context) -> Problem | None:
        output = node.outputs[0]
        found = output.fact.dtype
        stated_as = {stated.type.tensor_type.elem_type for stated in output.claims} & dtypes.FLOATS - {found}
        if found not in dtypes.FLOATS or len(stated_as) != 1:
            return None
        (dtype,) = stated_as
        if node.inputs[0].fact.dtype == dtype and dtypes.holds(found, dtype) and any(map(_needs_room, output.readers)):
            return None
        now, then = (context.trial({output: output.fact.with_dtype(choice)}) for choice in (found, dtype))
        if then.faults >= now.faults:
            return None
        message = f"it casts to {dtypes.name(found)}, and its declaration and its readers expect {dtypes.name(dtype)}"
        repair = Repair(
            f"cast to {dtypes.name(dtype)}",
            lambda edit: edit.set_attr(node, "to", dtype),
            meaning=Meaning.EXACT,
        )
        return Problem(message, repair)


def _needs_room(reader: Node) -> bool:
    return reader.is_op(*SENSITIVE) or _SQUARE.match(reader) is not None

from __future__ import annotations

import copy
from functools import partial

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, dtypes

from ..evidence import expected_type
from .promotion import common_types


class BranchTypes(Rule):
    """The branches of an If give one output in different types.

        before: If { then: double; else: float }
        after:  If { then: double; else: Cast<to = double> }

    Safety: safe. The choice of type is that of `mixed-types`.
    """

    name = "branch-types"
    order = Phase.OPERANDS
    operators = ("If",)
    faults = ("type",)
    cures = ("Mismatched tensor element type",)

    def match(self, node: Node, context: Context) -> Problem | None:
        for index, ports in enumerate(zip(*(body.outputs for body in node.bodies))):
            values = [port.value for port in ports]
            found = {value.fact.dtype for value in values}
            if len(found) > 1 and 0 not in found and (choices := common_types(values)):
                dtype = expected_type(context, node.outputs[index], node.outputs[index].fact, choices)
                one, other = (value.fact.type_name for value in values)
                message = f"output {index} is {one} in one branch and {other} in the other"
                return Problem(message, Repair(f"cast to {dtypes.name(dtype)}", partial(_cast, node, index, dtype)))
        return None


def _cast(node: Node, index: int, dtype: int, edit: Edit) -> None:
    edit.touch(node)
    for body in node.bodies:
        if body.outputs[index].value.fact.dtype != dtype:
            edit.change_result(body, index, lambda value: edit.cast(value, dtype))
            # No other rule corrects the declarations of a branch that is never taken.
            if (info := body.outputs[index].info) is not None and info.type.tensor_type.elem_type:
                declared = copy.deepcopy(info.type)
                declared.tensor_type.elem_type = dtype
                edit.declare(body.outputs[index], declared)

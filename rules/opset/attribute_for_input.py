from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, operands


class AttributeForInput(Rule):
    """An operand is given as an attribute, and the declared opset takes it as an input.

    This covers every operator that made that move: the axes of Squeeze and the reductions, the bounds of Clip and
    Slice, the pads of Pad and so on. An attribute that contradicts the input is refused.

        before: y = Squeeze<axes = [1]>(x), at opset 13
        after:  y = Squeeze(x, int64[1] {1})

    Safety: safe.
    """

    name = "attribute-for-input"
    order = Phase.FORM
    faults = ("form",)
    cures = ("Unrecognized attribute: axes for operator", "has input size 1 not in range")

    def match(self, node: Node, context: Context) -> Problem | None:
        schema = node.schema
        moves = {name: index for name in node.attrs if schema and (index := operands.input_for(schema, name))}
        if not moves or node.input(0) is None:
            return None
        if any(node.attr(name) is not None and np.asarray(node.attr(name)).dtype.kind not in "if" for name in moves):
            return None
        for name, index in moves.items():
            if (value := node.input(index)) is not None and not operands.agree(node.attr(name), value.constant):
                found = np.ravel(node.attr(name)).tolist()
                message = f"the attribute {name!r} is {found}, and the input {value.name!r} may say otherwise"
                return Problem(message, advice="remove the one that is not meant")

        def move(edit: Edit) -> None:
            for name, index in moves.items():
                if node.input(index) is None:
                    operands.move_to_input(edit, node, name, index)
                else:
                    edit.set_attr(node, name, None)

        message = f"{node.op} at opset {node.opset} takes {', '.join(moves)} as an input, not as an attribute"
        return Problem(message, Repair("move it to a constant input", move))

from __future__ import annotations

import itertools

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value


class SharedState(Rule):
    """OpenCV 5 writes a Loop's state over its initial value, which is wrong if that is still needed.

    It shows only from the second iteration on, which no test input may reach. An input of the model has no buffer that
    OpenCV could write to.

        before: y = Add(Loop(count, go_on, x), x)
        after:  y = Add(Loop(count, go_on, Identity(x)), x)

    Safety: safe.
    """

    name = "shared-state"
    target = "opencv"
    operators = ("Loop",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        shared = [index for index, value in enumerate(node.inputs) if index and _is_needed_again(value, node)]
        if not shared:
            return None

        def copy(edit: Edit) -> None:
            for index in shared:
                edit.change_input(node, index, lambda value: edit.add("Identity", value))

        message = f"OpenCV would overwrite {node.inputs[shared[0]].name!r} with its state"
        return Problem(message, Repair("give it a copy", copy))


def _is_needed_again(value: Value, loop: Node) -> bool:
    if not value or value.stored_tensor is not None:
        return False
    if value.producer is None or value.scope is not loop.scope or value.exports or loop.inputs.count(value) > 1:
        return True
    earlier = set(itertools.takewhile(lambda node: node is not loop, loop.scope))
    return any(reader is not loop and loop.scope.holder(reader) not in earlier for reader in value.readers)

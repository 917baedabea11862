from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Node, Phase, Problem, Repair

from .layouts import KEEP_A_LAYOUT, would_hide_a_move


class KeptLayout(ModelRule):
    """onnx2tf may move an output's channels to the end, and its shape would not show that, as in [1, 8, 8, 8].

    It leaves the layout of an output that an Identity gives. Where the shape does show a move, the report names it.

        before: float[1, 8, 8, 8] y = Conv(x, w)
        after:  float[1, 8, 8, 8] y = Identity(Conv(x, w))

    Safety: safe.
    """

    name = "kept-layout"
    target = "litert"
    is_workaround = True
    stage = "facts"
    order = Phase.LAST_RESORT

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for port in model.main.outputs:
            value, node = port.value, port.value.producer
            shape = [size if isinstance(size, int) else None for size in value.fact.shape or ()]
            if node is not None and not node.is_op(*KEEP_A_LAYOUT) and would_hide_a_move(shape):
                repair = Repair("pass it through an Identity", partial(_copy, node, node.outputs.index(value)))
                yield Problem(
                    f"the shape of {value.name!r} would not show if its channels were moved", repair, node=node
                )


def _copy(node: Node, index: int, edit: Edit) -> None:
    edit.change_output(node, index, lambda value: edit.add("Identity", value))

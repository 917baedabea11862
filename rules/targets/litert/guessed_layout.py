from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value

_MOST_CHANNELS, _FEWEST_PIXELS = 8, 5


class GuessedLayout(Rule):
    """onnx2tf takes a tensor such as [2, 16, 24, 8] for an image with its channels last, and then cuts axis 3 for 1.

    It guesses so at rank 4 only, so the last two axes are merged around the node. Swin's shifted windows need this.

        before: y = Slice(float[2, 16, 24, 8] x, {15}, {16}, {1})
        after:  y = Reshape(Slice(Reshape(x, {2, 16, 192}), {15}, {16}, {1}), {2, 1, 24, 8})

    Safety: safe.
    """

    name = "guessed-layout"
    target = "litert"
    is_workaround = True
    operators = ("Concat", "Slice", "Split")
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        if _axes(node) not in ([1], [-3]) or not all(map(_looks_like_an_image, _data(node))):
            return None
        shapes = [value.fact.static_shape for value in node.outputs]
        if any(shape is None or 0 in shape or (node.op == "Slice" and shape[1] != 1) for shape in shapes):
            return None
        message = f"onnx2tf would take the last axis of {node.inputs[0].fact} for its channels"
        return Problem(message, Repair("merge the last two axes around it", partial(_at_rank_3, node)))


def _axes(node: Node) -> list[int]:
    return list(node.integers("axes") or ()) if node.op == "Slice" else [node.attr("axis")]


def _data(node: Node) -> list[Value]:
    return list(node.inputs) if node.op == "Concat" else node.inputs[:1]


def _looks_like_an_image(value: Value) -> bool:
    shape = value.fact.static_shape or ()
    return len(shape) == 4 and 0 not in shape and min(shape[1:3]) >= _FEWEST_PIXELS and shape[3] <= _MOST_CHANNELS


def _at_rank_3(node: Node, edit: Edit) -> None:
    def reshaped(sizes: list[int], value: Value) -> Value:
        return edit.add("Reshape", value, sizes)

    results = [list(value.fact.static_shape or ()) for value in node.outputs]
    for index, value in enumerate(_data(node)):
        batch, rows, *last = value.fact.static_shape or ()
        edit.change_input(node, index, partial(reshaped, [batch, rows, last[0] * last[1]]))
    if node.op == "Slice":
        edit.set_operand(node, "axes", [1])
    else:
        edit.set_attr(node, "axis", 1)
    for index, sizes in enumerate(results):
        edit.change_output(node, index, partial(reshaped, sizes))

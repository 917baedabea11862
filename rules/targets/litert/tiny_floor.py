from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value

_TAKEN_FOR_ZERO = 1.001e-6


class TinyFloor(Rule):
    """onnx2tf takes a lower bound of 1e-6 or less for 0, so a Log or a Div behind it is infinite on silence.

    It only looks at the second operand of a Max.

        before: y = Log(Clip(x, 1e-10))
        after:  y = Log(Max(1e-10, x))

    Safety: safe.
    """

    name = "tiny-floor"
    target = "litert"
    operators = ("Clip", "Max")
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        floor = _floor(node)
        if floor is None or not 0 < abs(floor) <= _TAKEN_FOR_ZERO or node.inputs[0].constant is not None:
            return None

        def floor_first(edit: Edit) -> None:
            low, high = (_bound(edit, node, index) for index in (1, 2))
            floored = edit.add("Max", low, node.inputs[0])
            edit.replace(node, floored if high is None else edit.add("Min", floored, high))

        return Problem(f"onnx2tf would take its bound {floor:.3g} for 0", Repair("put it first in a Max", floor_first))


def _floor(node: Node) -> float | None:
    if "min" in node.attrs:
        return float(node.attr("min"))
    has_one_bound = len(node.inputs) == 2 or (len(node.inputs) == 3 and node.op == "Clip")
    array = node.inputs[1].constant if has_one_bound and node.inputs[1] else None
    return float(array.item()) if array is not None and array.size == 1 and array.dtype.kind == "f" else None


def _bound(edit: Edit, node: Node, index: int) -> Value | None:
    """Before opset 11, a Clip has its bounds as attributes."""
    if (name := {1: "min", 2: "max"}[index]) in node.attrs:
        return edit.constant(node.attr(name), node.inputs[0].fact.dtype)
    return node.inputs[index] if index < len(node.inputs) and node.inputs[index] else None

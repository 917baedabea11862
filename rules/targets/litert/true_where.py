from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value, dtypes

_TESTS = ("IsNaN", "IsInf")
_MAY_LEAVE_THE_NUMBERS = ("Div", "Exp", "Log", "Pow", "Reciprocal", "Sqrt")


class TrueWhere(Rule):
    """onnx2tf writes a Where that broadcasts as a sum of products, so a NaN gets through although it is not chosen.

    Where a node looks for a NaN or may give one, all operands get the shape of the result.

        before: y = Where(IsNaN(x), 0, x)
        after:  y = Where(IsNaN(x), Expand(0, Shape(x)), x)

    Safety: safe.
    """

    name = "true-where"
    target = "litert"
    is_workaround = True
    operators = ("Where",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        condition, *choices = node.inputs
        result = node.outputs[0].fact
        if result.dtype not in dtypes.FLOATS or result.shape is None or None in result.shape:
            return None
        smaller = [index for index, value in enumerate(node.inputs) if value.fact.shape != result.shape]
        whole = next((value for value in node.inputs if value.fact.shape == result.shape), None)
        is_at_risk = _tests_for_nan(condition) or any(_is_made_by(value, _MAY_LEAVE_THE_NUMBERS) for value in choices)
        if not smaller or whole is None or not is_at_risk:
            return None
        repair = Repair("expand its operands", partial(_expand, node, smaller, whole))
        return Problem("onnx2tf would multiply what it does not choose by 0, which keeps a NaN", repair)


def _is_made_by(value: Value, operators: tuple[str, ...]) -> bool:
    return value.producer is not None and value.producer.is_op(*operators)


def _tests_for_nan(condition: Value) -> bool:
    node = condition.producer
    if node is not None and node.is_op("Not", "Or", "And"):
        return any(map(_tests_for_nan, node.inputs))
    return node is not None and (node.is_op(*_TESTS) or (node.is_op("Equal") and node.inputs[0] is node.inputs[1]))


def _expand(node: Node, indices: list[int], whole: Value, edit: Edit) -> None:
    static = whole.fact.static_shape
    sizes = edit.add("Shape", whole) if static is None else edit.constant(static, dtypes.INT64)
    for index in indices:
        edit.change_input(node, index, lambda value: edit.add("Expand", value, sizes))

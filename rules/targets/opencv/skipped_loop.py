from __future__ import annotations

from functools import partial, reduce

from onnx.helper import make_graph, make_node

from fixer.plugin import Builder, Context, Node, Phase, Problem, Repair, Rule, Value, ranges, replacing


class SkippedLoop(Rule):
    """A Loop may run zero iterations. OpenCV 5 can then give wrong values, depending on the runs before.

    An If passes the initial states on in that case.

        before: y = Loop(count, go_on, x)
        after:  y = If(go_on and count > 0) { Loop(count, go_on, x) } else { x }

    Safety: safe.
    """

    name = "skipped-loop"
    target = "opencv"
    is_workaround = True
    order = Phase.OPERANDS
    operators = ("Loop",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        is_in_a_branch = node.scope.owner is not None and node.scope.owner.is_op("If")
        has_only_states = len(node.outputs) == len(node.inputs) - 2 and all(node.outputs)
        if (
            "If" in context.without
            or is_in_a_branch
            or not has_only_states
            or not (_open_count(node) or _open_condition(node))
        ):
            return None
        if not all(value.fact.kind == "tensor" and value.fact.dtype for value in node.outputs):
            return None
        repair = Repair("run it only if it has an iteration", replacing(node, partial(_guarded, node)))
        return Problem("OpenCV may give wrong values where it runs no iteration", repair)


def _open_count(loop: Node) -> Value | None:
    """Its trip count, if that is 0 in some runs."""
    count = loop.input(0)
    return count if count and ranges.of(count).low < 1 <= ranges.of(count).high else None


def _open_condition(loop: Node) -> Value | None:
    """Its first condition, if that is false in some runs."""
    condition = loop.input(1)
    return condition if condition and condition.constant is None else None


def _guarded(loop: Node, op: Builder) -> list[Value]:
    tests = []
    if count := _open_count(loop):
        tests.append(op.Greater(op.reshape(count, []), 0))
    if condition := _open_condition(loop):
        tests.append(op.reshape(condition, []))
    names = [f"{value.name}/chosen" for value in loop.outputs]
    inner = make_node("Loop", [value.name for value in loop.inputs], names, body=op.graph_of(loop.attrs["body"]))
    passed_on = [make_node("Identity", [state.name], [name]) for state, name in zip(loop.inputs[2:], names)]
    results = [op.declaration(name, value) for name, value in zip(names, loop.outputs)]
    branches = make_graph([inner], "iterated", [], results), make_graph(passed_on, "skipped", [], results)
    named = {value.name: value for value in (*loop.inputs, *loop.captured) if value}
    # As for a Loop, OpenCV cannot give the result of an If as an output.
    return [op.Identity(value) for value in op.branched(reduce(op.And, tests), *branches, named)]

from __future__ import annotations

from functools import partial

from fixer.plugin import Builder, Context, Edit, Node, Problem, Repair, Rule, Value, algebra


class StackedTurns(Rule):
    """A Loop appends one tensor to a sequence in each turn, and the target lacks such sequences.

    torch writes this for a list that is stacked afterwards. The tensors become a scan output of the Loop.

        before: y = ConcatFromSequence<new_axis = 1>(Loop(n, go, SequenceEmpty()) { SequenceInsert(list, item) })
        after:  y = Loop(n, go) { item }

    Safety: safe.
    """

    name = "stacked-turns"
    is_workaround = True
    operators = ("ConcatFromSequence",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        sequence, loop = node.inputs[0], node.inputs[0].producer
        if loop is None or not loop.is_op("Loop") or loop.fault or loop.scope is not node.scope:
            return None
        place, body = loop.outputs.index(sequence), loop.attrs["body"]
        start, state, result = (
            loop.inputs[2 + place].producer,
            body.inputs[2 + place].value,
            body.outputs[1 + place].value,
        )
        insert = result.producer
        if start is None or not start.is_op("SequenceEmpty") or insert is None or not insert.is_op("SequenceInsert"):
            return None
        is_only_appended = (
            state.readers == [insert] and not insert.input(2) and not result.outputs and result.exports == 1
        )
        is_only_joined = sequence.readers == [node] and not sequence.exports and not state.exports
        shape = insert.inputs[1].fact.shape
        if not (is_only_appended and is_only_joined and shape is not None):
            return None
        # A scan output has one shape in all turns, and so have the tensors that are stacked.
        if not node.attr("new_axis") and not algebra.shape_on_inputs(shape):
            return None
        repair = Repair("collect the tensors in a scan output", partial(_stack, node, loop, insert))
        return Problem(f"the Loop {loop.label!r} collects its results in a sequence", repair)


def _stack(join: Node, loop: Node, insert: Node, edit: Edit) -> None:
    op, place = Builder(edit, loop), loop.outputs.index(join.inputs[0])
    graph = op.graph_of(loop.attrs["body"])
    (appending,) = (each for each in graph.node if insert.outputs[0].name in each.output)
    appending.op_type, appending.input[:] = "Identity", [insert.inputs[1].name]
    del graph.input[2 + place], graph.output[1 + place]
    graph.output.add(name=insert.outputs[0].name)
    inputs = [value for index, value in enumerate(loop.inputs) if index != 2 + place]
    *others, stacked = op.with_body("Loop", inputs, loop, graph)
    joined = _joined(op, join, stacked)
    with edit.reserving(others):
        edit.before(join).replace(join, joined)
    edit.before(loop).replace(loop, *others[:place], Value("", loop.scope), *others[place:])


def _joined(op: Builder, join: Node, stacked: Value) -> Value:
    if join.attr("new_axis"):
        return op.move_axis(stacked, 0, join.attr("axis"))
    axis = join.attr("axis") % (op.rank(stacked) - 1)
    sizes = op.sizes(moved := op.move_axis(stacked, 0, axis))
    return op.reshape(moved, [*sizes[:axis], op.product(sizes[axis : axis + 2]), *sizes[axis + 2 :]])

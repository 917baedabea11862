"""The states of a Loop."""

from __future__ import annotations

from fixer.plugin import Builder, Node, Phase, Value, lowering, require

from ..counting import source_of
from ..scanning import drop_unread


@lowering("Loop", order=Phase.SPECIFIC, recurses=True)
def loop_invariants(op: Builder, node: Node) -> list[Value]:
    """A Loop's body reads from outside what it only passed on from turn to turn, as Keras and Paddle pass weights.

    example: (float[4] x, float[4] w, int64 k) => (y, same) <bool go = {1}> { y, same = Loop(k, go, x, w) <body = b
        (int64 i, bool c, float[4] s, float[4] v) => (bool d, float[4] r, float[4] kept) { d = Identity(c) r = Add(s,
        v) kept = Identity(v) }> }
    """
    body, states = node.attrs["body"], node.inputs[2:]
    pairs = enumerate(zip(body.inputs[2:], body.outputs[1:]))
    kept = [index for index, (before, after) in pairs if source_of(after.value) is before.value]
    changing = [index for index in range(len(node.outputs)) if index not in kept]
    require(kept and changing)
    graph = op.graph_of(body)
    outer = {graph.input[2 + index].name: states[index] for index in kept}
    for index in reversed(kept):
        del graph.input[2 + index], graph.output[1 + index]
    drop_unread(graph)
    inputs = [node.input(0), node.input(1), *(state for index, state in enumerate(states) if index not in kept)]
    results = dict(zip(changing, op.with_body("Loop", inputs, node, graph, outputs=len(changing), named=outer)))
    return [results[index] if index in results else states[index] for index in range(len(node.outputs))]

"""Sequences that are built and read at constant indices."""

from __future__ import annotations

import itertools

from fixer.plugin import END, Builder, Node, Size, Value, known, lowering, require

from ..unrolling import unrolled_loop


@lowering("SequenceAt ConcatFromSequence SequenceLength")
def listed_sequence(op: Builder, node: Node) -> Value:
    """A read of a sequence becomes the tensor that was put there, or a Slice of the tensor that was split.

    example: (float[n,4] a, float[n,2] b) => (y) { s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 1>(s) }
    """
    sequence, split = node.inputs[0], node.inputs[0].producer
    if split is not None and _gives_single_rows(split) and node.op != "ConcatFromSequence":
        # Those can be read without knowing how many there are.
        whole, axis = split.inputs[0], split.attr("axis")
        if node.op == "SequenceLength":
            return op.squeeze(op.vector([op.size(whole, axis)]), [0])
        place = op.reshape(node.inputs[1], [1] if split.attr("keepdims") else [])
        return op.Gather(whole, place if place.constant is None else place.constant, axis=axis)
    items = _items(op, sequence)
    if node.op == "SequenceLength":
        return op.constant(len(items))
    require(items)
    if node.op == "ConcatFromSequence":
        axis = node.attr("axis")
        return op.concat([op.unsqueeze(item, [axis]) for item in items] if node.attr("new_axis") else items, axis)
    if (position := node.integers("position")) is not None:
        return items[position[0]]
    require(len({op.shape(item) for item in items}) == 1, "its place is computed, and the tensors differ in shape")
    return op.Gather(op.concat([op.unsqueeze(item, [0]) for item in items], 0), op.reshape(node.inputs[1], []))


def _gives_single_rows(node: Node) -> bool:
    sizes = node.input(1)
    return node.is_op("SplitToSequence") and (sizes is None or (sizes.fact.rank == 0 and node.integers("split") == [1]))


def _items(op: Builder, sequence: Value) -> list[Value]:
    changes: list[Node] = []
    while (node := known(sequence.producer, "the sequence")).is_op(
        "SequenceInsert", "SequenceErase", "Identity", "Loop"
    ):
        require(not node.fault)
        if node.op == "Loop":
            sequence = unrolled_loop(op, node)[node.outputs.index(sequence)]
        else:
            changes.append(node)
            sequence = node.inputs[0]
    require(node.is_op("SequenceConstruct", "SequenceEmpty", "SplitToSequence"))
    items = _parts(op, node) if node.op == "SplitToSequence" else list(node.inputs)
    for change in reversed(changes):
        place = known(change.integers("position"), "a place in the sequence")[0] if change.input("position") else None
        if change.op == "SequenceInsert":
            items.insert(len(items) if place is None else place, change.inputs[1])
        elif change.op == "SequenceErase":
            del items[-1 if place is None else place]
    return items


def _parts(op: Builder, split: Node) -> list[Value]:
    x, sizes, axis = split.inputs[0], split.input(1), split.attr("axis")
    count = len(known(split.outputs[0].fact.items, "the number of parts"))
    if sizes is None or _gives_single_rows(split):
        return [op.Gather(x, [place] if split.attr("keepdims") else place, axis=axis) for place in range(count)]
    steps = (
        [op.slice(sizes, 0, i, i + 1) for i in range(count)] if op.rank(sizes) else [op.unsqueeze(sizes, [0])] * count
    )
    sums = itertools.accumulate(steps[:-1], lambda a, b: op.Add(a, b))
    bounds: list[Size] = [0, *(end if end.constant is None else int(end.constant.item()) for end in sums), END]
    return [op.slice(x, axis, start, end) for start, end in itertools.pairwise(bounds)]

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

from fixer.plugin import Context, Dim, Edit, Node, Problem, Repair, Rule, Value, algebra

from .sizes import Sizes

Item = Callable[[Edit], Value]


class ListedSequence(Rule):
    """A sequence is built and read at constant places, and tract has no sequences.

    Each read becomes the tensor that was put there, or a Slice of the tensor that was split. All versions of tract
    need this.

        before: y = SequenceAt(SequenceConstruct(a, b), 1)
        after:  y = Identity(b)

    Safety: safe.
    """

    name = "listed-sequence"
    target = "tract"
    operators = ("SequenceAt", "ConcatFromSequence", "SequenceLength")
    faults = (None,)
    cures = ("Unimplemented(SequenceConstruct)", "Unimplemented(SplitToSequence)")

    def match(self, node: Node, context: Context) -> Problem | None:
        items = _items(node.inputs[0])
        read: Item | None = None
        if node.op == "SequenceAt":
            place = _place(node)
            if place is not None:
                read = _row(node.inputs[0], place) if items is None else items[place]
        elif items and node.op == "ConcatFromSequence":
            read = partial(_joined, node=node, items=items)
        elif items is not None and node.op == "SequenceLength":
            read = partial(Edit.constant, values=len(items))
        if read is None:
            return None
        repair = Repair("read the tensors directly", lambda edit: edit.replace(node, read(edit)))
        return Problem("it reads a sequence, and tract has none", repair)


def _place(node: Node) -> int | None:
    position = node.integers("position")
    return position[0] if position else None


def _items(sequence: Value) -> list[Item] | None:
    changes: list[Node] = []
    while (node := sequence.producer) is not None and node.is_op("SequenceInsert", "SequenceErase", "Identity"):
        if node.fault:
            return None
        changes.append(node)
        sequence = node.inputs[0]
    items: list[Item] | None = None
    if node is not None and node.is_op("SequenceConstruct", "SequenceEmpty"):
        items = [partial(_itself, value=value) for value in node.inputs]
    elif node is not None and node.is_op("SplitToSequence"):
        items = _parts(node)
    for change in reversed(changes):
        place = _place(change)
        if items is None or (place is None and change.input("position")):
            return None
        if change.op == "SequenceInsert":
            items.insert(len(items) if place is None else place, partial(_itself, value=change.inputs[1]))
        elif change.op == "SequenceErase":
            del items[-1 if place is None else place]
    return items


def _itself(edit: Edit, value: Value) -> Value:
    return value


def _parts(split: Node) -> list[Item] | None:
    facts, axis = split.outputs[0].fact.items, split.attr("axis")
    if facts is None:
        return None
    if split.input(1) is None:
        return [partial(_taken, split=split, place=place) for place in range(len(facts))]
    bounds = list(itertools.accumulate(((fact.shape or ())[axis] for fact in facts), algebra.add, initial=0))
    if not all(map(Sizes(split).has, bounds)):
        return None
    return [partial(_sliced, split=split, start=start, end=end) for start, end in itertools.pairwise(bounds)]


def _row(sequence: Value, place: int) -> Item | None:
    """A split into single rows can be read without knowing how many there are."""
    split = sequence.producer
    if split is None or split.fault or not split.is_op("SplitToSequence") or split.input(1) is not None:
        return None
    return partial(_taken, split=split, place=place)


def _taken(edit: Edit, split: Node, place: int) -> Value:
    index = edit.constant([place] if split.attr("keepdims") else place)
    return edit.add("Gather", split.inputs[0], index, axis=split.attr("axis"))


def _sliced(edit: Edit, split: Node, start: Dim, end: Dim) -> Value:
    sizes = Sizes(split)
    bounds = sizes.tensor(edit, [start]), sizes.tensor(edit, [end])
    return edit.add("Slice", split.inputs[0], *bounds, axes=[split.attr("axis")])


def _joined(edit: Edit, node: Node, items: list[Item]) -> Value:
    axis, values = node.attr("axis"), [item(edit) for item in items]
    return edit.add(
        "Concat", *([edit.unsqueeze(v, [axis]) for v in values] if node.attr("new_axis") else values), axis=axis
    )

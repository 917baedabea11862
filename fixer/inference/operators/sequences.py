"""Sequences and optionals.

The `element` of a sequence may hold a size that differs from item to item, so each read gets its own symbol.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...graph import dtypes, facts
from ...graph.facts import UNKNOWN, Fact
from ...sizes import algebra
from ..call import Call, Undecided, infers, replaced, shaped
from . import values

_LISTED_ITEMS = 256


def joined(call: Call, left: Fact, right: Fact) -> Fact:
    """What holds for a value that is one or the other."""
    marks = left.marks | right.marks
    if left.kind != right.kind:
        return UNKNOWN.with_marks(marks)
    if left.element is not None and right.element is not None:
        empty = [fact for fact in (left, right) if fact.items == ()]
        element = (right if left.items == () else left).element if empty else joined(call, left.element, right.element)
        return Fact(left.dtype, None, None, marks, left.kind, element, () if len(empty) == 2 else None)
    shape = None
    if left.shape is not None and right.shape is not None and left.rank == right.rank:
        shape = tuple([a if a == b else call.fresh() for a, b in zip(left.shape, right.shape)])
    return Fact(left.dtype if left.dtype == right.dtype else 0, shape, None, marks, left.kind)


def any_item(call: Call, sequence: Fact) -> Fact:
    element = sequence.element or UNKNOWN
    if element.shape is None:
        return element
    return element.with_shape(dim if algebra.on_inputs(dim) else call.fresh() for dim in element.shape)


def _listed(call: Call, items: Sequence[Fact], dtype: int) -> Fact:
    element = functools.reduce(lambda a, b: joined(call, a, b), items).without_value() if items else Fact(dtype)
    return Fact(kind="sequence", element=element, items=tuple(items) if len(items) <= _LISTED_ITEMS else None)


def _position(call: Call, index: int, count: int, *, inserting: bool = False) -> int | None:
    position = call.scalar(index) if call.given(index) else count if inserting else -1
    if not isinstance(position, int):
        return None
    if not -count <= position < count + inserting:
        call.fail("shape", f"position {position} is out of range for a sequence of {count}")
    return position + count if position < 0 else position


@infers("SequenceEmpty SequenceConstruct")
def construct(call: Call) -> Fact:
    return _listed(call, [fact for fact in call.facts if fact], call.attr("dtype", dtypes.FLOAT))


@infers("SequenceInsert")
def insert(call: Call) -> Fact:
    sequence, item = call.fact(0), call.fact(1)
    if sequence.element and item.dtype and sequence.element.dtype not in (0, item.dtype):
        call.fail("type", f"{call.describe(1)} does not have the type of the sequence, {sequence.type_name}", 1)
    if sequence.items is not None and (at := _position(call, 2, len(sequence.items), inserting=True)) is not None:
        return _listed(call, (*sequence.items[:at], item, *sequence.items[at:]), item.dtype)
    return Fact(kind="sequence", element=joined(call, sequence.element or Fact(item.dtype), item))


@infers("SequenceErase")
def erase(call: Call) -> Fact:
    sequence = call.fact(0)
    if sequence.items and (at := _position(call, 1, len(sequence.items))) is not None:
        return _listed(call, sequence.items[:at] + sequence.items[at + 1 :], sequence.items[0].dtype)
    return sequence.without_value()


@infers("SequenceAt")
def item_at(call: Call) -> Fact:
    sequence = call.fact(0)
    if sequence.items is not None and (at := _position(call, 1, len(sequence.items))) is not None:
        return sequence.items[at]
    return any_item(call, sequence)


@infers("SequenceLength")
def length(call: Call) -> Fact:
    items = call.fact(0).items
    return shaped([], None if items is None else values.array_of([len(items)], (), dtypes.INT64))


@infers("SplitToSequence")
def split_to_sequence(call: Call) -> Fact:
    source, shape, split = call.fact(0), call.shape(0), call.given(1)
    axis = call.axis(call.attr("axis"), len(shape))
    size, part = shape[axis], call.scalar(1) if split else 1
    # The spec ignores `keepdims` beside a split. onnxruntime heeds it beside a scalar 1, as exporters mean it.
    if (split is None or (split.rank == 0 and part == 1)) and not call.attr("keepdims"):
        item = source.with_shape(replaced(shape, axis))
        listed = isinstance(size, int) and 0 < size <= _LISTED_ITEMS
        return Fact(kind="sequence", element=item, items=(item,) * size if listed else None)
    lengths = call.elements(1) if split and split.rank == 1 else None
    if (
        (split is None or split.rank == 0)
        and isinstance(size, int)
        and isinstance(part, int)
        and size <= _LISTED_ITEMS * part
    ):
        lengths = [min(part, size - start) for start in range(0, size, part)]
    if lengths:
        return _listed(
            call, [source.with_shape(replaced(shape, axis, call.or_fresh(n))) for n in lengths], source.dtype
        )
    return Fact(kind="sequence", element=source.with_shape(replaced(shape, axis, call.fresh() if split else 1)))


@infers("ConcatFromSequence")
def concat_from_sequence(call: Call) -> Fact:
    items, item = call.fact(0).items, any_item(call, call.fact(0))
    if item.shape is None:
        return Fact(item.dtype)
    stacked = call.attr("new_axis")
    axis = call.axis(call.attr("axis"), len(item.shape) + stacked)
    if stacked:
        return item.with_shape((*item.shape[:axis], len(items) if items else call.fresh(), *item.shape[axis:]))
    total = algebra.total(fact.shape[axis] for fact in items if fact.shape) if items else call.fresh()
    return item.with_shape(replaced(item.shape, axis, total))


@infers("SequenceMap")
def sequence_map(call: Call) -> list[Fact]:
    inputs = [any_item(call, fact) if fact.kind == "sequence" else fact for fact in call.facts if fact]
    results = call.inference.run(call.attr("body"), inputs)
    return [Fact(marks=fact.marks, kind="sequence", element=fact.without_value()) for fact in results]


@infers("Optional")
def optional(call: Call) -> Fact:
    element = call.given(0) or facts.from_type(call.attr("type"), lambda _: call.fresh())
    return Fact(kind="optional", element=element.without_value())


@infers("OptionalGetElement")
def optional_element(call: Call) -> Fact:
    fact = call.fact(0)
    if fact.kind == "unknown":
        raise Undecided
    return fact.element if fact.kind == "optional" and fact.element else fact

"""Computes on tensors of a high rank through views of a low one. A view holds the same elements in the same order."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from fixer.plugin import Builder, Dim, Node, Value, algebra, require

from .size_writer import SizeWriter

RESHAPES = ("Reshape", "Unsqueeze", "Squeeze", "Flatten", "Identity")
Shape = Sequence[Dim]


def merged(shapes: Sequence[Shape], labels: Sequence[Hashable]) -> list[list[Dim]]:
    """Each shape with the neighbouring axes merged that have one label. Those labelled None are left out."""
    kept = [axis for axis, label in enumerate(labels) if label is not None]
    runs = [list(run) for _, run in itertools.groupby(kept, labels.__getitem__)]
    return [[algebra.product(shape[axis] for axis in run) for run in runs] for shape in shapes]


def around(shape: Shape, first: int, last: int | None = None) -> list[Dim]:
    """As `[before, these axes, after]`."""
    end = (first if last is None else last) + 1
    return [algebra.product(part) for part in (shape[:first], shape[first:end], shape[end:])]


def too_high(values: Sequence[Value], limit: int) -> bool:
    return any((value.fact.rank or 0) > limit for value in values)


class Views:
    def __init__(self, op: Builder, node: Node, max_rank: int, *, reshapes_all: bool) -> None:
        """`reshapes_all` allows a reshape to read a tensor of a high rank, which then stays."""
        self.op, self.max_rank, self._reshapes_all = op, max_rank, reshapes_all
        near = [self.source(value) for value in node.inputs if value]
        fed = [port.value for port in node.scope.root.inputs]
        self.sizes = SizeWriter(value for value in (*near, *fed) if reshapes_all or (value.fact.rank or 0) <= max_rank)

    def source(self, value: Value) -> Value:
        while (value.fact.rank or 0) > self.max_rank and value.producer and value.producer.is_op(*RESHAPES):
            value = value.producer.inputs[0]
        return value

    def vector(self, shape: Shape) -> Value:
        require(all(map(self.sizes.has, shape)), "one of its sizes is known only in a tensor of too many axes")
        return self.sizes.vector(self.op, shape)

    def of(self, value: Value, shape: Shape) -> Value:
        source = self.source(value)
        if source.fact.shape == tuple(shape):
            return source
        if self.op.rank(source) > self.max_rank and not self._reshapes_all:
            require(source.stored_tensor is not None, "it reads a tensor of too many axes that no reshape made")
            return self.op.constant(self.op.array(source).reshape(shape))
        require(0 not in shape)
        return self.op.reshape_to(source, self.vector(shape))

    def repeated(self, value: Value, shape: Shape, wanted: Shape) -> Value:
        """Broadcast, one axis at a time."""
        shape = [*[1] * (len(wanted) - len(shape)), *shape]
        for axis, size in enumerate(wanted):
            if shape[axis] != size:
                require(shape[axis] == 1, "it may broadcast either way")
                value = self.op.Expand(self.of(value, around(shape, axis)), self.vector([1, size, 1]))
                shape[axis] = size
        return value

    def broadcast(
        self, values: Sequence[Value], shapes: Sequence[Shape], result: Shape, tails: Sequence[Shape] = ()
    ) -> list[Value]:
        """Views that broadcast as `shapes` do. `tails` are further axes of each, which stay apart."""
        tails = tails or [()] * len(values)
        padded = [[*[1] * (len(result) - len(shape)), *shape] for shape in shapes]
        labels = [_broadcast_label(axis, size, [shape[axis] for shape in padded]) for axis, size in enumerate(result)]
        # Accelerators do best where the last axes stay as they are.
        for apart in reversed(range(self.max_rank)):
            last = len(labels) - apart
            views = merged(padded, [label and (label, axis * (axis >= last)) for axis, label in enumerate(labels)])
            if len(views[0]) + len(tails[0]) <= self.max_rank:
                break
        if len(views[0]) + len(tails[0]) <= self.max_rank:
            return [
                value if value.fact.rank == 0 else self.of(value, [*view, *tail])
                for value, view, tail in zip(values, views, tails)
            ]
        whole = (
            self.repeated(value, [*shape, *tail], [*result, *tail]) for value, shape, tail in zip(values, padded, tails)
        )
        return [self.of(value, [algebra.product(result), *tail]) for value, tail in zip(whole, tails)]

    def transposed(self, value: Value, shape: Shape, order: Sequence[int]) -> Value:
        """In one step if the axes that stay neighbours are few enough, else by moving one run of them at a time."""
        current = [axis for axis in range(len(shape)) if shape[axis] != 1]
        wanted = [axis for axis in order if shape[axis] != 1]
        while current != wanted:
            runs = _runs(current, wanted)
            if len(runs) > self.max_rank:
                settled = next(index for index, (a, b) in enumerate(zip(current, wanted)) if a != b)
                moved = next(run for run in runs if run[0] == wanted[settled])
                start = current.index(moved[0])
                parts = [current[:settled], current[settled:start], moved, current[start + len(moved) :]]
                runs, after = (
                    [part for part in parts if part],
                    [part for part in (parts[0], moved, parts[1], parts[3]) if part],
                )
            else:
                after = sorted(runs, key=lambda run: wanted.index(run[0]))
            require(len(runs) <= self.max_rank, "a step of its permutation takes four axes")
            view = self.of(value, [algebra.product(shape[axis] for axis in run) for run in runs])
            value, current = self.op.transpose(view, map(runs.index, after)), list(itertools.chain(*after))
        return value


def _broadcast_label(axis: int, size: Dim, own: Sequence[Dim]) -> Hashable:
    """Axes merge where the same operands have a 1. One on which only a run tells which has stays apart."""
    if size == 1:
        return None
    return tuple(each == 1 for each in own) if set(own) <= {1, size} else ("apart", axis)


def _runs(current: Sequence[int], wanted: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in current:
        if runs and wanted.index(runs[-1][-1]) + 1 == wanted.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs

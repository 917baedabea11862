"""Reads the bounds of a Slice."""

from __future__ import annotations

from typing import NamedTuple

from fixer.plugin import END, OVERRIDABLE, Dim, Node, algebra

from .size_writer import FAR

_INT32_END = (1 << 31) - 1


class Cut(NamedTuple):
    """What a Slice takes of one axis, which has `size` elements. A bound that only a run tells is None."""

    axis: int
    size: Dim
    start: Dim | None
    end: Dim | None
    step: int

    @property
    def is_overlong(self) -> bool:
        """Whether its end lies past the axis, and is not the number that stands for "open"."""
        if isinstance(self.end, int):
            return not isinstance(self.size, int) and self.end >= FAR and self.end not in (END, _INT32_END)
        return self.end is not None and self.end != self.size and algebra.at_least(self.end, self.size)

    @property
    def is_disputed(self) -> bool:
        """By the spec it is empty, and onnxruntime goes back to the first element."""
        return self.step < 0 and self.end in (END, _INT32_END)

    @property
    def is_flip(self) -> bool:
        if self.step != -1 or not isinstance(self.start, int) or not isinstance(self.end, int):
            return False
        return (self.start == -1 or self.start >= FAR) and self.end <= -FAR


def cuts(node: Node) -> list[Cut]:
    """Empty unless the axes and the steps are constant, and the bounds are inputs."""
    shape, bounds = node.inputs[0].fact.shape, [value.fact for value in node.inputs[1:3]]
    if not shape or len(bounds) < 2 or not bounds[0].size or any(fact.marks & OVERRIDABLE for fact in bounds):
        return []
    count = bounds[0].size
    starts, ends = ([None] * count if fact.value is None else fact.value.ravel().tolist() for fact in bounds)
    axes = node.integers("axes") if node.input("axes") else range(count)
    steps = node.integers("steps") if node.input("steps") else [1] * count
    if axes is None or steps is None or not all(-len(shape) <= axis < len(shape) for axis in axes):
        return []
    return [
        Cut(axis % len(shape), shape[axis], start, end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps)
    ]

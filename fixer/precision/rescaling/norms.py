from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ...graph import dtypes
from ...graph.edit import Edit
from ...graph.view import Node, Value
from ...judge import wording
from ...retyping.places import is_of
from ...rewriter.rule import Meaning, Phase, Problem, Repair, RunContext, RunRule
from ...verify.floors import floor_of
from ...verify.observing import Observations
from .measuring import Measured, with_branches
from .windows import HIGHEST

_LARGEST_DIVISOR = 2.0**15
# The Clip that is written has its bounds as inputs.
_OLDEST_OPSET = 11


@dataclass(frozen=True)
class _Norm:
    """The root of a sum or a mean of squares. Nothing else reads the values in between."""

    square: Node
    reduction: Node
    axes: list[int]
    floor: Node | None
    root: Node


class Float16Norm(RunRule):
    """The squares inside a norm overflow on a device that computes in float16. Each row is divided by its peak first.

    RMSNorm, LayerNorm and L2 normalization are exported so. One factor for the whole tensor would not do, as the
    squares of a quiet row would then underflow. A row that stays within 1 is computed as before.

        before: r = Sqrt(ReduceMean(x * x) + eps)
        after:  p = Max(ReduceMax(Abs(x)), 1); r = p * Sqrt(ReduceMean((x/p) * (x/p)) + eps/p^2)

    Safety: safe. In float32 the results differ by rounding only. It is kept only if the device does better with it.
    """

    name = "float16-norm"
    is_workaround = True
    order = Phase.SPECIFIC

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        assert isinstance(runs, Observations)
        nodes = (node for scope in with_branches(runs.model.main) for node in scope)
        norms = list(filter(None, map(_norm_from, nodes))) if runs.context.has_float16_target else []
        measured = Measured.of(runs.candidate) if norms else None
        for norm in norms if measured and not measured.has_a_large_output else ():
            assert measured is not None
            largest = max((norm.square.outputs[0], norm.reduction.outputs[0]), key=measured.peak)
            if (peak := measured.peak(largest)) > 2**HIGHEST:
                repair = Repair("divide each row by its peak first", partial(_write, norm), meaning=Meaning.WHOLE_MODEL)
                yield Problem(f"{largest.name!r} {wording.of_overflow(peak)}", repair, node=largest.producer)


def _norm_from(square: Node) -> _Norm | None:
    is_square = _power(square) == 2 or (square.is_op("Mul") and square.inputs[0] is square.inputs[1])
    if not is_square or not is_of(square.inputs[0], dtypes.FLOAT) or square.opset < _OLDEST_OPSET:
        return None
    reduction, shape = _only_reader(square), square.inputs[0].fact.shape
    if reduction is None or not reduction.is_op("ReduceMean", "ReduceSum") or not shape:
        return None
    listed = reduction.inputs[1].fact.numbers if reduction.input(1) else reduction.attr("axes")
    axes = [] if listed is None else [int(axis) for axis in listed]
    floor, root = None, _only_reader(reduction)
    if root is not None and (number := floor_of(root)) is not None:
        lengths = [shape[axis] for axis in axes] if reduction.op == "ReduceMean" else []
        # A row that was divided comes to at least 1 over its length, which must lie well above the floor.
        is_far_below = all(isinstance(n, int) for n in lengths) and number * math.prod(lengths) < 1
        if not is_far_below or not root.is_op("Add", "Max") or len(root.inputs) != 2:
            return None
        floor, root = root, _only_reader(root)
    if not axes or root is None or not (root.is_op("Sqrt") or _power(root) in (0.5, -0.5)):
        return None
    return _Norm(square, reduction, axes, floor, root)


def _only_reader(node: Node) -> Node | None:
    result = node.outputs[0]
    return result.readers[0] if len(result.readers) == 1 and not result.exports else None


def _power(node: Node) -> float | None:
    power = node.inputs[1].constant if node.is_op("Pow") else None
    is_plain = power is not None and power.size == 1 and power.ndim <= (node.inputs[0].fact.rank or 0)
    return float(power.item()) if power is not None and is_plain else None


def _write(norm: _Norm, edit: Edit) -> None:
    def number(value: float) -> Value:
        return edit.constant(value, dtypes.FLOAT)

    rows = norm.square.inputs[0]
    edit.before(norm.square)
    largest = edit.add("ReduceMax", edit.add("Abs", rows), axes=norm.axes, keepdims=1)
    # With an upper bound, an infinity in the row stays one.
    peak = edit.add("Clip", largest, number(1), number(_LARGEST_DIVISOR))
    divided = edit.add("Div", rows, peak)
    for index in (0, 1) if norm.square.op == "Mul" else (0,):
        edit.set_input(norm.square, index, divided)
    if not norm.reduction.attr("keepdims"):
        peak = edit.squeeze(peak, norm.axes)
    if norm.floor is not None and norm.floor.op == "Add":
        # The model's own Add stays, for `float16-range` to find. This takes off what it adds too much.
        epsilon = number(floor_of(norm.floor) or 0)
        edit.before(norm.floor)
        excess = edit.add("Sub", epsilon, edit.add("Div", edit.add("Div", epsilon, peak), peak))
        place = norm.floor.inputs.index(norm.reduction.outputs[0])
        edit.set_input(norm.floor, place, edit.add("Sub", norm.reduction.outputs[0], excess))
    edit.change_output(norm.root, 0, lambda root: edit.add("Div" if _power(norm.root) == -0.5 else "Mul", root, peak))
    edit.changes_facts = True

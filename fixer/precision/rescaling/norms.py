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
# Before this, Max and Min do not broadcast.
_OLDEST_OPSET = 8


@dataclass(frozen=True)
class _Norm:
    """The root of a sum or a mean of squares. Nothing else reads the values in between. A ReduceL2 is all in one."""

    square: Node
    reduction: Node
    axes: list[int]
    root: Node
    epsilon: Node | None = None
    """The Add before the root."""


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
        if not norms or (measured := Measured.of(runs.candidate)).has_a_large_output:
            return
        for norm in norms:
            peak = max(measured.peak(node.outputs[0]) for node in (norm.square, norm.reduction))
            peak **= 2 if norm.reduction.op == "ReduceL2" else 1
            if peak > 2**HIGHEST:
                message = f"the square of {norm.square.inputs[0].name!r}, or its sum, {wording.of_overflow(peak)}"
                repair = Repair("divide each row by its peak first", partial(_write, norm), meaning=Meaning.WHOLE_MODEL)
                yield Problem(message, repair, node=norm.square)


def _norm_from(first: Node) -> _Norm | None:
    is_square = _power(first) == 2 or (first.is_op("Mul") and first.inputs[0] is first.inputs[1])
    reduction = _only_reader(first) if is_square else first
    reductions = ("ReduceMean", "ReduceSum") if is_square else ("ReduceL2", "ReduceSumSquare")
    if reduction is None or not reduction.is_op(*reductions) or first.opset < _OLDEST_OPSET:
        return None
    listed = reduction.inputs[1].fact.numbers if reduction.input(1) else reduction.attr("axes")
    axes, shape = [] if listed is None else [int(axis) for axis in listed], first.inputs[0].fact.shape
    if not axes or not shape or not is_of(first.inputs[0], dtypes.FLOAT):
        return None
    if reduction.op == "ReduceL2":
        return _Norm(first, reduction, axes, reduction)
    epsilon, root = None, _only_reader(reduction)
    if root is not None and (floor := _floor(root, reduction.outputs[0])) is not None:
        lengths = [shape[axis] for axis in axes] if reduction.op == "ReduceMean" else []
        # A row that was divided comes to at least 1 over its length, which must lie above the floor.
        if not all(isinstance(length, int) for length in lengths) or floor * math.prod(lengths) >= 1:
            return None
        epsilon, root = root if root.op == "Add" else None, _only_reader(root)
    if root is None or not (root.is_op("Sqrt") or _power(root) in (0.5, -0.5)):
        return None
    return _Norm(first, reduction, axes, root, epsilon)


def _floor(node: Node, data: Value) -> float | None:
    """The largest of the constants that the node adds to its data, or holds it above."""
    if node.is_op("Clip"):
        has_only_a_floor = node.inputs[0] is data and not node.input(2) and "max" not in node.attrs
        return floor_of(node) if has_only_a_floor else None
    others = [value.constant for value in node.inputs if value is not data]
    if not node.is_op("Add", "Max") or len(others) != 1 or others[0] is None or not others[0].size:
        return None
    return float(others[0].max()) if others[0].min() >= 0 else None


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

    rows, reduced = norm.square.inputs[0], norm.reduction.outputs[0]
    edit.before(norm.square)
    largest = edit.add("ReduceMax", edit.add("Abs", rows), axes=norm.axes, keepdims=1)
    # With an upper bound, an infinity in the row stays one.
    peak = edit.add("Min", edit.add("Max", largest, number(1)), number(_LARGEST_DIVISOR))
    divided = edit.add("Div", rows, peak)
    for index in (0, 1) if norm.square.op == "Mul" else (0,):
        edit.set_input(norm.square, index, divided)
    if not norm.reduction.attr("keepdims"):
        peak = edit.squeeze(peak, norm.axes)
    if norm.epsilon is not None:
        # The model's own Add stays, for `float16-range` to find. This takes off what it adds too much.
        place = norm.epsilon.inputs.index(reduced)
        epsilon = norm.epsilon.inputs[1 - place]
        edit.before(norm.epsilon)
        share = edit.add("Div", edit.add("Div", number(1), peak), peak)
        excess = edit.add("Mul", epsilon, edit.add("Sub", number(1), share))
        edit.set_input(norm.epsilon, place, edit.add("Sub", reduced, excess))
    edit.change_output(norm.root, 0, lambda root: edit.add("Div" if _power(norm.root) == -0.5 else "Mul", root, peak))
    edit.changes_facts = True

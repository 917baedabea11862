"""The ways in which a node may hold a traced size, each with the patch that takes it out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..graph import dtypes
from ..graph.facts import FED, Fact, Shape
from ..graph.view import Node, Value
from ..graph.writer import END
from ..inference.operators import values
from ..sizes.algebra import Dim
from . import factors
from .factors import Factor, Factors, quotient
from .sizes_at_run_time import Formula, FormulaWriter, formula_for

_MOST_OPERANDS = 6

Write = Callable[[FormulaWriter], None]


@dataclass(frozen=True)
class Patch:
    """`operands` are the facts that the node will read. A patch that knows its result gives `shape` instead."""

    operands: Mapping[Value, Fact] = field(default_factory=dict)
    writes: tuple[Write, ...] = ()
    shape: Shape | None = None
    factors: Factors | None = None
    is_guess: bool = False
    """Whether the graph allows another meaning, which only a baseline rules out."""
    adds_nodes: bool = True
    later_shapes: tuple[Shape, ...] = ()
    """Those of the results after the first."""

    def __or__(self, other: Patch) -> Patch:
        return Patch({**self.operands, **other.operands}, self.writes + other.writes, is_guess=True)


@dataclass(frozen=True)
class Site:
    """A node whose operands have their freed facts, with what is known of the traced model."""

    node: Node
    traced: Mapping[Value, Fact]
    found: Mapping[Value, Factors]
    inputs: Sequence[Value]
    batch: Dim | None

    def shape(self, value: Value) -> Shape:
        return self.traced.get(value, value.fact).shape or ()

    def rows(self, value: Value) -> Factor | None:
        """Where it has the batch."""
        return next((factor for factor in self.found.get(value, ()) if factor.size == self.batch), None)

    def numbers(self, value: Value | None) -> list[int] | None:
        array = value and self.traced.get(value, value.fact).numbers
        return None if array is None or isinstance(array, Value) else [int(item) for item in array.flat]

    def formulas(self, sizes: Sequence[Dim]) -> list[Formula | None]:
        return [formula_for(size, [*self.inputs, *self.node.inputs]) for size in sizes]

    def with_vector(self, index: int, sizes: Sequence[Dim]) -> Patch | None:
        formulas = [formula for formula in self.formulas(sizes) if formula]
        fact = Fact(dtypes.INT64, (len(sizes),), values.array_of(sizes, (len(sizes),), dtypes.INT64))
        write = partial(_set_vector, self.node, index, formulas)
        return Patch({self.node.inputs[index]: fact}, (write,)) if len(formulas) == len(sizes) else None


def _set_vector(node: Node, index: int, formulas: Sequence[Formula], writer: FormulaWriter) -> None:
    if any(formula.axes for formula in formulas):
        writer.edit.before(node).set_input(node, index, writer.vector(formulas))
    else:
        writer.edit.set_constant(node, index, np.array([formula.times for formula in formulas], np.int64))


def reshapes(site: Site, native: Shape | None) -> Iterator[Patch]:
    """`native` is the shape that the node gives as it stands, if it runs at every size."""
    (data, *rest), target = site.node.inputs, site.shape(site.node.outputs[0])
    placements = factors.placements(site.shape(data), site.found[data], target)
    options = [(placed, factors.freed_shape(target, placed)) for placed in placements]
    follows_data = not rest or rest[0].fact.numbers is None or 0 in rest[0].fact.numbers
    for placed, shape in sorted(options, key=lambda option: not (follows_data and option[1] == native)):
        if shape is None:
            continue
        is_guess = len(options) > 1 and not (follows_data and shape == native)
        if shape == native:
            yield Patch(shape=shape, factors=placed, is_guess=is_guess)
        elif rest and (patch := _new_target(site, shape, placed, is_guess=is_guess)):
            yield patch


def _new_target(site: Site, shape: Shape, placed: Factors, *, is_guess: bool) -> Patch | None:
    """One size is left to -1: the one that no formula gives, or else the first that is no number."""
    formulas = site.formulas(shape)
    open_axes = [axis for axis, formula in enumerate(formulas) if formula is None]
    computed = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    if len(open_axes) > 1:
        return None
    formulas[(open_axes or computed)[0]] = Formula(-1)
    writes = partial(_set_vector, site.node, 1, list(filter(None, formulas))), partial(_without_zeros, site.node)
    return Patch({}, writes, shape, placed, is_guess, adds_nodes=len(computed) > 1)


def _without_zeros(node: Node, writer: FormulaWriter) -> None:
    if node.attr("allowzero"):
        writer.edit.set_attr(node, "allowzero", 0)


def of_parameters(site: Site) -> Iterator[Patch | None]:
    """For sizes in the parameters of a node that reads a freed value."""
    patch_for = {"Expand": _expand, "Resize": _resize, "Squeeze": _squeeze, "Split": _split, "Slice": _slice}
    data = site.node.inputs[0]
    if site.found.get(data) and data.fact.shape is not None and site.node.is_op(*patch_for):
        yield patch_for[site.node.op](site)


def _freed_axes(site: Site) -> set[int]:
    return {factor.axis for factor in site.found[site.node.inputs[0]]}


def _expand(site: Site) -> Patch | None:
    old, new, axes = site.shape(site.node.inputs[0]), site.shape(site.node.outputs[0]), _freed_axes(site)
    return site.with_vector(1, [1 if axis - len(new) + len(old) in axes else size for axis, size in enumerate(new)])


def _resize(site: Site) -> Patch | None:
    node, axes = site.node, _freed_axes(site)
    old, new, freed = site.shape(node.inputs[0]), site.shape(node.outputs[0]), node.inputs[0].fact.shape or ()
    if not node.input("sizes") or len(old) != len(new):
        return None
    sizes = [freed[axis] if axis in axes and old[axis] == size else size for axis, size in enumerate(new)]
    return site.with_vector(3, [sizes[axis] for axis in node.attr("axes", range(len(new)))])


def _squeeze(site: Site) -> Patch | None:
    node, freed = site.node, site.node.inputs[0].fact.shape or ()
    ones = [axis for axis, size in enumerate(freed) if size == 1]
    if node.integers("axes") is not None or not ones:
        return None

    def name_the_axes(writer: FormulaWriter) -> None:
        writer.edit.set_operand(node, "axes", ones)

    return Patch({}, (name_the_axes,), tuple(size for size in freed if size != 1), is_guess=True)


def _split(site: Site) -> Patch | None:
    node, data = site.node, site.node.inputs[0]
    lengths = site.numbers(node.input("split"))
    scaled = lengths and _scaled(site, data, node.attr("axis") % len(site.shape(data)), lengths)
    return site.with_vector(1, scaled) if scaled else None


def _scaled(site: Site, data: Value, axis: int, counts: Sequence[int]) -> list[Dim] | None:
    """Places on an axis that lie between whole copies of its freed factor, at the freed size."""
    own = tuple(Factor(0, 1, each.size, each.traced) for each in site.found[data] if each.axis == axis)
    outer = next((each.outer for each in site.found[data] if each.axis == axis), None)
    block = outer and quotient(site.shape(data)[axis], outer)
    if not block or any(quotient(count, block) is None for count in counts if count):
        return None
    return [count and (factors.freed_shape((count,), own) or (0,))[0] for count in counts]


def _slice(site: Site) -> Patch | None:
    node = site.node
    starts, ends, axes, steps = (site.numbers(node.input(index)) for index in range(1, 5))
    if starts is None or ends is None or (node.input(3) and axes is None) or set(steps or [1]) != {1}:
        return None
    if node.inputs[1] is node.inputs[2] or {value.fact.dtype for value in node.inputs[1:] if value} != {dtypes.INT64}:
        return None
    bounds = [_freed_bounds(site, *row) for row in zip(starts, ends, axes or range(len(starts)))]
    if not all(bounds):
        return None
    first, last = (site.with_vector(1 + side, [pair[side] for pair in bounds]) for side in (0, 1))
    return first and last and first | last


def _freed_bounds(site: Site, start: int, end: int, axis: int) -> Sequence[Dim]:
    """Empty where they mean nothing at other sizes."""
    data = site.node.inputs[0]
    axis %= len(site.shape(data))
    size = site.shape(data)[axis]
    if axis not in _freed_axes(site) or not isinstance(size, int):
        return start, end
    span = slice(start, end).indices(size)[:2]
    return (0, END) if span == (0, size) else _scaled(site, data, axis, span) or ()


def of_index_tables(site: Site) -> Iterator[Patch | None]:
    """For indices that count through the traced batch, as `x[arange(batch), places]` leaves them."""
    node = site.node
    if not node.is_op("Gather", "GatherND", "ScatterND") or site.found.get(node.inputs[1]):
        return
    data, table = node.inputs[:2]
    shape = site.shape(table)
    rows = [(value, f) for value in (data, *node.inputs[2:]) for f in site.found.get(value, ()) if f.size == site.batch]
    if not rows or rows[0][1].outer != 1 or not all(isinstance(size, int) for size in shape):
        return
    holder, factor = rows[0]
    yield from _flat_tables(site, factor) if node.op == "Gather" else _tuple_tables(site, holder, factor)


def _flat_tables(site: Site, factor: Factor) -> Iterator[Patch | None]:
    data, table = (site.shape(value) for value in site.node.inputs[:2])
    step = quotient(data[factor.axis], factor.traced)
    if factor.axis == site.node.attr("axis") % len(data) and isinstance(step, int):
        axes = (axis for axis, size in enumerate(table) if size == factor.traced)
        yield from (_counted(site, factor, axis, np.array(step)) for axis in axes)


def _tuple_tables(site: Site, holder: Value, factor: Factor) -> Iterator[Patch | None]:
    """One column of the tuples may count through the batch."""
    data, table, *updates = site.node.inputs
    shape, first = site.shape(table), site.node.attr("batch_dims", 0)
    axes = [axis for axis, size in enumerate(shape[:-1]) if size == factor.traced]
    for axis, column in itertools.product(axes, range(shape[-1])):
        is_meant = factor.axis == (first + column if holder is data else axis)
        if is_meant and site.shape(data)[first + column] == factor.traced:
            patch = _counted(site, factor, axis, np.eye(shape[-1], dtype=np.int64)[column])
            for value, own_axis in zip((data, *updates), (column, axis)):
                if patch and not site.found.get(value):
                    repeated = _repeated(site, value, own_axis, Factor(own_axis, 1, factor.size, factor.traced))
                    patch = repeated and patch | repeated
            yield patch


def _counted(site: Site, factor: Factor, axis: int, step: np.typing.NDArray[np.int64]) -> Patch | None:
    node, table = site.node, site.node.inputs[1]
    shape, numbers = site.shape(table), site.traced.get(table, table.fact).numbers
    (count,) = site.formulas([factor.size])
    if count is None or (numbers is not None and not (np.diff(numbers, axis=axis) == step).all()):
        return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        rows = edit.add("Range", edit.constant(0), edit.squeeze(writer.size(count), [0]), edit.constant(1))
        others = [other for other in range(len(shape)) if other != axis]
        offsets = edit.add("Mul", edit.unsqueeze(rows, others) if others else rows, edit.constant(step, dtypes.INT64))
        first = table if factor.traced == 1 else edit.slice(table, axis, 0, 1)
        edit.set_input(
            node,
            1,
            edit.add("Add", first if table.fact.dtype == dtypes.INT64 else edit.cast(first, dtypes.INT64), offsets),
        )

    freed = (*shape[:axis], factor.size, *shape[axis + 1 :])
    return Patch({table: Fact(dtypes.INT64, freed, marks=FED)}, (write,), is_guess=True)


def of_constants(site: Site) -> Iterator[Patch]:
    """For operands that were made for the traced size, such as a class token, a state or a mask."""
    node = site.node
    fixed = [value for value in dict.fromkeys(node.inputs) if value and not site.found.get(value)]
    # A value that was reduced for each row has more axes than it had.
    holders = (value for value in node.inputs if value.fact.rank == len(site.shape(value)))
    for holder, factor in ((value, each) for value in holders for each in site.found.get(value, ())):
        size, rank = site.shape(holder)[factor.axis], len(site.shape(holder))
        aligned, others = list[Patch](), list[Patch]()
        for value in fixed:
            for axis, own in enumerate(site.shape(value)):
                if own == size and (patch := _repeated(site, value, axis, factor)):
                    (aligned if axis - len(site.shape(value)) == factor.axis - rank else others).append(patch)
        few = aligned[:_MOST_OPERANDS]
        yield from aligned
        yield from (left | right for left, right in itertools.combinations(few, 2))
        if len(aligned) > 2:
            yield Patch(
                {v: f for p in aligned for v, f in p.operands.items()},
                sum((p.writes for p in aligned), ()),
                is_guess=True,
            )
        yield from others
        yield from (
            a | b
            for a, b in itertools.combinations(others[:_MOST_OPERANDS], 2)
            if a.operands.keys() != b.operands.keys()
        )


def _repeated(site: Site, value: Value, axis: int, factor: Factor) -> Patch | None:
    """The value with its first row in the place of every row, if its rows are alike."""
    node, shape = site.node, site.shape(value)
    outer, traced = factor.outer, factor.traced
    (count,) = site.formulas([factor.size])
    if count is None or not all(isinstance(size, int) for size in (outer, traced, shape[axis])):
        return None
    inner = shape[axis] // (outer * traced)
    if traced > 1:
        array = site.traced.get(value, value.fact).numbers if value.stored_tensor is None else value.constant
        if array is None and (factor.size != site.batch or value.stored_tensor):
            return None
        rows = None if array is None else array.reshape(math.prod(shape[:axis]) * outer, traced, -1)
        if rows is not None and not (rows == rows[:, :1]).all():
            return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        if outer == inner == 1:
            row = value if traced == 1 else edit.slice(value, axis, 0, 1)
            sizes = [count, *[Formula(1)] * (len(shape) - axis - 1)]
            edit.redirect(value, edit.add("Expand", row, writer.vector(sizes)), [node])
            return
        first_row = np.arange(shape[axis]).reshape(outer, traced, inner)[:, :1]
        places = edit.add("Expand", edit.constant(first_row), writer.vector([count, Formula(1)]))
        edit.redirect(
            value, edit.add("Gather", value, edit.add("Reshape", places, edit.constant([-1])), axis=axis), [node]
        )

    freed = factors.freed_shape(shape, (Factor(axis, outer, factor.size, traced),))
    return Patch({value: Fact(value.fact.dtype, freed, marks=value.fact.marks)}, (write,), is_guess=True)

"""Patches for a model that was traced on one row, and did to that whole batch what it meant for each row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..graph import dtypes
from ..graph.facts import Fact
from ..graph.view import Node, Value
from ..sizes import algebra
from .factors import Factor, quotient
from .mixing import sizes_in
from .patches import Patch, Site
from .sizes_at_run_time import Formula, FormulaWriter


def of_rows(site: Site) -> Iterator[Patch | None]:
    node = site.node
    if site.batch is None or node.schema is None or node.domain or not node.inputs:
        return
    if node.op.startswith("Reduce"):
        yield _reduction(site)
    elif node.op == "Reshape" and not site.found.get(node.inputs[0]):
        yield _viewed_constant(site)
    elif node.op == "ScatterElements":
        yield _scattered_into_each(site)
    elif node.op == "Gather":
        yield _looked_up_in_each(site)


def of_counts(site: Site, counts: Sequence[Value]) -> Patch | None:
    """What counted the rows, or all their elements, goes on counting those of the traced batch."""
    traced = {value: site.traced[value] for value in counts if value in site.traced}
    if not counts or len(traced) < len(set(counts)) or any(fact.numbers is None for fact in traced.values()):
        return None
    if any(algebra.symbols_in(size) - {site.batch} for value in counts for size in sizes_in(value)):
        return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(site.node)
        for value, fact in traced.items():
            edit.redirect(value, edit.constant(fact.numbers, fact.dtype), [site.node])

    return Patch(traced, (write,), adds_nodes=False)


def _reduction(site: Site) -> Patch | None:
    """It leaves the batch's axis alone. A scalar becomes one number for each row, which broadcasts as it did."""
    node, data = site.node, site.node.inputs[0]
    shape, factors = data.fact.shape, site.found.get(data, ())
    rows = next((f for f in factors if shape and shape[f.axis] == site.batch and f.traced == 1), None)
    if shape is None or rows is None or (node.input("axes") and node.integers("axes") is None):
        return None
    axes = {axis % len(shape) for axis in node.integers("axes") or range(len(shape))}
    others = sorted(axes - {rows.axis})
    drops_leading_axes = axes == set(range(len(axes)))
    if rows.axis not in axes or not others or not (node.attr("keepdims") or drops_leading_axes):
        return None

    def write(writer: FormulaWriter) -> None:
        writer.edit.set_operand(node, "axes", others)
        writer.edit.set_attr(node, "keepdims", 1)

    reduced = tuple(1 if axis in others else size for axis, size in enumerate(shape))
    return Patch({}, (write,), reduced, tuple(f for f in factors if f.axis not in others), adds_nodes=False)


def _viewed_constant(site: Site) -> Patch | None:
    """A value of one row that is reshaped to `[batch, -1, ...]` is meant for every row."""
    node, output = site.node, site.node.outputs[0]
    traced, (count,) = site.shape(output), site.formulas([site.batch])
    if not views_by_batch(node, site.batch) or traced[:1] != (1,) or count is None:
        return None
    if not all(isinstance(size, int) for size in traced):
        return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        sizes = writer.vector([count, *[Formula(1)] * (len(traced) - 1)])
        edit.set_input(node, 1, edit.constant(np.array(traced, np.int64)))
        edit.change_output(node, 0, lambda row: edit.add("Expand", row, sizes))

    return Patch({}, (write,), (site.batch, *traced[1:]), (Factor(0, 1, site.batch, 1),))


def _scattered_into_each(site: Site) -> Patch | None:
    """The indices and updates of one row are meant for every row."""
    node, data = site.node, site.node.inputs[0]
    shape, factors, (count,) = data.fact.shape or (), site.found.get(data, ()), site.formulas([site.batch])
    rows = next((f for f in factors if shape[f.axis] == site.batch and f.traced == 1), None)
    if rows is None or count is None or rows.axis == node.attr("axis") % len(shape):
        return None
    of_one_row = [index for index in (1, 2) if not site.found.get(node.inputs[index])]
    if not of_one_row or any(site.shape(node.inputs[index])[rows.axis :][:1] != (1,) for index in (1, 2)):
        return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        sizes = writer.vector([count, *[Formula(1)] * (len(shape) - rows.axis - 1)])
        for index in of_one_row:
            edit.set_input(node, index, edit.add("Expand", node.inputs[index], sizes))

    return Patch({}, (write,), shape, tuple(factors))


def _looked_up_in_each(site: Site) -> Patch | None:
    """Indices that count within one row of a flattened batch skip the rows before their own."""
    node, (data, places) = site.node, site.node.inputs
    shape, own_shape = data.fact.shape or (), places.fact.shape or ()
    rows, own_rows = site.rows(data), site.rows(places)
    if rows is None or own_rows is None or own_shape[own_rows.axis] != site.batch:
        return None
    row_length = quotient(shape[rows.axis], rows.size)
    if not row_length or rows != Factor(node.attr("axis") % len(shape), 1, site.batch, 1):
        return None
    count, length = site.formulas([site.batch, row_length])
    if count is None or length is None:
        return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        batch, step = (edit.squeeze(writer.size(formula), [0]) for formula in (count, length))
        numbers, row = (edit.add("Range", edit.constant(0), end, edit.constant(1)) for end in (batch, step))
        along_rows = [-1 if axis == own_rows.axis else 1 for axis in range(len(own_shape))]
        starts = edit.add("Reshape", edit.add("Mul", numbers, step), along_rows)
        # So a negative place counts from the end of its own row, and one beyond the row still stops the run.
        within_row = edit.add("Gather", row, places)
        edit.set_input(node, 1, edit.add("Add", within_row, starts))

    return Patch({places: Fact(dtypes.INT64, own_shape, marks=places.fact.marks)}, (write,))


def views_by_batch(node: Node, batch: object) -> bool:
    """Whether a Reshape deals a value of one row out over the rows of the batch."""
    before, after = node.inputs[0].fact.static_shape, node.outputs[0].fact.shape
    return bool(before and after and before[0] == 1 and after[0] == batch and len(after) > 1)

"""Patches that give each row its own scale and zero point, where a dynamic quantizer was traced on one row.

With one scale for the batch, a loud row would round the quiet ones to zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from ..graph import dtypes
from ..graph.edit import Edit
from ..graph.facts import Shape
from ..graph.view import Node, Value
from .patches import Patch, Site
from .sizes_at_run_time import Formula, FormulaWriter

_LEVELS, _HIGHEST_LEVEL = dtypes.BY_NAME["uint8"], 255
_ZERO_POINTS = 2
"""Where they begin among the operands of an integer product."""
Laid = Callable[[Edit], Value]


def of_scales(site: Site) -> Iterator[Patch | None]:
    if site.batch is None:
        return
    if site.node.is_op("DynamicQuantizeLinear"):
        yield _quantizer(site)
    elif site.node.is_op("DequantizeLinear"):
        yield _dequantizer(site)
    elif site.node.is_op("MatMulInteger", "ConvInteger"):
        yield _product(site)


def _quantizer(site: Site) -> Patch | None:
    node, data = site.node, site.node.inputs[0]
    shape, (batch,) = data.fact.shape or (), site.formulas([site.batch])
    rows = site.rows(data)
    if rows is None or batch is None or rows.traced != 1 or not isinstance(rows.outer, int):
        return None
    others = [axis for axis in range(len(shape)) if axis != rows.axis]

    def extreme(writer: FormulaWriter, op: str) -> Value:
        edit = writer.edit
        found = edit.add(op, data, axes=others, keepdims=1) if others else data
        if shape[rows.axis] == site.batch:
            return found
        # The axis holds more than the batch, as `batch * tokens` does.
        by_row = edit.add("Reshape", found, writer.vector([Formula(rows.outer), batch, Formula(-1)]))
        spread = edit.add("Expand", edit.add(op, by_row, axes=[0, 2], keepdims=1), edit.add("Shape", by_row))
        return edit.add("Reshape", spread, edit.add("Shape", found))

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        nought, one, highest = (edit.constant(number, dtypes.FLOAT) for number in (0, 1, _HIGHEST_LEVEL))
        low = edit.add("Min", extreme(writer, "ReduceMin"), nought)
        high = edit.add("Max", extreme(writer, "ReduceMax"), nought)
        scale = edit.add(
            "Where", edit.add("Equal", high, low), one, edit.add("Div", edit.add("Sub", high, low), highest)
        )
        zero = edit.add("Clip", edit.add("Round", edit.add("Div", edit.add("Neg", low), scale)), nought, highest)
        steps = edit.add("Round", edit.add("Div", data, scale))
        levels = edit.add("Clip", edit.add("Add", steps, zero), nought, highest)
        edit.replace(node, edit.cast(levels, _LEVELS), scale, edit.cast(zero, _LEVELS))

    of_each_row = tuple(size if axis == rows.axis else 1 for axis, size in enumerate(shape))
    return Patch({}, (write,), shape, later_shapes=(of_each_row, of_each_row))


def _laid_along(site: Site, parameter: Value | None, levels: Value) -> Laid | None:
    """For a scalar that has become one number for each row: what makes it broadcast over the rows of the levels."""
    if parameter is None or site.shape(parameter):
        return None
    own, rows = site.rows(parameter), site.rows(levels)
    if own is None or rows is None or own.outer != rows.outer:
        return None
    shape, length = levels.fact.shape or (), (parameter.fact.shape or ())[own.axis]
    if shape[rows.axis] != length:
        return None
    if parameter.fact.rank == len(shape) and own.axis == rows.axis:
        return lambda edit: parameter
    return lambda edit: edit.add("Reshape", parameter, [-1 if axis == rows.axis else 1 for axis in range(len(shape))])


def _dequantizer(site: Site) -> Patch | None:
    node, levels = site.node, site.node.inputs[0]
    scale, zero = (_laid_along(site, node.input(index), levels) for index in (1, 2))
    if scale is None or zero is None or site.traced[node.outputs[0]].dtype != dtypes.FLOAT:
        return None

    def write(writer: FormulaWriter) -> None:
        edit = writer.edit.before(node)
        centred = edit.add("Sub", edit.cast(levels, dtypes.FLOAT), edit.cast(zero(edit), dtypes.FLOAT))
        edit.replace(node, edit.add("Mul", centred, scale(edit)))

    return Patch({value: site.traced[value] for value in node.inputs[1:]}, (write,))


def _product(site: Site) -> Patch | None:
    """Runtimes take one zero point for an operand, so that of each row is taken off after the product."""
    node = site.node
    left, right = (value.fact.shape or () for value in node.inputs[:2])
    if min(len(left), len(right)) < 2:
        return None
    # Ones of these shapes give the sum of what each element is multiplied with.
    shapes: list[Shape] = [(1, left[-1]), (right[-2], 1)] if node.op == "MatMulInteger" else [(1, *left[1:])]
    zeros: dict[int, Laid] = {}
    sizes: dict[int, list[Formula]] = {}
    for side, shape in enumerate(shapes):
        if zero := _laid_along(site, node.input(side + _ZERO_POINTS), node.inputs[side]):
            zeros[side], sizes[side] = zero, list(filter(None, site.formulas(shape)))
            if len(sizes[side]) < len(shape):
                return None

    def write(writer: FormulaWriter) -> None:
        edit, by_row = writer.edit.before(node), {}
        for side, zero in zeros.items():
            one = edit.constant(1, site.traced[node.inputs[side + _ZERO_POINTS]].dtype)
            by_row[side] = edit.cast(zero(edit), dtypes.INT32), edit.add("Expand", one, writer.vector(sizes[side]))
        edit.replace(node, _less_zero_points(edit, node, [node.input(index) for index in range(4)], by_row))

    patched = (node.inputs[side + _ZERO_POINTS] for side in zeros)
    return Patch({value: site.traced[value] for value in patched}, (write,)) if zeros else None


def _less_zero_points(
    edit: Edit, node: Node, operands: Sequence[Value | None], by_row: Mapping[int, tuple[Value, Value]]
) -> Value:
    """f(levels - zero) = f(levels) - zero * f(ones). `by_row` has the zero points and the ones of each side."""
    if not by_row:
        return edit.add_node(node.op, operands, {name: node.attr(name) for name in node.attrs}).outputs[0]
    (side, (zero, ones)), *later = by_row.items()
    of_levels = [None if index == side + _ZERO_POINTS else operand for index, operand in enumerate(operands)]
    of_ones = [ones if index == side else operand for index, operand in enumerate(of_levels)]
    whole, unit = (_less_zero_points(edit, node, each, dict(later)) for each in (of_levels, of_ones))
    return edit.add("Sub", whole, edit.add("Mul", zero, unit))

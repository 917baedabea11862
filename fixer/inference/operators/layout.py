"""Operators that rearrange a tensor, or tell its shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import Fact, Shape, shape_text
from ...sizes import algebra
from ...sizes.algebra import Dim
from ...sizes.deferred import operations
from ..call import Call, Undecided, infers, replaced, shaped
from ..traits import Trait, declare
from . import values


@infers("Shape")
def shape_of(call: Call) -> Fact:
    if call.fact(0).shape is None:
        return call.unknown(1)
    dims = call.shape(0)[call.attr("start", 0) : call.attr("end")]
    call.inference.symbols.sizes.update(dims)
    return shaped([len(dims)], values.array_of(dims, (len(dims),), dtypes.INT64))


@infers("Size")
def size_of(call: Call) -> Fact:
    return shaped([], values.array_of([algebra.product(call.shape(0))], (), dtypes.INT64))


def _reshaped(call: Call, shape: Shape) -> Fact:
    return values.moved(call.fact(0), shape, lambda array: array)


def as_size(call: Call, item: Any) -> Dim:
    """An element of a shape operand, which may turn out to be a flag such as -1."""
    if item is None or isinstance(item, int):
        return call.or_fresh(item)
    return (
        call.fresh()
        if item.has(operations.Select) and not call.inference.symbols.is_size(item) and _may_be_flag(item)
        else item
    )


def _may_be_flag(dim: algebra.Expr) -> bool:
    return any(
        branch.is_Integer and branch < 0 for choice in dim.atoms(operations.Select) for branch in choice.args[1:]
    )


@infers("Reshape")
def reshape(call: Call) -> Fact:
    target, source = call.elements("shape"), call.fact(0).shape
    if target is None:
        return shaped(None)
    numbers = [item for item in target if isinstance(item, int)]
    if numbers.count(-1) > 1 or min(numbers, default=0) < -1:
        call.fail("shape", f"the target shape {shape_text(target)} may hold one -1 and no other negative size")
    dims = [_target_size(call, axis, item, has_open_axis=-1 in numbers) for axis, item in enumerate(target)]
    open_axes = [axis for axis, item in enumerate(target) if item is None or item == -1]
    if source is None or len(open_axes) > 1:
        return shaped(call.fresh() if dim == -1 else dim for dim in dims)
    have, want = _cancelled(list(source), [dim for axis, dim in enumerate(dims) if axis not in open_axes])
    what = f"the elements must fill {shape_text('?' if item is None else item for item in target)}"
    if not open_axes:
        call.need(have, "==", want, what)
    elif want == 0 or 0 in dims:
        dims[open_axes[0]] = call.fresh()
    else:
        call.need(have, "%", want, what)
        dims[open_axes[0]] = algebra.floordiv(have, want)
    return _reshaped(call, tuple(dims))


def _target_size(call: Call, axis: int, item: Any, *, has_open_axis: bool) -> Dim:
    """One element of a Reshape's target, in which 0 means "as before"."""
    source = call.fact(0).shape
    if item == 0 and not call.attr("allowzero"):
        if source is not None and axis >= len(source):
            call.fail("rank", f"the 0 at index {axis} copies an axis that {call.describe(0)} lacks", 0)
        return call.fresh() if source is None else source[axis]
    if has_open_axis and source and axis < len(source) and _may_copy(call, item, source):
        return algebra.select(as_size(call, item), item, source[axis])
    return as_size(call, item)


def _may_copy(call: Call, item: Dim | None, source: Shape) -> bool:
    """Whether a computed size can be 0, which means "as before", while there are elements to reshape."""
    if item is None or isinstance(item, int) or call.attr("allowzero") or algebra.lower_bound(item) > 0:
        return False
    return item not in source and algebra.exact_quotient(algebra.product(source), item) is None


def _cancelled(left: list[Dim], right: list[Dim]) -> tuple[Dim, Dim]:
    """The two products, without the symbolic factors that they share."""
    for dim in list(right):
        if not isinstance(dim, int) and dim in left:
            left.remove(dim)
            right.remove(dim)
    return algebra.product(left), algebra.product(right)


@infers("Flatten")
def flatten(call: Call) -> Fact:
    shape, axis = call.shape(0), call.attr("axis")
    axis = axis if axis == len(shape) else call.axis(axis, len(shape))
    return _reshaped(call, (algebra.product(shape[:axis]), algebra.product(shape[axis:])))


@infers("Squeeze")
def squeeze(call: Call) -> Fact:
    shape, axes = call.shape(0), call.integers("axes")
    if not call.has("axes"):
        if any(not isinstance(dim, int) and not algebra.at_least(dim, 2) for dim in shape):
            return shaped(None)
        return _reshaped(call, tuple(dim for dim in shape if dim != 1))
    if not axes:
        count = call.fact("axes").size
        return call.unknown(len(shape) - count) if count else shaped(None)
    axes = call.axes(axes, len(shape))
    for axis in axes:
        call.need(shape[axis], "==", 1, f"the squeezed axis {axis} must have size 1")
    return _reshaped(call, tuple(dim for axis, dim in enumerate(shape) if axis not in axes))


@infers("Unsqueeze")
def unsqueeze(call: Call) -> Fact:
    shape, axes = call.shape(0), call.integers("axes")
    if axes is None:
        count = call.fact("axes").size
        return shaped(None) if count is None or count > 64 else call.unknown(len(shape) + count)
    rank, rest = len(shape) + len(axes), iter(shape)
    places = set(call.axes(axes, rank))
    if len(places) < len(axes):
        call.fail("shape", f"the axes {axes} name one axis twice")
    return _reshaped(call, tuple([1 if axis in places else next(rest) for axis in range(rank)]))


@infers("Transpose")
def transpose(call: Call) -> Fact:
    perm = call.attr("perm")
    shape = call.shape(0) if perm is None else call.ranked(0, len(perm), len(perm))
    perm = range(len(shape))[::-1] if perm is None else perm
    if sorted(perm) != list(range(len(shape))):
        call.fail("form", f"perm {list(perm)} must name each axis from 0 to {len(shape) - 1} once")
    return values.moved(call.fact(0), tuple([shape[axis] for axis in perm]), lambda array: array.transpose(perm))


@infers("Concat")
def concat(call: Call) -> Fact:
    parts = [call.fact(index) for index in range(len(call.facts))]
    known = [fact.shape for fact in parts if fact.shape is not None]
    if not known:
        return shaped(None)
    rank = max(1, *map(len, known))
    for index, fact in enumerate(parts):
        if fact.shape is not None:
            call.ranked(index, rank, rank)
    axis = call.axis(call.attr("axis", 1), rank)
    length = algebra.total(shape[axis] for shape in known) if len(known) == len(parts) else call.fresh()
    dims = list(replaced(known[0], axis, length))
    for shape in known[1:]:
        for place in range(rank):
            if place != axis:
                dims[place] = call.same(dims[place], shape[place], f"the inputs must agree on axis {place}")
    return shaped(dims, _joined_elements(parts, axis) if values.is_small(tuple(dims)) else None)


def _joined_elements(parts: list[Fact], axis: int) -> Array | None:
    if all(fact.value is None for fact in parts):
        return None
    are_numbers = all(fact.numbers is not None for fact in parts)
    arrays = [array for fact in parts if (array := fact.value if are_numbers else values.padded(fact)) is not None]
    return np.concatenate(arrays, axis) if len(arrays) == len(parts) else None


@infers("Split")
def split(call: Call) -> list[Fact]:
    shape, count = call.shape(0), len(call.node.outputs)
    axis = call.axis(call.attr("axis", 0), len(shape))
    length, lengths = shape[axis], call.elements("split")
    if call.has("split") and lengths != []:
        if lengths is not None and len(lengths) != count:
            call.fail("shape", f"split lists {len(lengths)} sizes for {count} outputs")
        lengths = [call.or_fresh(item) for item in lengths or [None] * count]
        call.need(algebra.total(lengths), "==", length, "the parts must add up to the axis")
    elif call.attr("num_outputs") is not None:
        part = algebra.ceildiv(length, count)
        lengths = [part] * (count - 1) + [algebra.sub(length, algebra.mul(part, count - 1))]
    else:
        call.need(length, "%", count, "the axis must split evenly")
        lengths = [algebra.floordiv(length, count)] * count
    results, start = [], 0
    for part in lengths:
        if call.fact(0).value is not None and isinstance(part, int) and isinstance(start, int):
            taken = np.arange(start, start + part)
            results.append(values.moved(call.fact(0), replaced(shape, axis, part), lambda a, t=taken: a.take(t, axis)))  # type: ignore[misc]
        else:
            results.append(shaped(replaced(shape, axis, part)))
        start = algebra.add(start, part)
    return results


@infers("Expand")
def expand(call: Call) -> Fact:
    target = call.elements(1)
    if target is None:
        return shaped(None)
    if any(isinstance(item, int) and item < 0 for item in target):
        call.fail("operand", f"the target shape {shape_text(target)} holds a negative size", 1)
    shape = call.broadcast(call.shape(0), tuple([as_size(call, item) for item in target]))
    return values.moved(call.fact(0), shape, lambda array: np.broadcast_to(array, shape))


@infers("Tile")
def tile(call: Call) -> Fact:
    repeats = call.elements("repeats")
    if repeats is None:
        return call.unknown(len(call.shape(0)))
    shape = call.ranked(0, len(repeats), len(repeats))
    if any(isinstance(count, int) and count < 0 for count in repeats):
        call.fail("shape", f"the repeats {repeats} hold a negative count")
    dims = tuple([algebra.mul(dim, call.or_fresh(count)) for dim, count in zip(shape, repeats)])
    return values.moved(call.fact(0), dims, lambda array: np.tile(array, repeats))


@infers("Pad")
def pad(call: Call) -> Fact:
    shape, pads = call.shape(0), call.elements("pads")
    axes = call.integers("axes") if call.has("axes") else range(len(shape))
    if pads is None or axes is None:
        return call.unknown(len(shape))
    if len(pads) != 2 * len(axes):
        call.fail("rank", f"pads has {len(pads)} entries, and {call.describe(0)} needs {2 * len(axes)}", 0)
    dims = list(shape)
    for axis, before, after in zip(call.axes(axes, len(shape)), pads, pads[len(axes) :]):
        if before is None or after is None:
            dims[axis] = call.fresh()
            continue
        dims[axis] = algebra.total([shape[axis], before, after])
        call.need(dims[axis], ">=", 0, "negative pads must leave something")
        if call.attr("mode") == "reflect" and not isinstance(shape[axis], int):
            call.need(
                shape[axis], ">=", algebra.add(algebra.maximum(before, after), 1), "the axis must cover its mirror"
            )
    numbers, fill = call.integers("pads"), call.scalar(2) if call.given(2) else call.attr("value", 0)
    if (
        numbers is None
        or min(numbers, default=0) < 0
        or fill is None
        or call.has("axes")
        or call.attr("mode") != "constant"
    ):
        return shaped(dims)
    widths = list(zip(numbers, numbers[len(shape) :]))
    return values.moved(call.fact(0), tuple(dims), lambda array: np.pad(array, widths, constant_values=fill))


@infers("DepthToSpace SpaceToDepth")
def blocks(call: Call) -> Fact:
    batch, channels, *sides = call.ranked(0, 4, 4)
    block = call.attr("blocksize")
    if call.node.op == "DepthToSpace":
        call.need(channels, "%", block * block, "the channels must fill whole blocks")
        return shaped([batch, algebra.floordiv(channels, block * block), *(algebra.mul(side, block) for side in sides)])
    for side in sides:
        call.need(side, "%", block, "the image must split into whole blocks")
    return shaped([batch, algebra.mul(channels, block * block), *(algebra.floordiv(side, block) for side in sides)])


@infers("CenterCropPad")
def center_crop_pad(call: Call) -> Fact:
    dims, target = list(call.shape(0)), call.elements(1)
    for place, axis in enumerate(call.axes(call.attr("axes", range(len(dims))), len(dims))):
        dims[axis] = call.or_fresh(target and target[place])
    return shaped(dims)


@infers("Col2Im")
def col2im(call: Call) -> Fact:
    shape, image, block = call.ranked(0, 3, 3), call.elements(1), call.integers(2)
    if image is None:
        raise Undecided
    channels = algebra.floordiv(shape[1], math.prod(block)) if block else call.fresh()
    return shaped([shape[0], channels, *map(call.or_fresh, image)])


declare(Trait.NO_SUM | Trait.MOVES_ELEMENTS, "Reshape Flatten Squeeze Unsqueeze Transpose Concat Expand")
declare(Trait.NO_SUM, "Shape Size Split Tile Pad DepthToSpace SpaceToDepth")

"""The array of an input of `--set`, and the sizes that it shares with the other inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from ..errors import UsageError
from ..files.protos import copied
from ..graph import dtypes, facts
from ..graph.build import build
from ..graph.dtypes import Array
from ..options import Options
from ..rewriter.mend import Rewriter
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition
from ..sizes.deferred import operations
from . import interface

_T = TypeVar("_T")


@dataclass(frozen=True)
class SharedSize:
    """It follows from the other inputs' sizes, as a mask is as long as a cache and the new tokens."""

    size: Dim
    places: Mapping[Expr, tuple[str, int]]
    """The input and the axis of each symbol."""


Shared = Mapping[str, Mapping[int, SharedSize]]
"""By the bound input and its axis."""


def array_for(info: onnx.ValueInfoProto, given: Any) -> Array:
    """One number fills an input of a fixed shape. A dynamic axis then has one element."""
    fact = facts.from_type(info.type, lambda _: -1)
    problem = f"the input {info.name!r} is {facts.declared_text(info.type)}, and cannot be set to {given!r}"
    try:
        array = np.asarray(given)
        shape = (
            array.shape
            if fact.shape is None
            else np.broadcast_shapes([max(size, 1) for size in fact.shape], array.shape)
        )
        is_fitting = fact.shape is None or (
            len(shape) == fact.rank and all(a in (-1, b) for a, b in zip(fact.shape, shape))
        )
        if fact.kind == "tensor" and array.dtype.kind in "biuf" and is_fitting and dtypes.fits(array, fact.dtype):
            return dtypes.converted(np.broadcast_to(array, shape).copy(), fact.dtype)
    except ValueError:
        pass
    raise UsageError(problem)


def shared_sizes(rewriter: Rewriter, options: Options) -> Shared:
    """By their names, or by what the graph needs of them. The rewriter's model is left as it is."""
    infos = [port.info for port in interface.fed_ports(rewriter.model) if port.info]
    arrays = {
        info.name: array_for(info, options.bindings[info.name]) for info in infos if info.name in options.bindings
    }
    if all(dim.dim_value > 0 for info in infos if info.name in arrays for dim in info.type.tensor_type.shape.dim):
        return {}
    model = build(copied(rewriter.model.proto), rewriter.model.fill)
    conditions = Rewriter(model, Options(("spec",), verify="static"), rewriter.runtimes).mend([]).conditions
    shapes = {port.value.name: port.value.fact.shape or () for port in interface.fed_ports(model)}
    remaining = reversed([(name, shape) for name, shape in shapes.items() if name not in arrays])
    places = {dim: (name, axis) for name, shape in remaining for axis, dim in enumerate(shape)}

    dynamic = [
        (name, axis, dim)
        for name in arrays
        for axis, dim in enumerate(shapes.get(name, ()))
        if not isinstance(dim, int)
    ]
    listed = {dim: arrays[name].shape[axis] for name, axis, dim in dynamic if arrays[name].shape[axis] != 1}
    unknown = list(dict.fromkeys(dim for _, _, dim in dynamic if dim not in listed and dim not in places))
    solved = _solved_together(unknown, conditions, places.keys(), listed)
    for name, axis, dim in dynamic:
        if dim in unknown and not np.ndim(options.bindings[name]):
            _require_no_open_tie(
                name, axis, dim, [each for each in conditions if each.symbols.isdisjoint(solved)], places
            )

    sizes = {dim: dim for _, _, dim in dynamic if dim in places} | solved
    shared: dict[str, dict[int, SharedSize]] = {}
    for name, axis, dim in dynamic:
        size = sizes.get(dim, listed.get(dim, 1))
        if size != 1 and arrays[name].shape[axis] == 1:
            shared.setdefault(name, {})[axis] = SharedSize(size, places)
    return shared


def _solved_together(
    unknown: Sequence[Expr], conditions: Sequence[Condition], remaining: Set[Dim], listed: Mapping[Expr, int]
) -> dict[Expr, Dim]:
    """Where two bound sizes depend on each other, the part has one element and the whole follows from it."""
    solved: dict[Expr, Dim] = {}
    for are_others_one in (False, True):
        for dim in (dim for dim in unknown if dim not in solved):
            others = {other: 1 for other in unknown if other != dim and are_others_one}
            for size in _solutions(dim, conditions, {**others, **listed, **solved}):
                is_a_size = algebra.at_least(size, 0, smallest=0) or not (are_others_one or isinstance(size, int))
                if is_a_size and algebra.symbols_in(size) <= remaining:
                    solved[dim] = size
                    break
    return solved


def _ties(dim: Expr, conditions: Iterable[Condition]) -> list[Condition]:
    """Those that make it equal to another size, and then those that ask a least size of it."""
    own = [each for each in conditions if dim in each.symbols and len(each.symbols) > 1]
    equal = [each for each in own if each.relation in ("==", "~")]
    return equal + [each for each in own if each.relation == ">=" and dim in algebra.symbols_in(each.left)]


def _solutions(dim: Expr, conditions: Sequence[Condition], known: Mapping[Expr, Dim]) -> Iterator[Dim]:
    for tie in _ties(dim, conditions):
        gap = algebra.substitute(algebra.sub(tie.left, tie.right), known)
        for case in _cases(gap, dim):
            at_zero = algebra.substitute(case, {dim: 0})
            slope = algebra.sub(algebra.substitute(case, {dim: 1}), at_zero)
            if not isinstance(slope, int) or not slope:
                continue
            multiple = algebra.mul(at_zero, -1 if slope > 0 else 1)
            size = algebra.ceildiv(multiple, abs(slope))
            # A quotient closes the gap wherever the other size is a multiple, as the model needs it to be.
            is_linear = gap == algebra.add(algebra.mul(slope, dim), at_zero)
            if is_linear or algebra.substitute(gap, {dim: size}) == 0:
                yield size


def _cases(size: Dim, dim: Expr) -> list[Dim]:
    """With each operand in the place of a minimum or a maximum that holds `dim`, as a Slice leaves them."""
    if isinstance(size, int):
        return [size]
    for atom in algebra.atoms(size):
        if isinstance(atom, operations.Min | operations.Max) and dim in algebra.symbols_in(atom):
            replaced = (algebra.plain(size.xreplace({atom: operand}).expand()) for operand in atom.args)
            return [case for each in replaced for case in _cases(each, dim)]
    return [size]


def _require_no_open_tie(
    name: str, axis: int, dim: Expr, conditions: Sequence[Condition], places: Mapping[Expr, tuple[str, int]]
) -> None:
    """One element would be broadcast, or would hold another input to one size."""
    for tie in (tie for tie in _ties(dim, conditions) if not tie.symbols.isdisjoint(places)):
        raise UsageError(
            f"one number does not tell how long axis {axis} of {name!r} is, where the model needs {tie}; "
            "set it to a list, or fix that size with --pin"
        )


def spread(
    array: Array,
    sizes: Mapping[int, SharedSize],
    inputs: Callable[[str], _T],
    add: Callable[..., _T],
    constant: Callable[[Array], _T],
) -> _T:
    """The nodes that repeat the array along each shared axis on which it has one element."""

    def number(value: int) -> _T:
        return constant(np.array([value], np.int64))

    def written(size: Dim, places: Mapping[Expr, tuple[str, int]]) -> _T:
        if isinstance(size, int):
            return number(size)
        if size in places:
            name, axis = places[size]
            return add("Gather", add("Shape", inputs(name)), number(axis))
        parts = [size.base] * int(size.exp) if size.is_Pow else size.args
        return functools.reduce(functools.partial(joined, size), [written(algebra.plain(p), places) for p in parts])

    def joined(size: Expr, left: _T, right: _T) -> _T:
        if isinstance(size, operations.Min | operations.Max):
            # Old opsets have them for floats only.
            return add(
                "Where", add("Less" if isinstance(size, operations.Min) else "Greater", left, right), left, right
            )
        if isinstance(size, operations.FloorDiv):
            # Div rounds towards zero.
            is_rounded_up = add("Greater", add("Mul", quotient := add("Div", left, right), right), left)
            return add("Sub", quotient, add("Cast", is_rounded_up, to=dtypes.INT64))
        return add("Add" if size.is_Add else "Mul", left, right)

    shared = [sizes.get(axis) if own == 1 else None for axis, own in enumerate(array.shape)]
    counts = [written(each.size, each.places) if each else number(1) for each in shared]
    return add("Expand", constant(array), add("Concat", *counts, axis=0))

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
from ..graph.view import Model
from ..options import Options
from ..rewriter.mend import Rewriter
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition, decide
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
    known = _asked_sizes(model, options, places)
    for name, axis, dim in dynamic:
        listed = arrays[name].shape[axis]
        if listed != 1 and known.setdefault(dim, listed) != listed:
            raise UsageError(f"axis {axis} of {name!r} is set to {listed} elements, and is also given as {known[dim]}")
    unknown = list(dict.fromkeys(dim for _, _, dim in dynamic if dim not in known and dim not in places))
    solved = _solved_together(unknown, conditions, places.keys(), known)
    sizes = {**dict.fromkeys(unknown, 1), **known, **solved}
    # A tie that gave another bound size is settled with this one at 1.
    unsettled = [c for c in conditions if c.symbols.isdisjoint(solved) or _with_sizes(c, sizes) is not True]

    shared: dict[str, dict[int, SharedSize]] = {}
    for name, axis, dim in dynamic:
        if dim in unknown and dim not in solved and not np.ndim(options.bindings[name]):
            _require_no_open_tie(name, axis, dim, unsettled, places)
            _require_no_lookup(name, axis, dim, model)
        size = sizes.get(dim, dim)
        if size != 1 and arrays[name].shape[axis] == 1:
            shared.setdefault(name, {})[axis] = SharedSize(size, places)
    return shared


def _asked_sizes(model: Model, options: Options, places: Mapping[Expr, tuple[str, int]]) -> dict[Expr, Dim]:
    """What `--shape` and `--pin` say of the other dimensions: a number, or the name of one that has a place."""
    wanted = interface.wanted_shapes(model, options)
    asked = [pair for port, dims in wanted.items() for pair in zip(port.value.fact.shape or (), dims)]
    by_name = {algebra.text(dim): dim for dim in places} | {name: dim for dim, name in asked if dim in places and name}
    own = ((dim, size) for dim, size in asked if not isinstance(dim, int) and dim not in places)
    return {
        dim: size if isinstance(size, int) else by_name[size]
        for dim, size in own
        if size in by_name or isinstance(size, int)
    }


def _solved_together(
    unknown: Sequence[Expr], conditions: Sequence[Condition], remaining: Set[Dim], known: Mapping[Expr, Dim]
) -> dict[Expr, Dim]:
    """Where two bound sizes depend on each other, the part has one element and the whole follows from it."""
    solved: dict[Expr, Dim] = {}
    # One that is solved may settle another.
    for are_others_one in (False, False, True):
        for dim in (dim for dim in unknown if dim not in solved):
            given = {**{other: 1 for other in unknown if other != dim and are_others_one}, **known, **solved}
            ties = _ties(dim, conditions)
            waits = not all(tie.symbols <= {dim, *given, *remaining} for tie in ties)
            open_ties: dict[Dim, int] = {}
            for size, is_the_only in (found for tie in ties for found in _solutions(dim, tie, given)):
                is_a_size = algebra.at_least(size, 0, smallest=0) or not (are_others_one or isinstance(size, int))
                outcomes = [_with_sizes(tie, {**given, dim: size}) for tie in ties]
                if is_a_size and all(outcomes) and algebra.symbols_in(size) <= remaining and (is_the_only or not waits):
                    open_ties[size] = sum(outcome is not True for outcome in outcomes)
            if open_ties:
                solved[dim] = min(open_ties, key=open_ties.__getitem__)
    return solved


def _with_sizes(tie: Condition, sizes: Mapping[Expr, Dim]) -> Condition | bool:
    return decide(tie.relation, algebra.substitute(tie.left, sizes), algebra.substitute(tie.right, sizes))


def _ties(dim: Expr, conditions: Iterable[Condition]) -> list[Condition]:
    """Those that make it equal to another size, and then those that ask a least size of it."""
    own = [c for c in conditions if dim in algebra.symbols_in(algebra.sub(c.left, c.right)) and len(c.symbols) > 1]
    equal = [each for each in own if each.relation in ("==", "~")]
    return equal + [each for each in own if each.relation == ">=" and dim in algebra.symbols_in(each.left)]


def _solutions(dim: Expr, tie: Condition, known: Mapping[Expr, Dim]) -> Iterator[tuple[Dim, bool]]:
    """Each with whether no other size would do. Where a Slice cuts it, a longer one would."""
    gap = algebra.substitute(algebra.sub(tie.left, tie.right), known)
    at_one = algebra.substitute(gap, {dim: 1})
    if algebra.at_least(at_one, 0) and algebra.at_least(0, at_one):
        # The other side is cut to it, so any length would do.
        yield 1, False
        return
    for case in _cases(gap, dim):
        at_zero = algebra.substitute(case, {dim: 0})
        slope = algebra.sub(algebra.substitute(case, {dim: 1}), at_zero)
        sign = 1 if algebra.at_least(slope, 1) else -1
        if not algebra.at_least(algebra.mul(slope, sign), 1):
            continue
        multiple, factor = algebra.mul(at_zero, -sign), algebra.mul(slope, sign)
        exact = None if isinstance(factor, int) else algebra.exact_quotient(multiple, factor)
        size = algebra.ceildiv(multiple, factor) if exact is None else exact
        # A quotient closes the gap wherever the other size is a multiple, as the model needs it to be.
        is_linear = gap == algebra.add(algebra.mul(slope, dim), at_zero)
        if is_linear or algebra.substitute(gap, {dim: size}) == 0:
            yield size, is_linear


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
        if tie.relation == ">=" and _with_sizes(tie, {dim: 1}) is True:
            continue
        raise _unsolved(name, axis, f"the model needs {tie}")


def _require_no_lookup(name: str, axis: int, dim: Expr, model: Model) -> None:
    """Indices that only a run tells would pass the end of one element."""
    for node in (node for node in model.nodes() if node.is_op("Gather", "GatherElements", "GatherND")):
        shape = node.inputs[0].fact.shape or ()
        indexed = shape if node.op == "GatherND" else shape[node.attr("axis") :][:1]
        if node.inputs[1].constant is None and any(dim in algebra.symbols_in(size) for size in indexed):
            raise _unsolved(name, axis, f"a {node.op} reads it at data-dependent indices")


def _unsolved(name: str, axis: int, cause: str) -> UsageError:
    return UsageError(
        f"a single number does not give the length of axis {axis} of {name!r}, where {cause}; "
        "set it to a list, or give its sizes with --shape"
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
        if (denominator := algebra.denominator(size)) > 1:
            return add("Div", written(algebra.mul(size, denominator), places), number(denominator))
        operands = [size.base] * int(size.exp) if size.is_Pow else size.args
        parts = [written(algebra.plain(operand), places) for operand in operands]
        if isinstance(size, operations.Select):
            return add("Where", add("Greater", parts[0], number(0)), *parts[1:])
        if isinstance(size, operations.IsZero):
            return add("Cast", add("Equal", parts[0], number(0)), to=dtypes.INT64)
        return functools.reduce(functools.partial(joined, size), parts)

    def joined(size: Expr, left: _T, right: _T) -> _T:
        if isinstance(size, operations.Broadcast):
            return add("Where", add("Equal", left, number(1)), right, left)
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

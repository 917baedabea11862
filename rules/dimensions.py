"""Gives the dynamic dimensions of a model's inputs other names."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Iterator, Mapping

import onnx

from fixer.plugin import Context, Dim, Edit, Model, Port, algebra

Dimension = onnx.TensorShapeProto.Dimension


def input_dimensions(model: Model) -> Iterator[tuple[Port, int, Dimension, Dim]]:
    """Each dynamic dimension: its input, its axis, its declaration and its symbol."""
    for port in model.main.inputs:
        if port.info is not None and port.value.weight is None:
            for axis, (stated, dim) in enumerate(
                zip(port.info.type.tensor_type.shape.dim, port.value.fact.shape or ())
            ):
                if algebra.is_input_symbol(dim):
                    yield port, axis, stated, dim


def leaders(context: Context, relations: tuple[str, ...]) -> dict[Dim, Dim]:
    """For each symbol of the inputs, the first of those that the graph ties it to. A named one goes first."""
    named = set(context.symbols.named.values())
    order = sorted(context.symbols.inputs, key=lambda symbol: symbol not in named)
    leader = {symbol: symbol for symbol in order}
    for condition in context.conditions:
        if (
            condition.certain
            and condition.relation in relations
            and condition.left in leader
            and condition.right in leader
        ):
            first, second = sorted((leader[condition.left], leader[condition.right]), key=order.index)
            leader = {symbol: first if found == second else found for symbol, found in leader.items()}
    return leader


def declared_ports(model: Model) -> Iterator[Port]:
    for scope in model.scopes():
        yield from (p for p in (*scope.inputs, *scope.outputs, *scope.annotations) if p.info and not p.value.removed)


def used_names(model: Model) -> set[str]:
    return {dim.dim_param for p in declared_ports(model) if p.info for dim in p.info.type.tensor_type.shape.dim}


def fresh_name(wish: str, taken: set[str]) -> str:
    """A plain identifier, which is added to `taken`."""
    stem = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_")
    stem = stem if stem[:1].isalpha() else f"dim_{stem}"
    name = next(n for n in itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(2))) if n not in taken)
    taken.add(name)
    return name


def rename(edit: Edit, names: Mapping[Dim, str], is_outdated: Callable[[Dimension], bool]) -> None:
    """Write the new names on the inputs, and rewrite from the facts each other dimension that `is_outdated`."""
    for port in declared_ports(edit.model):
        assert port.info is not None
        declared = copy.deepcopy(port.info.type)
        claims, fact = declared.tensor_type.shape.dim, port.value.fact
        is_fed = port.value.is_input and port.value.scope is edit.model.main
        known = fact.shape if fact.shape and fact.rank == len(claims) and len(port.value.scope.visits) < 2 else None
        for stated, dim in zip(claims, known or itertools.repeat(None)):
            if dim in names and (is_fed or is_outdated(stated)):
                stated.dim_param = names[dim]
            elif is_outdated(stated) and not is_fed:
                stated.ClearField("value")
                if isinstance(dim, int):
                    stated.dim_value = dim
        if declared != port.info.type:
            edit.declare(port, declared)

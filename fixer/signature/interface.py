"""The inputs and outputs as callers see them, and what the user asks of their shapes."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping

import onnx

from ..errors import UsageError
from ..files.protos import copied
from ..graph import facts
from ..graph.build import build
from ..graph.view import Model, Port
from ..inference.symbols import is_placeholder
from ..judge.claims import IS_VALID, runs_in
from ..judge.evidence import Evidence, Seen
from ..options import Dimensions, Options
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..running.candidate import Candidate
from ..sizes import samples
from ..text import unknown_name

Declared = dict[tuple[str, str], onnx.TypeProto]
"""By `input` or `output`, and the name."""


def fed_ports(model: Model) -> list[Port]:
    return [port for port in model.main.inputs if port.info is not None and port.value.weight is None]


def declared(model: Model) -> Declared:
    sides = {"input": fed_ports(model), "output": model.main.outputs}
    return {(side, port.value.name): copied(port.info.type) for side in sides for port in sides[side] if port.info}


def changes(before: Mapping[tuple[str, str], onnx.TypeProto], *parts: Model) -> Iterator[str]:
    for key, now in {key: proto for part in parts for key, proto in declared(part).items()}.items():
        old, new = (facts.from_type(proto, lambda _: -1) for proto in (before.get(key, now), now))
        if old.type_name not in (None, new.type_name) or old.rank not in (None, new.rank):
            was, is_now = map(facts.declared_text, (before[key], now))
            yield f"the {key[0]} {key[1]!r} was declared {was}, and is now {is_now}"


def lost_names(before: Iterable[tuple[str, str]], model: Model) -> Iterator[Evidence]:
    """Outputs are compared by their places, so no run shows a rule that renames one."""
    now = declared(model)
    for side, name in (key for key in before if key not in now):
        message = f"a rewrite has renamed or removed the {side} {name!r}"
        yield Evidence(IS_VALID, Seen.FAULT, message, "mismatch", "leave that rule out with --ignore, and report this")


def _dimension_names(port: Port) -> list[str]:
    """An unnamed dimension is called after its input and its axis, as in the report."""
    dims = port.info.type.tensor_type.shape.dim if port.info else ()
    return ["" if dim.dim_value > 0 else dim.dim_param or f"{port.value.name}[{axis}]" for axis, dim in enumerate(dims)]


def require_known_names(model: Model, options: Options) -> None:
    ports = {port.value.name: port for port in fed_ports(model)}
    names = dict.fromkeys(name for port in ports.values() for name in _dimension_names(port) if name)
    for name, dims in options.shapes.items():
        info = ports[name].info if name in ports else None
        if info is None and name not in options.optional_names:
            raise UsageError(f"{unknown_name('input', name, ports)} (the model has {', '.join(ports) or 'none'})")
        if info is not None and not info.type.HasField("tensor_type"):
            raise UsageError(f"the input {name!r} is not a tensor, so it has no shape to set")
        if (
            info is not None
            and info.type.tensor_type.HasField("shape")
            and len(dims) != len(info.type.tensor_type.shape.dim)
        ):
            found, rank = facts.declared_text(info.type), len(info.type.tensor_type.shape.dim)
            raise UsageError(f"the input {name!r} is {found}, of rank {rank}, and {len(dims)} dimensions are given")
    for name in sorted({*options.ranges, *options.masks} - ports.keys() - options.optional_names):
        raise UsageError(f"{unknown_name('input', name, ports)} (the model has {', '.join(ports) or 'none'})")
    written = {dim for dims in options.shapes.values() for dim in dims}
    for name in sorted(options.pins.keys() - names.keys() - options.optional_names - written):
        raise UsageError(
            f"{unknown_name('dimension', name, names)} (the inputs have {', '.join(names) or 'no dynamic one'})"
        )
    wanted_shapes(model, options)


def wanted_shapes(model: Model, options: Options) -> dict[Port, Dimensions]:
    """The dimensions that the user asks of each input. An empty name leaves one as it is."""
    ports, sizes = fed_ports(model), dict(options.pins)
    for port in ports:
        for name, dim in zip(_dimension_names(port), options.shapes.get(port.value.name, ())):
            # One name is one size, also on the inputs that are not listed.
            is_shared = name and not is_placeholder(name)
            if is_shared and isinstance(dim, int) and sizes.setdefault(name, dim) != dim and name in options.pins:
                raise UsageError(f"the dimension {name!r} is given as {sizes[name]} and as {dim}")
    wanted = {}
    for port in ports:
        listed = options.shapes.get(port.value.name)
        own = tuple(sizes.get(name, "") for name in _dimension_names(port))
        dims = (
            own
            if listed is None
            else tuple(options.pins.get(dim, dim) if isinstance(dim, str) else dim for dim in listed)
        )
        if any(dim != "" for dim in dims):
            wanted[port] = dims
    return wanted


def require_met_conditions(candidate: Candidate) -> None:
    """Where pinned sizes broke the model, say which of its conditions they break."""
    options = candidate.options
    if not (options.shapes or options.pins) or not candidate.outcome.faulty:
        return
    model, plain = (
        build(candidate.executor.stored.skeleton(candidate.original.proto), candidate.executor.stored.filled),
        Options(("spec",), verify="static"),
    )
    wanted = wanted_shapes(model, options)
    outcome = Rewriter(model, plain, candidate.runtimes).mend(registry.chosen(plain))
    fixed = {
        symbol: size
        for port, dims in wanted.items()
        for symbol, size in zip(port.value.fact.shape or (), dims)
        if isinstance(size, int) and not isinstance(symbol, int)
    }
    for condition, node in outcome.context.conditions.items():
        symbols = list(condition.symbols)
        is_pinned = condition.certain and condition.on_inputs and not fixed.keys().isdisjoint(symbols)
        if is_pinned and samples.choose(samples.spread(symbols, 2), [condition], fixed) is None:
            given = ", ".join(f"{symbol}={fixed[symbol]}" for symbol in symbols if symbol in fixed)
            raise UsageError(
                f"{given} breaks a condition of the model: {node.op} {node.label!r} needs {condition.brief}"
            )


def open_sizes(candidate: Candidate) -> Iterator[Evidence]:
    """For a target that takes none."""
    symbols = [str(symbol) for symbol in candidate.outcome.symbols.inputs]
    for target in (candidate.runtimes.of(name).target for name in candidate.options.runtime_targets):
        if target.needs_fixed_sizes and symbols:
            flags = " ".join(f"--pin {shlex.quote(f'{symbol}=SIZE')}" for symbol in symbols)
            message = f"{target.name} needs static shapes, and the inputs are dynamic in {', '.join(symbols)}"
            advice = f"pass {flags}, with the sizes that you will use"
            yield Evidence(runs_in(target.name), Seen.FAULT, message, target.refusal, advice)

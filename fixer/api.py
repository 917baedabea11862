"""The library's three functions."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from . import pipeline
from .engine import registry
from .engine.mend import mend
from .engine.rule import BaseRule, ModelRule, Rule
from .errors import NotMendedError, VerificationError
from .files import stored as storage
from .files.stored import Source
from .graph.build import build
from .graph.facts import Fact
from .graph.view import Scope, Value
from .options import DEFAULT_TARGETS, Options, names
from .results import Inferred, Result, ValueType
from .runtimes.worker import Workers
from .sizes import algebra
from .sizes.algebra import Dim
from .verify.arrays import Arrays

Names = str | Iterable[str]


def fix(
    source: Source,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: Names = DEFAULT_TARGETS,
    select: Names | None = None,
    extend_select: Names = (),
    ignore: Names = (),
    unsafe: bool = False,
    annotate: bool = False,
    verify: Literal["static", "run"] = "run",
    inputs: Arrays | None = None,
    expect: Arrays | None = None,
    dims: Mapping[str, int] | None = None,
) -> Result:
    """Mend a model, verify the result, and write it to `destination` if one is given.

    `source` is a path, bytes, a BytesIO, a ModelProto or torch's ONNXProgram, and stays unchanged. `inputs` and
    `expect` are an .npz path, a mapping by name, or tensors in the model's order. The other arguments match the
    command's flags.

    Raises NotMendedError where a fault remains, its subclass VerificationError where the result fails
    verification, and another FixerError where the model cannot be read or written.
    """
    chosen = None if select is None else names(select)
    options = Options(names(target), chosen, names(extend_select), names(ignore), unsafe, annotate, verify, dims or {})
    job = pipeline.Job(source, options, None if destination is None else Path(destination), inputs, expect)
    with Workers() as workers:
        result = pipeline.run(job, workers)
    if not result.ok:
        raise (VerificationError if result.verification.failures else NotMendedError)(result)
    return result


def check(
    source: Source,
    *,
    target: Names = DEFAULT_TARGETS,
    select: Names | None = None,
    extend_select: Names = (),
    ignore: Names = (),
    unsafe: bool = False,
) -> Result:
    """Find what `fix` would repair or refuse, without running or writing. `result.sound` is the verdict."""
    chosen = None if select is None else names(select)
    options = Options(names(target), chosen, names(extend_select), names(ignore), unsafe, verify="static")
    with Workers() as workers:
        return pipeline.run(pipeline.Job(source, options, checking=True), workers)


def infer(source: Source) -> Inferred:
    """The type and shape of each value, from the model's inputs and weights alone.

    A broken node that `fix` can repair is read as repaired, and `notes` says so.
    """
    stored, options = storage.load(source), Options(("spec",))
    with pipeline.bounded_work():
        model = build(stored.proto, stored.filled)
        own = {value for scope in model.scopes() for value in scope.definitions()}
        rules = list(filter(_only_makes_readable, registry.chosen(options)))
        outcome = mend(model, rules, options, Workers(), lambda _: None, trust_defaults=False)
    facts = _facts(model.main, own)

    def shape_at(name: str, sizes: Mapping[str, int]) -> tuple[int | None, ...] | None:
        known = {algebra.input_symbol(symbol): size for symbol, size in sizes.items()}
        shape = facts[name].shape
        return None if shape is None else tuple(algebra.evaluate(dim, known) for dim in shape)

    notes = [f"{node.op} {node.label!r}: {node.fault.message}" for node in outcome.faulty if node.fault]
    notes += [f"{f.operator} {f.node!r}: {f.message}; read as repaired" for f in outcome.repairs if f.operator]
    notes += [f"{n.op} {n.label!r} is unknown, so its outputs are as declared" for n in model.nodes() if n.is_opaque]
    inner = (scope for scope in model.scopes() if scope is not model.main and len(scope.visits) < 2)
    return Inferred(
        _public(facts),
        {scope.path: _public(_facts(scope, own)) for scope in inner},
        tuple(str(condition) for condition in outcome.conditions if condition.certain),
        tuple(notes),
        shape_at,
    )


def _only_makes_readable(rule: BaseRule) -> bool:
    if isinstance(rule, Rule):
        return bool(rule.faults) and None not in rule.faults
    return isinstance(rule, ModelRule) and rule.stage == "structure"


def _facts(scope: Scope, own: set[Value]) -> dict[str, Fact]:
    return {value.name: value.fact for value in scope.definitions() if value in own}


def _public(facts: Mapping[str, Fact]) -> dict[str, ValueType]:
    def text(dim: Dim) -> int | str | None:
        if isinstance(dim, int):
            return dim
        return str(dim) if algebra.on_inputs(dim) else None

    return {
        name: ValueType(f.type_name, None if f.shape is None else tuple(map(text, f.shape)))
        for name, f in facts.items()
    }

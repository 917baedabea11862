"""The library's three functions."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from . import metrics, preprocessing
from .errors import UsageError
from .files import stored as storage
from .files.stored import Source
from .graph.build import build
from .graph.facts import Fact
from .graph.view import Scope, Value
from .judge.inputs import given as arrays
from .judge.inputs.given import Arrays
from .metrics import Metrics
from .options import (
    CHECK_MODES,
    VERIFY_MODES,
    Options,
    check_mode,
    constant,
    default_targets,
    dimensions,
    file_to_write,
    masking_number,
    names,
    require_known,
    require_pixels,
    span,
)
from .pipeline import checking, driver, reading
from .pipeline.work import Job
from .preprocessing import Numbers
from .report.result import NotMendedError, Result, VerificationError
from .results import Inferred, ValueType
from .runtimes.installed import Runtimes
from .sizes import algebra

Names = str | Iterable[str]
Shapes = Mapping[str, str | Iterable[int | str]]
Pythons = Mapping[str, str | os.PathLike[str]]


def fix(
    source: Source,
    destination: str | os.PathLike[str] | None = None,
    *,
    target: Names | None = None,
    select: Names | None = None,
    extend_select: Names = (),
    ignore: Names = (),
    unsafe: bool = False,
    annotate: bool = False,
    verify: Literal["static", "run"] = "run",
    inputs: Arrays | None = None,
    expect: Arrays | None = None,
    dims: Mapping[str, int | str] | None = None,
    strict: bool = False,
    tolerance: float | None = None,
    opset: int | None = None,
    without: Names = (),
    only_operators: Names | None = None,
    shape: Shapes | None = None,
    pin: Mapping[str, int] | None = None,
    runtime_python: Pythons | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    against: Source | None = None,
    time_limit: float | None = None,
    target_option: Mapping[str, str] | None = None,
    max_rank: int | None = None,
    outputs: Names = (),
    set: Mapping[str, Any] | None = None,
    rest: str | os.PathLike[str] | None = None,
    metric: Metrics = (),
    range: Mapping[str, str | Iterable[float]] | None = None,
    mask: Mapping[str, float] | None = None,
    prefer: Literal["speed", "size"] = "speed",
    precision: Literal["float16", "bfloat16", "mixed"] | None = None,
    rename: Mapping[str, str] | None = None,
    pixels: Names = (),
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    export: str | os.PathLike[str] | None = None,
) -> Result:
    """Mend a model, verify the result, and write it to `destination` if one is given.

    `source` is a path, bytes, a BytesIO, a ModelProto, a graphsurgeon Graph or torch's ONNXProgram, and stays
    unchanged. `inputs` and `expect` are an .npz path, a mapping by name, tensors in the model's order, or a list of
    such paths or mappings. With `pixels`, `inputs` may also be PNG and JPEG files, or a folder of them.
    The other arguments match the command's flags.

    Raises NotMendedError where a fault remains, its subclass VerificationError where the result fails
    verification, and another FixerError where the model cannot be read or written.
    """
    require_known("verification", verify, VERIFY_MODES)
    options = dataclasses.replace(
        _options(target, select, extend_select, ignore, opset, without, only_operators, shape, pin, runtime_python),
        unsafe=unsafe,
        annotate=annotate,
        verify=verify,
        strict=strict,
        time_limit=time_limit,
        prefer=prefer,
        precision=precision,
        **_for_runs(dims, tolerance, metric, range, mask),
        **_for_devices(target_option, max_rank, outputs, set),
        **_for_the_interface(rename, pixels, mean, std, bgr),
    )
    job = Job(
        source,
        options,
        None if destination is None else file_to_write(destination),
        arrays.several(inputs),
        arrays.several(expect),
        against=against,
        rest=None if rest is None else file_to_write(rest),
        export=None if export is None else file_to_write(export),
        reproducer=None if reproducer is None else Path(reproducer),
    )
    with Runtimes(options.pythons, options.target_options) as runtimes:
        result = driver.run(job, runtimes)
    if not result.ok:
        raise (VerificationError if result.verification.failures else NotMendedError)(result)
    return result


def check(
    source: Source,
    *,
    target: Names | None = None,
    select: Names | None = None,
    extend_select: Names = (),
    ignore: Names = (),
    unsafe: bool = False,
    verify: Literal["static", "load", "run"] | None = None,
    strict: bool = False,
    opset: int | None = None,
    without: Names = (),
    only_operators: Names | None = None,
    shape: Shapes | None = None,
    pin: Mapping[str, int] | None = None,
    runtime_python: Pythons | None = None,
    time_limit: float | None = None,
    target_option: Mapping[str, str] | None = None,
    max_rank: int | None = None,
    outputs: Names = (),
    set: Mapping[str, Any] | None = None,
    dims: Mapping[str, int | str] | None = None,
    tolerance: float | None = None,
    metric: Metrics = (),
    range: Mapping[str, str | Iterable[float]] | None = None,
    mask: Mapping[str, float] | None = None,
    precision: Literal["float16", "bfloat16", "mixed"] | None = None,
    rename: Mapping[str, str] | None = None,
    pixels: Names = (),
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
) -> Result:
    """Find what `fix` would repair or refuse. `result.sound` is the verdict, and `target_checks` has one by target.

    The model is run in the targets that are named, and only loaded in the default one, unless `verify` says otherwise.
    """
    options = _options(
        target, select, extend_select, ignore, opset, without, only_operators, shape, pin, runtime_python
    )
    mode = check_mode(options.targets if options.has_named_targets else ()) if verify is None else verify
    require_known("verification", mode, CHECK_MODES)
    options = dataclasses.replace(
        options,
        unsafe=unsafe,
        verify=mode,
        precision=precision,
        strict=strict,
        time_limit=time_limit,
        **_for_runs(dims, tolerance, metric, range, mask),
        **_for_devices(target_option, max_rank, outputs, set),
        **_for_the_interface(rename, pixels, mean, std, bgr),
    )
    with Runtimes(options.pythons, options.target_options) as runtimes:
        return checking.check(Job(source, options), runtimes)


def _options(
    target: Names | None,
    select: Names | None,
    extend_select: Names,
    ignore: Names,
    opset: int | None,
    without: Names,
    only_operators: Names | None,
    shape: Shapes | None,
    pin: Mapping[str, int] | None,
    pythons: Pythons | None,
) -> Options:
    return Options(
        default_targets() if target is None else names(target),
        None if select is None else names(select),
        names(extend_select),
        names(ignore),
        opset=opset,
        without=names(without),
        only_operators=None if only_operators is None else names(only_operators),
        shapes={name: dimensions(name, dims) for name, dims in (shape or {}).items()},
        pins=pin or {},
        pythons={name: os.fspath(path) for name, path in (pythons or {}).items()},
        has_named_targets=target is not None,
    )


def _for_runs(
    dims: Mapping[str, int | str] | None,
    tolerance: float | None,
    metric: Metrics,
    ranges: Mapping[str, str | Iterable[float]] | None,
    masks: Mapping[str, float] | None,
) -> dict[str, Any]:
    return {
        "dims": dims or {},
        "tolerance": tolerance,
        "metrics": metrics.parsed(metric),
        "ranges": {name: span(name, ends) for name, ends in _by_input("range", ranges).items()},
        "masks": {name: masking_number(name, number) for name, number in _by_input("mask", masks).items()},
    }


def _by_input(keyword: str, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"{keyword} takes a mapping by the names of inputs, not {given!r}")
    return given or {}


def _for_devices(
    target_options: Mapping[str, str] | None, max_rank: int | None, outputs: Names, bindings: Mapping[str, Any] | None
) -> dict[str, Any]:
    return {
        "target_options": {name: str(value) for name, value in (target_options or {}).items()},
        "max_rank": max_rank,
        "outputs": names(outputs),
        "bindings": {name: constant(name, value) for name, value in (bindings or {}).items()},
    }


def _for_the_interface(
    renames: Mapping[str, str] | None, pixels: Names, mean: Numbers | None, std: Numbers | None, bgr: bool
) -> dict[str, Any]:
    require_pixels(names(pixels), mean=mean, std=std, bgr=bgr)
    return {
        "renames": dict(_by_input("rename", renames)),
        "pixels": names(pixels),
        "preprocessing": preprocessing.parsed(mean, std, bgr=bgr),
    }


def infer(source: Source) -> Inferred:
    """The type and shape of each value, from the model's inputs and weights alone.

    A broken node that `fix` can repair is read as repaired, and `notes` says so.
    """
    stored = storage.load(source)
    with driver.bounded_work(), Runtimes() as runtimes:
        model = build(stored.proto, stored.filled)
        own = {value for scope in model.scopes() for value in scope.definitions()}
        outcome = reading.inferred(model, runtimes, trust_defaults=False)
    facts = _facts(model.main, own)

    def shape_at(name: str, sizes: Mapping[str, int]) -> tuple[int | None, ...] | None:
        known = {algebra.input_symbol(symbol): size for symbol, size in sizes.items()}
        shape = facts[name].shape
        return None if shape is None else tuple(algebra.evaluate(dim, known) for dim in shape)

    inner = (scope for scope in model.scopes() if scope is not model.main and len(scope.visits) < 2)
    return Inferred(
        _public(facts),
        {scope.path: _public(_facts(scope, own)) for scope in inner},
        outcome.needs,
        tuple(reading.notes_on(outcome)),
        shape_at,
    )


def _facts(scope: Scope, own: set[Value]) -> dict[str, Fact]:
    return {value.name: value.fact for value in scope.definitions() if value in own}


def _public(facts: Mapping[str, Fact]) -> dict[str, ValueType]:
    return {
        name: ValueType(f.type_name, None if f.shape is None else tuple(map(reading.public_size, f.shape)))
        for name, f in facts.items()
    }

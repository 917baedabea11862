"""Finds the targets by entry point. Each is imported when it is first named."""

from __future__ import annotations

import functools
from importlib import metadata

from ..errors import RuleError, UsageError
from ..text import one_line, unknown_name
from .runtime import Target

ENTRY_POINTS = "onnx_fixer.targets"
SPEC = "spec"


class Reference(Target):
    """The spec's own evaluator. It is no target, and serves as a baseline where nothing else runs."""

    name = "onnx.reference"
    module = "onnx"
    runner = "reference.py"
    only_reads = True


@functools.cache
def entries() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINTS)}


def names() -> tuple[str, ...]:
    return SPEC, *sorted(entries())


@functools.cache
def named(name: str) -> Target:
    if name not in entries():
        raise UsageError(f"{unknown_name('target', name, names())} (the choices are {', '.join(names())})")
    entry = entries()[name]
    try:
        target = entry.load()()
        if not isinstance(target, Target) or target.name != name:
            raise TypeError(f"it must name a Target whose name is {name!r}")
    except Exception as error:
        raise RuleError(f"the target {name!r} ({entry.value}) failed to load: {one_line(repr(error))}") from error
    return target


@functools.cache
def baseline() -> Target:
    """The target whose values the others are held against."""
    own = (name for name, entry in entries().items() if entry.module.startswith("fixer_rules."))
    return next(target for target in map(named, own) if target.is_baseline)

"""Finds the rules and the lowerings by entry point, and chooses those of a run."""

from __future__ import annotations

import difflib
import functools
import importlib
import pkgutil
import typing
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from types import ModuleType

import onnx

from ..errors import RuleError, UsageError
from ..graph import schemas, versions
from ..graph.view import FaultKind
from ..options import Options
from ..runtimes import targets
from ..runtimes.runner_files import runner_files
from ..text import one_line, unknown_name
from .rule import BaseRule, Rule

ENTRY_POINTS = "onnx_fixer.rules"


@functools.cache
def general_rules() -> dict[str, BaseRule]:
    return _found(metadata.entry_points(group=ENTRY_POINTS))


@functools.cache
def rules_of(target: str) -> dict[str, BaseRule]:
    """Those in the target's own module or package."""
    entry = targets.entries()[target]
    runner = targets.named(target).runner_path
    for_child = {file.stem for file in runner_files(runner)} if runner.is_file() else set()
    return _found([metadata.EntryPoint(entry.name, entry.module, entry.group)], skip=for_child)


@functools.cache
def lowerings() -> dict[str, BaseRule]:
    """In the order of their definition, in which they are tried."""
    return _found(metadata.entry_points(group=versions.ENTRY_POINTS))


def all_rules() -> dict[str, BaseRule]:
    """A rule may share its name with the lowering that does the rest of its work."""
    groups = [general_rules(), *map(rules_of, targets.entries()), lowerings()]
    return dict(sorted({name: rule for group in reversed(groups) for name, rule in group.items()}.items()))


def _found(entries: Iterable[metadata.EntryPoint], skip: Collection[str] = ()) -> dict[str, BaseRule]:
    rules: dict[str, BaseRule] = {}
    for entry in entries:
        try:
            found = list(_rules_in(entry.load(), skip))
            for rule in found:
                validate(rule)
        except Exception as error:
            raise RuleError(
                f"the plug-in {entry.name!r} ({entry.value}) failed to load: {one_line(repr(error))}"
            ) from error
        for rule in found:
            if type(rules.setdefault(rule.name, rule)) is not type(rule):
                raise RuleError(f"the plug-in {entry.name!r} ({entry.value}) defines a second rule named {rule.name!r}")
    return rules


def _rules_in(loaded: object, skip: Collection[str]) -> Iterator[BaseRule]:
    """An entry point names a rule, a module of rules, or a package of such modules."""
    if isinstance(loaded, type) and issubclass(loaded, BaseRule):
        yield loaded()
        return
    if not isinstance(loaded, ModuleType):
        raise TypeError("an entry point must name a rule class, a module or a package")
    for member in list(vars(loaded).values()):
        if isinstance(member, type) and issubclass(member, BaseRule) and member.__module__ == loaded.__name__:
            yield from [member()] if "name" in vars(member) else []
    for module in pkgutil.iter_modules(getattr(loaded, "__path__", [])):
        if module.name not in skip:
            yield from _rules_in(importlib.import_module(f"{loaded.__name__}.{module.name}"), skip)


def validate(rule: BaseRule) -> None:
    """A mistyped operator or fault kind would make a rule that never fires."""
    if not isinstance(rule, Rule):
        return
    for kind in rule.faults:
        if kind is not None and kind not in typing.get_args(FaultKind):
            raise ValueError(f"{rule.name}: {unknown_name('fault kind', str(kind), typing.get_args(FaultKind))}")
    for op in rule.operators if set(rule.domains) <= set(schemas.STANDARD_DOMAINS) else ():
        if "operator" not in rule.faults and not any(onnx.defs.has(op, domain) for domain in rule.domains):
            known = {schema.name.lower(): schema.name for schema in onnx.defs.get_all_schemas()}
            close = difflib.get_close_matches(op.lower(), known, n=1, cutoff=0.8)
            # A rule for every kind of fault may be meant for an operator that the spec lacks.
            if close or rule.faults:
                raise ValueError(
                    f"{rule.name}: unknown operator {op!r}" + "".join(f"; did you mean {known[c]!r}?" for c in close)
                )


def named(name: str) -> BaseRule:
    rules = general_rules() if name in general_rules() else all_rules()
    if name not in rules:
        raise UsageError(unknown_name("rule", name, rules))
    return rules[name]


def _active(rules: Iterable[BaseRule], options: Options) -> list[BaseRule]:
    asked = {*(options.select or ()), *options.extend_select}
    return [
        rule
        for rule in rules
        if (rule.name in asked or (rule.default and options.select is None))
        and rule.name not in options.ignore
        and rule.target in options.rule_targets
    ]


def chosen(options: Options) -> list[BaseRule]:
    """The rules of a run, in their order. One that belongs to another target never fires."""
    for name in (*(options.select or ()), *options.extend_select, *options.ignore):
        rule = named(name)
        is_usable = rule.target in options.rule_targets or name in lowerings() or name in options.ignore
        if not is_usable:
            raise UsageError(f"the rule {rule.name!r} needs the target {rule.target!r}")
    groups = [general_rules(), *map(rules_of, sorted(options.rule_targets - {targets.SPEC}))]
    rules = _active((rule for group in groups for rule in group.values()), options)
    return sorted(rules, key=lambda rule: (rule.order, rule.name))


def chosen_lowerings(options: Options) -> list[BaseRule]:
    return sorted(_active(lowerings().values(), options), key=lambda lowering: lowering.order)

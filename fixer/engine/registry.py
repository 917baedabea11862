"""Finds the rules by entry point, and chooses those of a run."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from importlib import metadata
from types import ModuleType

from ..errors import RuleError, UsageError
from ..options import Options
from ..text import one_line, unknown_name
from .rule import BaseRule

ENTRY_POINTS = "onnx_fixer.rules"


@functools.cache
def all_rules() -> dict[str, BaseRule]:
    rules: dict[str, BaseRule] = {}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            found = [rule() for rule in _rule_classes(entry.load())]
        except Exception as error:
            raise RuleError(
                f"the plug-in {entry.name!r} ({entry.value}) failed to load: {one_line(repr(error))}"
            ) from error
        for rule in found:
            if type(rules.setdefault(rule.name, rule)) is not type(rule):
                raise RuleError(f"the plug-in {entry.name!r} ({entry.value}) defines a second rule named {rule.name!r}")
    return dict(sorted(rules.items()))


def _rule_classes(loaded: object) -> Iterator[type[BaseRule]]:
    """An entry point names a rule, a module of rules, or a package of such modules."""
    if isinstance(loaded, type) and issubclass(loaded, BaseRule):
        yield loaded
        return
    if not isinstance(loaded, ModuleType):
        raise TypeError("an entry point must name a rule class, a module or a package")
    for member in vars(loaded).values():
        if isinstance(member, type) and issubclass(member, BaseRule) and member.__module__ == loaded.__name__:
            yield from [member] if "name" in vars(member) else []
    for module in pkgutil.iter_modules(getattr(loaded, "__path__", []), f"{loaded.__name__}."):
        yield from _rule_classes(importlib.import_module(module.name))


def named(name: str) -> BaseRule:
    if name not in all_rules():
        raise UsageError(unknown_name("rule", name, all_rules()))
    return all_rules()[name]


def chosen(options: Options) -> list[BaseRule]:
    """The rules of a run, in their order. One that belongs to another target never fires."""

    def rules(names: Iterable[str]) -> set[BaseRule]:
        return set(map(named, names))

    asked = rules(options.select or ()) | rules(options.extend_select)
    for rule in asked - rules(options.ignore):
        if rule.target not in options.rule_targets:
            raise UsageError(f"the rule {rule.name!r} needs the target {rule.target!r}")
    defaults = {rule for rule in all_rules().values() if rule.default and options.select is None}
    active = (asked | defaults) - rules(options.ignore)
    return sorted((r for r in active if r.target in options.rule_targets), key=lambda r: (r.order, r.name))

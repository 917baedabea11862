"""The rules' manual pages, for the terminal and for the docs."""

from __future__ import annotations

from collections.abc import Iterable

from ..engine.rule import BaseRule


def _when(rule: BaseRule) -> str:
    if not rule.default:
        return "opt-in"
    return "always" if rule.target == "spec" else rule.target


def listing(rules: Iterable[BaseRule]) -> str:
    return "\n".join(f"{rule.name:<25}{_when(rule):<13}{rule.summary}" for rule in rules)


def explanation(rule: BaseRule) -> str:
    when = {"always": "always", "opt-in": f"with `--extend-select {rule.name}`"}.get(_when(rule))
    cures = "".join(f"\n- `{message}`" for message in rule.cures)
    page = f"## {rule.name}\n\n{rule.page}\n\nActive: {when or f'with the target `{rule.target}`'}."
    return page + (cures and f"\n\nCures:\n{cures}")


def rules_page(rules: Iterable[BaseRule]) -> str:
    rules = list(rules)
    rows = "\n".join(f"| [{rule.name}](#{rule.name}) | {_when(rule)} | {rule.summary} |" for rule in rules)
    head = "# Rules\n\nGenerated from the rules. `fix --explain RULE` prints one page.\n\n| rule | active | finds |\n|---|---|---|"
    return "\n\n".join([f"{head}\n{rows}", *map(explanation, rules)]) + "\n"


def errors_page(rules: Iterable[BaseRule]) -> str:
    cured: dict[str, list[str]] = {}
    for rule in rules:
        for message in rule.cures:
            cured.setdefault(message, []).append(f"[{rule.name}](rules.md#{rule.name})")
    rows = "".join(f"| `{message}` | {', '.join(cured[message])} |\n" for message in sorted(cured, key=str.lower))
    intro = "Generated from the rules. Search this page for a few words of your error. Names and numbers will differ."
    return (
        f"# From an error message to a rule\n\n{intro}\n\n| the checker or the runtime says | rule |\n|---|---|\n{rows}"
    )

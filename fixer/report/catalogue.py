"""The rules' manual pages."""

from __future__ import annotations

from collections.abc import Iterable

from ..engine.rule import BaseRule


def activity(rule: BaseRule) -> str:
    if not rule.default:
        return "opt-in"
    return "always" if rule.target == "spec" else rule.target


def listing(rules: Iterable[BaseRule]) -> str:
    return "\n".join(f"{rule.name:<25}{activity(rule):<13}{rule.summary}" for rule in rules)


def explanation(rule: BaseRule) -> str:
    when = {"always": "always", "opt-in": f"with `--extend-select {rule.name}`"}.get(activity(rule))
    cures = "".join(f"\n- `{message}`" for message in rule.cures)
    page = f"## {rule.name}\n\n{rule.page}\n\nActive: {when or f'with the target `{rule.target}`'}."
    return page + (cures and f"\n\nCures:\n{cures}")

"""The rules' manual pages."""

from __future__ import annotations

from collections.abc import Iterable

from ..legalize.lowering import Lowering
from ..rewriter.rule import BaseRule


def activity(rule: BaseRule) -> str:
    if isinstance(rule, Lowering):
        return "lowering"
    if not rule.default:
        return "opt-in"
    return "always" if rule.target == "spec" else rule.target


def listing(rules: Iterable[BaseRule]) -> str:
    return "\n".join(f"{rule.name:<28}{activity(rule):<13}{rule.summary}" for rule in rules)


def explanation(rule: BaseRule) -> str:
    when = {"always": "always", "opt-in": f"with `--extend-select {rule.name}`"}.get(activity(rule))
    if isinstance(rule, Lowering):
        operators = ", ".join(rule.operators) or "any operator"
        when = f"where a demand objects to {operators}{rule.domain and f' of `{rule.domain}`'}"
        when += f". Unsafe: {rule.unsafe}" * bool(rule.unsafe)
    cures = "".join(f"\n- `{message}`" for message in rule.cures)
    page = f"## {rule.name}\n\n{rule.page}\n\nActive: {when or f'with the target `{rule.target}`'}."
    return page + (cures and f"\n\nCures:\n{cures}")

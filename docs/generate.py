"""Writes the pages that come from the rules.

python docs/generate.py
"""

from pathlib import Path

from fixer.report import catalogue
from fixer.rewriter import registry


def rules_page(rules):
    rows = "\n".join(f"| [{rule.name}](#{rule.name}) | {catalogue.activity(rule)} | {rule.summary} |" for rule in rules)
    head = "# Rules\n\nGenerated from the rules. `fix --explain RULE` prints one page."
    table = f"| rule | active | finds |\n|---|---|---|\n{rows}"
    return "\n\n".join([head, table, *map(catalogue.explanation, rules)]) + "\n"


def errors_page(rules):
    cured = {}
    for rule in rules:
        for message in rule.cures:
            cured.setdefault(message, []).append(f"[{rule.name}](rules.md#{rule.name})")
    rows = "".join(f"| `{message}` | {', '.join(cured[message])} |\n" for message in sorted(cured, key=str.lower))
    return (
        "# From an error message to a rule\n\n"
        "Generated from the rules. Search this page for a few words of your error. Names and numbers will differ.\n\n"
        f"| the checker or the runtime says | rule |\n|---|---|\n{rows}"
    )


def pages():
    rules = [rule for rule in registry.all_rules().values() if type(rule).__module__.startswith("fixer_rules.")]
    folder = Path(__file__).parent
    return {folder / "rules.md": rules_page(rules), folder / "errors.md": errors_page(rules)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")

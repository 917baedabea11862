"""Writes the pages that come from the rules.

python docs/generate.py
"""

import re
import tomllib
from pathlib import Path

from fixer.legalize.lowering import Lowering
from fixer.report import catalogue
from fixer.rewriter import registry

PROOFS = tomllib.loads((Path(__file__).parent.parent / "fixtures" / "proofs.toml").read_text("utf-8"))


def assurance(name):
    if name in PROOFS["unproved"]:
        return f"tested: {PROOFS['unproved'][name]}"
    if name in PROOFS["in-part"]:
        return f"proved {PROOFS['in-part'][name]}"
    return "proved" if name in PROOFS["lowerings"] | PROOFS["rules"] else "tested"


def lowerings_page(lowerings, workarounds):
    def row(each):
        operators = (", ".join(each.operators) or "any") + (each.domain and f" of `{each.domain}`")
        unsafe = each.unsafe and f" Unsafe: {each.unsafe}."
        text, *examples = (" ".join(part.split()) for part in re.split(r"\n\s*example", each.page))
        shown = "<br>".join("{} `{}`".format(*example.split(": ", 1)).strip() for example in examples)
        return f"| `{each.name}` | {operators} | {text}{unsafe} | {assurance(each.name)} | {shown} |\n"

    return (
        "# Lowerings\n\nGenerated from the code. The legalizer tries these where a demand objects to a node. "
        "`--select` and `--ignore` take their names. In an example, an input that starts with `w` is a weight. "
        "[Proofs](verification.md#proofs) says what proved means.\n\n"
        "| lowering | operators | what it writes | is | example |\n|---|---|---|---|---|\n"
        f"{''.join(map(row, lowerings))}\n## Workarounds\n\n| rule | is |\n|---|---|\n"
        + "".join(f"| [{rule.name}](rules.md#{rule.name}) | {assurance(rule.name)} |\n" for rule in workarounds)
    )


def rules_page(rules):
    rows = "\n".join(f"| [{rule.name}](#{rule.name}) | {catalogue.activity(rule)} | {rule.summary} |" for rule in rules)
    head = "# Rules\n\nGenerated from the rules. `fix --explain RULE` prints one page."
    table = f"| rule | active | finds |\n|---|---|---|\n{rows}"
    return "\n\n".join([head, table, *map(catalogue.explanation, rules)]) + "\n"


def errors_page(rules):
    cured = {}
    for rule in rules:
        for message in rule.cures:
            cured.setdefault(message, []).append(
                f"[{rule.name}]({'lowerings.md' if rule.is_lowering else f'rules.md#{rule.name}'})"
            )
    rows = "".join(f"| `{message}` | {', '.join(cured[message])} |\n" for message in sorted(cured, key=str.lower))
    return (
        "# From an error message to a rule\n\n"
        "Generated from the rules. Search this page for a few words of your error. Names and numbers will differ.\n\n"
        f"| the checker or the runtime says | rule |\n|---|---|\n{rows}"
    )


def pages():
    rules = [
        rule for rule in registry.all_rules().values() if type(rule).__module__.startswith(("fixer.", "fixer_rules."))
    ]
    folder = Path(__file__).parent
    lowerings = [rule for rule in rules if isinstance(rule, Lowering)]
    rules = [rule for rule in rules if rule not in lowerings]
    texts = {
        "lowerings": lowerings_page(lowerings, [r for r in rules if r.is_workaround or r.name in PROOFS["rules"]]),
        "rules": rules_page(rules),
        "errors": errors_page([*rules, *lowerings]),
    }
    return {folder / f"{name}.md": text for name, text in texts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")

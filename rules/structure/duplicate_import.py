from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair, Scope


class DuplicateImport(ModelRule):
    """A domain is imported at two versions.

    The spec binds nodes to the highest, and the checker to the last. Two imports at one version are no fault.

        before: opset_import: ["": 13, "": 9]
        after:  opset_import: ["": 13]

    Safety: safe. The spec says which one counts.
    """

    name = "duplicate-import"
    order = Phase.FORM
    cures = ("has input size 2 not in range",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for root in model.roots:
            for domain, highest in root.opsets.items():
                versions = sorted({entry.version for entry in model.imports_of(root) if entry.domain == domain})
                if len(versions) > 1:
                    repair = Repair(f"keep only {highest}", partial(_keep_highest, root, domain))
                    yield Problem(f"the domain {domain!r} is imported at the versions {versions}", repair, scope=root)


def _keep_highest(root: Scope, domain: str, edit: Edit) -> None:
    imports = edit.model.imports_of(root)
    first, *others = [index for index, entry in enumerate(imports) if entry.domain == domain]
    imports[first].version = root.opsets[domain]
    for index in reversed(others):
        del imports[index]

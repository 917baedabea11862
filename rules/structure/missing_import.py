from __future__ import annotations

import difflib
from collections.abc import Iterator
from functools import partial

import onnx

from fixer.plugin import Context, Edit, Model, ModelRule, Node, Phase, Problem, Repair, Scope, contracts, schemas


class MissingImport(ModelRule):
    """Nodes use a domain that their model or function does not import, or imports under a misspelled name.

    The version comes from the misspelled import, else from another import of that domain in the file, else from the
    forms of the nodes. `ambiguous-opset` refuses the model if that leaves two meanings.

        before: opset_import: ["": 17]
        after:  opset_import: ["": 17, "ai.onnx.ml": 1]

    Safety: safe.
    """

    name = "missing-import"
    order = Phase.FORM
    cures = ("No opset import for domain", "model with IR version >= 3 must specify opset_import for ONNX")

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        used = {domain for (domain, _, _), calls in model.calls.items() if calls}
        for root in model.roots:
            # onnxruntime inlines functions, so the model must import what they use.
            scopes = list(model.scopes() if root is model.main else root.nested())
            lacking = used - {domain for domain, version in root.opsets.items() if version > 0}
            for domain in sorted(lacking):
                nodes = [node for scope in scopes for node in scope if node.domain == domain]
                if any(node.scope.root is root for node in nodes) or (nodes and domain in schemas.STANDARD_DOMAINS):
                    yield _problem(root, domain, nodes, used, context)
        if not model.proto.opset_import:
            yield _problem(model.main, "", [], used, context)


def _problem(root: Scope, domain: str, nodes: list[Node], used: set[str], context: Context) -> Problem:
    spare = {name.lower().strip(): name for name in root.opsets if name not in (*used, *schemas.STANDARD_DOMAINS)}
    close = difflib.get_close_matches(domain or "ai.onnx", spare, n=1, cutoff=0.7)
    if close:
        wrong = spare[close[0]]
        repair = Repair("correct the name", partial(_import, root, domain, root.opsets[wrong], wrong))
        return Problem(f"nodes use the domain {domain!r}, and the import is spelled {wrong!r}", repair, scope=root)
    version = max(other.opsets.get(domain, 0) for other in root.model.roots)
    version = version if version > 0 else _fitting_version(root.model, domain, nodes, context)
    repair = Repair(f"import it at version {version}", partial(_import, root, domain, version, domain))
    return Problem(f"nodes use the domain {domain!r}, which is not imported", repair, scope=root)


def _fitting_version(model: Model, domain: str, nodes: list[Node], context: Context) -> int:
    if domain not in schemas.STANDARD_DOMAINS:
        return 1
    newest = context.newest_opset(domain, schemas.newest_opset(domain))

    def misfits(version: int) -> int:
        found = ((node, schemas.find(node.op, domain, version)) for node in nodes)
        return sum(
            not schema or schema.deprecated or bool(contracts.form_fault(node, schema)) for node, schema in found
        )

    counts = {version: misfits(version) for version in range(1, newest + 1)}
    fitting = [version for version, count in counts.items() if count == min(counts.values())]
    # A file cannot use an opset that is younger than its IR version.
    of_its_time = max((row[2] for row in onnx.helper.VERSION_TABLE if row[1] <= model.proto.ir_version), default=1)
    if not domain:
        fitting = [version for version in fitting if version <= of_its_time] or fitting
    model.possible_opsets[domain] = fitting[0], fitting[-1]
    return fitting[0] if domain else fitting[-1]


def _import(root: Scope, domain: str, version: int, written: str, edit: Edit) -> None:
    imports = edit.model.imports_of(root)
    for entry in [entry for entry in imports if entry.domain == written] or [imports.add()]:
        entry.domain, entry.version = domain, version
    edit.model.read_imports()
